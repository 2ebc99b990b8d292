"""The message of a test that a verdict fails or skips: a headline, then the evidence."""

from collections.abc import Collection, Iterator, Sequence

from perfsuite.model.breakdown import kernel_rounds_us
from perfsuite.model.reasons import BY_QUIET_ROUNDS
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.report.causes import cause_text
from perfsuite.report.lines import printable
from perfsuite.report.reasons import causes_in_sentence, sentence
from perfsuite.units import figure


def headline(case: Case) -> str:
    return f"{case.record.id} {sentence(case.judgement)}"


def failure_message(cases: Sequence[Case], more: int = 0) -> str:
    """`more` counts the test's failed cases that are left out."""
    lines = [line for case in cases for line in (headline(case), *_evidence(case))]
    lines += [f"And {more} more of this test's cases failed: -v prints all."] if more else []
    return "\n".join(map(printable, lines))


def shortened_failures(shown: int, total: int) -> str:
    return f"pytest lists {shown} of the {total} failed tests: -v or -rf lists all."


def further_causes(case: Case, said: Collection[str] = ()) -> list[str]:
    """List what changed, apart from what the headline and `said` have told."""
    judgement = case.judgement
    named = causes_in_sentence(judgement)
    texts = (cause_text(cause) for cause in judgement.causes if cause not in named)
    return [text for text in texts if text not in said]


def cause_lines(case: Case, said: Collection[str] = ()) -> list[str]:
    word = "cause" if isinstance(case.record, Record) else "also"
    return [f"  {word}: {cause}" for cause in further_causes(case, said)]


def _rounds_of_part(record: Record, judgement: Judgement) -> Iterator[str]:
    if judgement.code == "slower_host":
        yield f"  rounds on the host, µs: {' '.join(map(figure, record.host_rounds_us))}"
    elif judgement.causes and (
        times_us := kernel_rounds_us(record).get(judgement.causes[0].kernel)
    ):
        yield f"  rounds of that kernel, µs: {' '.join(map(figure, times_us))}"


def _evidence(case: Case) -> Iterator[str]:
    record, judgement = case.record, case.judgement
    if judgement.verdict == "slower":
        yield from cause_lines(case)
    if isinstance(record, Record) and judgement.code in ("slower_kernel", "slower_host"):
        yield from _rounds_of_part(record, judgement)
    elif isinstance(record, Record) and judgement.verdict in ("slower", "inconclusive"):
        yield f"  rounds, µs: {' '.join(map(figure, record.times_us))}"
        if judgement.interval and judgement.code not in BY_QUIET_ROUNDS:
            low, high = judgement.interval
            yield f"  change, 99.9% interval: {low - 1:+.1%} to {high - 1:+.1%}"
        if judgement.unknown_card:
            yield "  The baseline has not seen this GPU, which the interval allows for."
    if judgement.accepted_by == "slower":
        yield "  If this is intended, accept it with --perf-update=slower."
    elif judgement.verdict == "new":
        yield "  Once you know that it is no worse, record it with --perf-update=new."
        yield "  perfsuite prune removes the baselines of tests that are gone."
    elif judgement.code == "old_busy_host":
        yield "  perfsuite ab can settle it. Or delete the baseline, and record on a quiet host."
    elif judgement.verdict == "inconclusive":
        yield "  Stop other jobs on this machine and run it again."
        if judgement.code in ("machine_may_explain", "machine_may_hide"):
            yield "  If the machine has changed for good, delete its baselines and record anew."
