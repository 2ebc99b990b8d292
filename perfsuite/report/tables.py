"""One row a case: a table of timings for each device, and of compiled code for each target."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from perfsuite.model.code import FAMILIES, Code
from perfsuite.model.records import GPU_CONTROLS, CodeRecord, Record
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.report.causes import cause_text, cause_texts
from perfsuite.report.lines import Line, colour_of, printable
from perfsuite.report.rows import Row, row_for
from perfsuite.report.unchecked import unchecked_modules
from perfsuite.units import byte_size, counted, figure, percent

_TIMING = ("case", "µs", "TFLOP/s", "GB/s", "FLOP/B", "roofline", "bound", "change", "verdict")
CODE_FIGURES = ("regs", "spills", "shared", "occupancy", "limit", "ld/st", "uses")
_CODE = ("case", *CODE_FIGURES, "verdict")
LEFT_ALIGNED = ("case", "bound", "limit", "uses", "verdict")
_MAX_LESSER_CHANGES = 3
_MAX_WHOLE_ID = 80
_PARTS = {"slower_kernel": "one kernel", "slower_host": "on the host"}
_NOTED_IF_PASSING = ("host_time", "host_time_other_cpu", "input_values", "baseline_choice")


def tables(
    cases: Sequence[Case], *, among: Sequence[Case] | None = None, mark_unchecked: bool = True
) -> Iterator[list[Line]]:
    """Where the cases are some `among` more, the caller has given the versions."""
    said_once = unchecked_modules(among or cases) if mark_unchecked else set()
    for device, group in _by_device(cases).items():
        title = device if among else _environment(device, group)
        yield [Line(title), *_table(group, mark_unchecked, said_once)]


def _table(cases: Sequence[Case], mark_unchecked: bool, said_once: set[str]) -> Iterator[Line]:
    sections = _by_shared_start(cases)
    rows = [
        (
            "  " * bool(start) + printable(case.record.id.removeprefix(start)),
            *figures(case),
            labelled_verdict(case, mark_unchecked, said_once),
        )
        for start, members in sections
        for case in members
    ]
    is_wide = any(start for start, _ in sections)
    texts = aligned([headings(cases[0]), *rows], LEFT_ALIGNED, drop_empty=is_wide)
    yield Line(next(texts))
    for start, members in sections:
        if start:
            yield Line(start)
        yield from (Line(next(texts), colour_of(case)) for case in members)


def _by_shared_start(cases: Sequence[Case]) -> list[tuple[str, list[Case]]]:
    """Gather long ids under all but their last part, so that the figures stay on the screen."""

    def start(case: Case) -> str:
        record = case.record
        return f"{record.module}::{record.test}::" if record.name else f"{record.module}::"

    long = {start(case) for case in cases if len(case.record.id) > _MAX_WHOLE_ID}
    sections: dict[str, list[Case]] = {"": []}
    for case in cases:
        sections.setdefault(start(case) if start(case) in long else "", []).append(case)
    return list(sections.items())


def environments(cases: Sequence[Case]) -> list[str]:
    """Name each device and target, with the versions that ran on it."""
    return [_environment(device, group) for device, group in _by_device(cases).items()]


def aligned(
    rows: Sequence[Sequence[str]], left: Collection[str], *, drop_empty: bool = False
) -> Iterator[str]:
    if drop_empty:
        columns = (one for one in zip(*rows, strict=True) if set(one[1:]) != {"-"})
        rows = list(zip(*columns, strict=True))
    # Never wrapped or cut, whatever the terminal's width: a row must stay searchable in a log.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if heading in left else cell.rjust(width)
            for heading, cell, width in zip(rows[0], row, widths, strict=True)
        )
        yield "  ".join(cells).rstrip()


def headings(case: Case) -> tuple[str, ...]:
    return _TIMING if isinstance(case.record, Record) else _CODE


def figures(case: Case) -> tuple[str, ...]:
    """Return the cells between the case's id and its verdict."""
    record = case.record
    return _timing_figures(case) if isinstance(record, Record) else code_figures(record.kernels)


def change(ratio: float) -> str:
    return f"{ratio - 1:+z.1%}"


def states(case: Case) -> list[str]:
    """Say why the outcome is not what the verdict alone would make it."""
    applies = {"recorded": case.recorded, "waived": case.excused, "not gating": case.only_informs}
    return [state for state, true in applies.items() if true]


def reservations(case: Case) -> list[str]:
    """Name, without figures, what a reader should know of a case that its verdict does not say."""
    judgement = case.judgement
    same, timed = judgement.verdict == "same", isinstance(case.record, Record)
    applies = {
        "unproven": judgement.code == "unproven",
        "on a slow machine": judgement.code == "slow_machine",
        "on a busy host": judgement.code == "busy_host",
        "noisy": judgement.noisy,
        "with lesser changes": same
        and bool(_part_labels(judgement) if timed else judgement.causes),
    }
    return [name for name, true in applies.items() if true]


def labels(case: Case, mark_unchecked: bool, said_once: Collection[str] = ()) -> list[str]:
    """`said_once` has the modules that the report calls unchecked as a whole."""
    record, found = case.record, states(case)
    if isinstance(record, Record):
        if mark_unchecked and record.checked == (record.module in said_once):
            found.append("checked" if record.checked else "unchecked")
        found += _timing_labels(record)
        found += _threshold_labels(case, record)
        found += _part_labels(case.judgement)
    else:
        found += _code_labels(case, record)
    return [*found, *record.notes]


def labelled_verdict(case: Case, mark_unchecked: bool, said_once: Collection[str] = ()) -> str:
    said = ", ".join(labels(case, mark_unchecked, said_once))
    return case.judgement.verdict + (f" ({said})" if said else "")


def _by_device(cases: Sequence[Case]) -> dict[str, list[Case]]:
    groups: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.record.device].append(case)

    def order(device: str) -> tuple[bool, int, str]:  # timings last, where a terminal shows them
        return isinstance(groups[device][0].record, Record), len(device), device

    return {device: groups[device] for device in sorted(groups, key=order)}


def _environment(device: str, cases: Sequence[Case]) -> str:
    versions = {pair for case in cases for pair in case.record.versions.items()}
    listed = ", ".join(map(" ".join, sorted(versions)))
    return f"{device} ({listed})" if listed else device


def _timing_figures(case: Case) -> tuple[str, ...]:
    def shown(value: float | None) -> str:
        return "-" if value is None else figure(value)

    row = row_for(case)
    through_l2 = row.flops_per_l2_byte
    return (
        shown(row.time_us),
        shown(row.tflops),
        shown(row.gb_per_s),
        f"{figure(through_l2)} L2" if through_l2 else shown(row.flops_per_byte),
        *_roofline_cells(row),
        "-" if row.ratio is None else change(row.ratio),
    )


def _roofline_cells(row: Row) -> tuple[str, str]:
    if row.roofline_share is not None:
        return f"{row.roofline_share:.0%}", row.binding_term or "-"
    if row.estimated_roofline_share is not None:
        return f"≈{row.estimated_roofline_share:.0%}", f"{row.estimated_binding_term} (estimated)"
    return "-", "-"


def _timing_labels(record: Record) -> list[str]:
    method, spilled = record.method, record.facts.spill_bytes
    applies = {
        f"{method.timer} timer": method.timer != "device",
        "warm": method.cache == "warm" and method.timer != "host",
        "sustained": method.sustained and method.timer != "host",
        f"spills {byte_size(spilled or 0)}": bool(spilled),
    }
    return [label for label, true in applies.items() if true]


def _threshold_labels(case: Case, record: Record) -> list[str]:
    """Say why a change over the usual tolerance passed, or would."""
    judgement = case.judgement
    if judgement.code == "unproven":
        return [f"unproven: {'new GPU' if judgement.unknown_card else 'within its noise'}"]
    if judgement.code == "busy_host":
        return ["busy host"]
    if judgement.code == "old_busy_host":
        return ["baseline from a busy host"]
    # A run of format 1 has no arithmetic, and widened its tolerance instead.
    name, limit = ("detects", judgement.detectable)
    if not judgement.arithmetic:
        name, limit = "tolerance", judgement.tolerance
    # A recorded case was judged by the noise of the baseline that it replaces.
    stated = f": {name} {percent(limit)}" if limit and not case.recorded else ""
    if judgement.code == "slow_machine":
        return [f"slow {slow_part(judgement)}{stated}"]
    if judgement.noisy:
        return [f"noisy{stated}"]
    return [f"tolerance {percent(judgement.tolerance or own)}" for own in [record.tolerance] if own]


def _part_labels(judgement: Judgement) -> list[str]:
    """Say what the call's own change does not show."""
    found = [_PARTS[one.code] for one in judgement.reasons if one.code in _PARTS]
    if judgement.verdict in ("same", "faster"):
        grown = judgement.kernel_arithmetic.grown if judgement.kernel_arithmetic else ()
        if unproven := sum(one.finding == "unproven" for one in grown):
            found.append(f"unproven: {counted(unproven, 'slower kernel')}")
        found += [cause_text(one) for one in judgement.causes if one.kind in _NOTED_IF_PASSING]
    return found


def slow_part(judgement: Judgement) -> str:
    control = judgement.reasons[0].subject
    return "GPU" if control in GPU_CONTROLS else "CPU" if control == "CPU" else "link"


def code_figures(kernels: Sequence[Code]) -> tuple[str, ...]:
    """With several kernels, each figure is the largest, and the occupancy the lowest."""
    if not kernels:
        return ("-",) * len(CODE_FIGURES)
    emptiest = min(kernels, key=lambda kernel: kernel.occupancy)
    loads = {width for one in kernels for width in one.loads}
    stores = {width for one in kernels for width in one.stores}
    return (
        str(max(kernel.registers for kernel in kernels)),
        byte_size(max(kernel.spill_bytes for kernel in kernels)),
        byte_size(max(kernel.shared_bytes for kernel in kernels)),
        f"{emptiest.occupancy:.0%}",
        emptiest.limited_by.removesuffix(" memory"),
        f"{_span(loads)}/{_span(stores)}",
        " ".join(name for name in FAMILIES if any(one.uses(name) for one in kernels)) or "-",
    )


def _span(widths: Collection[int]) -> str:
    """Show the narrowest access too, since the widest alone would hide that most became narrow."""
    return "-".join(map(str, sorted({min(widths), max(widths)}))) if widths else "-"


def _code_labels(case: Case, record: CodeRecord) -> list[str]:
    labels = [counted(len(record.kernels), "kernel")] if len(record.kernels) > 1 else []
    if case.judgement.verdict == "same":
        causes = cause_texts(case.judgement)
        labels += causes[:_MAX_LESSER_CHANGES]
        if len(causes) > _MAX_LESSER_CHANGES:
            labels.append(f"{len(causes) - _MAX_LESSER_CHANGES} more")
    return labels
