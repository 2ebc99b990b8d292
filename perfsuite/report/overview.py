"""What the short report says in place of the rows that it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from perfsuite.compare.sides import disturbance
from perfsuite.model.verdicts import WORST_FIRST, Case
from perfsuite.report.lines import Line, colour_of, printable
from perfsuite.report.repeats import few_of_each
from perfsuite.report.selection import Selection
from perfsuite.report.tables import aligned, change, environments, reservations, states, tables
from perfsuite.units import counted, first_few

_HEADINGS = ("module", "cases", "mean change", "worst", "verdicts")


def case_sections(
    cases: Sequence[Case], chosen: Selection, *, mark_unchecked: bool = True
) -> Iterator[list[Line]]:
    if not chosen.is_short:
        yield from tables(cases, mark_unchecked=mark_unchecked)
        return
    yield list(map(Line, environments(cases)))
    yield _modules(cases)
    yield from tables(chosen.rows, among=cases, mark_unchecked=mark_unchecked)
    yield list(map(_left_out, chosen.left_out))
    yield list(_notes(cases))


def closing_remarks(cases: Sequence[Case], chosen: Selection) -> Iterator[Line]:
    if chosen.is_short:
        yield Line(f"Listed {len(chosen.rows)} of {counted(len(cases), 'case')}: -v prints all.")


def _modules(cases: Sequence[Case]) -> list[Line]:
    modules = defaultdict(list)
    for case in sorted(cases, key=lambda case: case.record.module):
        modules[case.record.module].append(case)
    rows = [_module_row(name, members) for name, members in modules.items()]
    texts = aligned([_HEADINGS, *rows], ("module", "verdicts"), drop_empty=True)
    return list(map(Line, texts, [None, *map(_worst_colour, modules.values())]))


def _module_row(name: str, cases: Sequence[Case]) -> tuple[str, ...]:
    ratios = _ratios(cases)
    changes = map(change, (geometric_mean(ratios), max(ratios))) if ratios else ("-", "-")
    verdicts: Counter[str] = Counter(case.judgement.verdict for case in cases)
    said = ", ".join(f"{verdicts[one]} {one}" for one in WORST_FIRST if verdicts[one])
    marks = Counter(mark for case in cases for mark in (*states(case), *reservations(case)))
    if marks:
        said += f" ({', '.join(f'{count} {mark}' for mark, count in marks.items())})"
    return printable(name), str(len(cases)), *changes, said


def _ratios(cases: Sequence[Case]) -> list[float]:
    return [c.judgement.ratio for c in cases if c.judgement.ratio and not disturbance(c)]


def _worst_colour(cases: Sequence[Case]) -> str | None:
    colours = set(map(colour_of, cases))
    return next((one for one in ("red", "yellow", "green") if one in colours), None)


def _left_out(cases: Sequence[Case]) -> Line:
    first, ratios = cases[0], _ratios(cases)
    verdict = first.judgement.verdict
    marks = [*states(first), *(reservations(first) if verdict in ("same", "new") else ())]
    if ratios:
        marks.append(" to ".join(dict.fromkeys(map(change, (min(ratios), max(ratios))))))
    modules = [name for name, _ in Counter(case.record.module for case in cases).most_common()]
    said = f" ({', '.join(marks)})" if marks else ""
    return Line(
        f"And {len(cases)} more {verdict}{said}, in {first_few(modules)}.", colour_of(first)
    )


def _notes(cases: Sequence[Case]) -> Iterator[Line]:
    """Say each distinct note once, with how many cases have it."""
    ids: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        for note in dict.fromkeys(case.record.notes):
            ids[note].append(case.record.id)
    for shown, rest in few_of_each(list(ids), str):
        for note in shown:
            first, *others = ids[note]
            more = f" and {len(others)} more" if others else ""
            yield Line(f"Note on {first}{more}: {note}", "yellow")
        if rest:
            affected = counted(len({one for note in rest for one in ids[note]}), "case")
            yield Line(f"  and {counted(len(rest), 'similar note')}, on {affected}", "yellow")
