"""The message of a test that a verdict fails or skips: a headline, then the evidence."""

from collections.abc import Iterator, Sequence

from perfsuite.core.gate import Case
from perfsuite.core.records import Record
from perfsuite.core.units import figure


def headline(case: Case) -> str:
    return f"{case.record.id} {case.judgement.reason}"


def failure_message(cases: Sequence[Case]) -> str:
    return "\n".join(line for case in cases for line in (headline(case), *_evidence(case)))


def cause_lines(case: Case) -> list[str]:
    """List what changed, apart from what the headline has said."""
    word = "cause" if isinstance(case.record, Record) else "also"
    judgement = case.judgement
    return [f"  {word}: {cause}" for cause in judgement.causes if cause not in judgement.reason]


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
