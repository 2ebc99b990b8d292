"""What every format says of a search for cliffs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfsuite.model.searches import Cliff, CliffSide, Coverage, Search
from perfsuite.model.verdicts import Judgement
from perfsuite.report.causes import cause_text
from perfsuite.report.lines import Line, printable
from perfsuite.report.reasons import clause
from perfsuite.units import counted, figure, microseconds

_MAX_CLIFFS = 5
_PASTE = "To measure it again, paste this into a test:"


class Exhibit(NamedTuple):
    """A cliff or an invalid shape, in sentences and in Python."""

    headline: str
    details: Sequence[str]
    case: Sequence[str]


def exhibits(search: Search) -> Iterator[Exhibit]:
    if search.case:
        yield Exhibit("The search stopped at that shape.", [_PASTE], search.case)
    yield from map(_exhibit, search.cliffs[:_MAX_CLIFFS])
    if rest := search.cliffs[_MAX_CLIFFS:]:
        pairs = [f"{one.drop:.2f}× from {one.fast.shape} to {one.slow.shape}" for one in rest]
        yield Exhibit(f"And {counted(len(rest), 'shallower cliff')}:", pairs, ())


def search_colour(search: Search) -> str | None:
    if search.outcome == "passed":
        return None
    return "red" if search.outcome == "failed" and not search.waived else "yellow"


def search_result(search: Search) -> str:
    """Return what reads on from the test's id."""
    if search.coverage is None:
        return search.text
    if invalid := search.invalid_shape:
        whose = "for the reference, " if invalid.of_reference else ""
        fault = clause(invalid.fault, Judgement("invalid"))
        return f"is invalid at {invalid.shape}: {whose}{fault}"
    if cliffs := search.cliffs:
        first, which = cliffs[0], ", the deepest" if len(cliffs) > 1 else ""
        return (
            f"found {counted(len(cliffs), 'cliff')}{which} of {first.drop:.2f}× "
            f"from {first.fast.shape} to {first.slow.shape}"
        )
    if doubt := next(_doubts(search, search.coverage), None):
        return f"is inconclusive: {doubt}"
    return f"found no cliff of {search.coverage.factor:g}× or more"


def search_notes(search: Search) -> list[str]:
    """List what it covered, and the doubts that its result does not tell."""
    if search.coverage is None:
        return list(search.notes_text)
    doubts = list(_doubts(search, search.coverage))[0 if search.cliffs else 1 :]
    return [*(f"In doubt: {doubt}." for doubt in doubts), *_coverage(search.coverage)]


def search_headline(search: Search) -> str:
    return f"{search.test} {search_result(search)}" + (" (waived)" if search.excused else "")


def search_lines(search: Search) -> list[Line]:
    lines = [Line(search_headline(search), search_colour(search))]
    for headline, details, case in exhibits(search):
        lines += [Line(f"  {headline}"), *(Line(f"    {text}") for text in details)]
        lines += [Line(f"        {source}") for source in case]
    return lines + [Line(f"  {note}") for note in search_notes(search)]


def search_message(searches: Sequence[Search]) -> str:
    return "\n".join(printable(line.text) for one in searches for line in search_lines(one))


def _doubts(search: Search, covered: Coverage) -> Iterator[str]:
    if doubt := search.doubt:
        lost, shapes = f"{covered.disturbed} of {covered.timings}", counted(covered.shapes, "shape")
        yield {
            "disturbed": f"{lost} timings were lost, since {doubt.disturbance}",
            "few_shapes": f"it timed only {shapes}; give it more seconds, or smaller shapes",
            "no_close_shapes": (
                "it timed no two shapes with the same labels and sizes within a factor of 2"
            ),
        }[doubt.kind]
    if suspect := search.suspect:
        yield (
            f"{suspect.slow} looked {suspect.drop:.2f}× too slow beside {suspect.fast}, "
            "but noise or the budget kept that from being confirmed"
        )


def _coverage(covered: Coverage) -> Iterator[str]:
    left_out = [f"{count} {why}" for why, count in sorted(covered.refused.items())]
    if covered.disturbed:
        left_out.append(counted(covered.disturbed, "disturbed timing"))
    yield (
        f"Timed {counted(covered.shapes, 'shape')} in {covered.seconds:.1f} s"
        + (", and could draw no other." if covered.exhausted else ".")
        + (f" Left out: {', '.join(left_out)}." if left_out else "")
    )
    if covered.noisy:
        yield "Many times did not repeat, which cost shapes. Stop other jobs on this machine."
    if lag := covered.lag:
        yield (
            f"By single rounds it takes from {lag.least:.2f}× to {lag.most:.2f}× the "
            f"reference's time, the most at {lag.worst_shape}."
        )


def _exhibit(cliff: Cliff) -> Exhibit:
    low, high = cliff.interval
    causes = [*map(cause_text, cliff.causes)] or ["nothing else that is recorded differs"]
    details = [
        f"fast: {_side(cliff.fast)}",
        f"slow: {_side(cliff.slow)}",
        *(f"cause: {cause}" for cause in causes),
        f"99.9% interval, from {cliff.rounds} fresh rounds of each: {low:.2f}× to {high:.2f}×",
        _PASTE,
    ]
    headline = f"{cliff.slow.shape} takes {cliff.drop:.2f}× too long beside {cliff.fast.shape}"
    return Exhibit(headline, details, cliff.case)


def _side(side: CliffSide) -> str:
    facts = [microseconds(side.time_us)]
    if side.work and side.work.flops:
        facts.append(f"{figure(side.work.flops / side.time_us / 1e6)} TFLOP/s")
    if side.work and side.work.bytes:
        facts.append(f"{figure(side.work.bytes / side.time_us / 1e3)} GB/s")
    if side.reference_us:
        facts.append(f"reference {microseconds(side.reference_us)}")
    return ", ".join(facts)
