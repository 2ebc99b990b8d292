"""Says once for a module, and not on each of its rows, that outputs were not checked."""

from collections import Counter
from collections.abc import Iterator, Sequence

from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case
from perfsuite.report.lines import Line
from perfsuite.units import counted, first_few

_MAX_MARKED = 5


def unchecked_modules(cases: Sequence[Case]) -> set[str]:
    """Name the modules in which it is the checked rows that are marked, being the fewer."""
    counts = Counter((one.module, one.checked) for one in _timings(cases))
    if sum(count for (_, checked), count in counts.items() if not checked) <= _MAX_MARKED:
        return set()
    return {module for module, _ in counts if counts[module, False] > counts[module, True]}


def unchecked_remarks(cases: Sequence[Case], *, is_short: bool) -> Iterator[Line]:
    modules = unchecked_modules(cases)
    unchecked = [one for one in _timings(cases) if not one.checked]
    if modules or (is_short and unchecked):
        names = [name for name, _ in Counter(one.module for one in unchecked).most_common()]
        where = f", in {first_few(names)}" if len(unchecked) < len(cases) else ""
        yield Line(f"Outputs are unchecked for {counted(len(unchecked), 'case')}{where}.")


def _timings(cases: Sequence[Case]) -> list[Record]:
    return [case.record for case in cases if isinstance(case.record, Record)]
