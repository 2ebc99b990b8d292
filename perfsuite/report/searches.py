"""What every format says of a search for cliffs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfsuite.core.searches import Cliff, CliffSide, Search
from perfsuite.core.units import counted, figure, microseconds
from perfsuite.report.lines import Line, printable

_MOST_CLIFFS = 5
_PASTE = "To measure it again, paste this into a test:"


class Exhibit(NamedTuple):
    """A cliff or an invalid shape, in sentences and in Python."""

    headline: str
    details: Sequence[str]
    case: Sequence[str]


def exhibits(search: Search) -> Iterator[Exhibit]:
    if search.case:
        yield Exhibit("The search stopped at that shape.", [_PASTE], search.case)
    yield from map(_exhibit, search.cliffs[:_MOST_CLIFFS])
    if rest := search.cliffs[_MOST_CLIFFS:]:
        pairs = [f"{one.drop:.2f}× from {one.fast.shape} to {one.slow.shape}" for one in rest]
        yield Exhibit(f"And {counted(len(rest), 'shallower cliff')}:", pairs, ())


def search_colour(search: Search) -> str | None:
    if search.outcome == "passed":
        return None
    return "red" if search.outcome == "failed" and not search.waived else "yellow"


def search_headline(search: Search) -> str:
    return f"{search.test} {search.reason}" + (" (waived)" if search.excused else "")


def search_lines(search: Search) -> list[Line]:
    lines = [Line(search_headline(search), search_colour(search))]
    for headline, details, case in exhibits(search):
        lines += [Line(f"  {headline}"), *(Line(f"    {text}") for text in details)]
        lines += [Line(f"        {source}") for source in case]
    return lines + [Line(f"  {note}") for note in search.notes]


def search_message(searches: Sequence[Search]) -> str:
    return "\n".join(printable(line.text) for one in searches for line in search_lines(one))


def _exhibit(cliff: Cliff) -> Exhibit:
    low, high = cliff.interval
    details = [
        f"fast: {_side(cliff.fast)}",
        f"slow: {_side(cliff.slow)}",
        *(f"cause: {cause}" for cause in cliff.causes or ["nothing else that is recorded differs"]),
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
