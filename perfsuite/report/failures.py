"""The message of a test that a verdict fails or skips: a headline, then the evidence."""

from collections.abc import Collection, Iterator, Sequence

from perfsuite.core.gate import Case
from perfsuite.core.records import Record
from perfsuite.core.units import figure
from perfsuite.report.lines import printable


def headline(case: Case) -> str:
    return f"{case.record.id} {case.judgement.reason}"


def failure_message(cases: Sequence[Case]) -> str:
    lines = (line for case in cases for line in (headline(case), *_evidence(case)))
    return "\n".join(map(printable, lines))


def further_causes(case: Case, said: Collection[str] = ()) -> list[str]:
    """List what changed, apart from what the headline and `said` have told."""
    judgement = case.judgement
    return [one for one in judgement.causes if one not in judgement.reason and one not in said]


def cause_lines(case: Case, said: Collection[str] = ()) -> list[str]:
    word = "cause" if isinstance(case.record, Record) else "also"
    return [f"  {word}: {cause}" for cause in further_causes(case, said)]


def _evidence(case: Case) -> Iterator[str]:
    record, judgement = case.record, case.judgement
    if judgement.verdict == "slower":
        yield from cause_lines(case)
    if isinstance(record, Record) and judgement.verdict in ("slower", "inconclusive"):
        yield f"  rounds, µs: {' '.join(map(figure, record.times_us))}"
        if judgement.interval:
            low, high = judgement.interval
            yield f"  change, 99.9% interval: {low - 1:+.1%} to {high - 1:+.1%}"
        if judgement.unknown_card:
            yield "  The baseline has not seen this card, so the tolerance is wider than usual."
    if judgement.accepted_by == "slower":
        yield "  If this is intended, accept it with --perf-update=slower."
    elif judgement.verdict == "new":
        yield "  Once you know that it is no worse, record it with --perf-update=new."
        yield "  perfsuite prune removes the baselines of tests that are gone."
    elif judgement.verdict == "inconclusive":
        yield "  Stop other jobs on this machine and run it again."
        if judgement.slow_machine:
            yield "  If the machine has changed for good, delete its baselines and record anew."
