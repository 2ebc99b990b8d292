"""One row a case: a table of timings for each device, and of compiled code for each target."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from perfsuite.core.code import FAMILIES
from perfsuite.core.gate import Case
from perfsuite.core.records import CodeRecord, Record
from perfsuite.core.units import byte_size, counted, figure, percent
from perfsuite.report.lines import Line, colour_of
from perfsuite.report.rows import row_for

_TIMING = ("case", "µs", "TFLOP/s", "GB/s", "FLOP/B", "roofline", "bound", "change", "verdict")
_CODE = ("case", "regs", "spills", "shared", "occupancy", "limit", "ld/st", "uses", "verdict")
_LEFT_ALIGNED = ("case", "bound", "limit", "uses", "verdict")
_MOST_LESSER_CHANGES = 3


def tables(cases: Sequence[Case], *, mark_unchecked: bool = True) -> Iterator[list[Line]]:
    by_device: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_device[case.record.device].append(case)

    def order(device: str) -> tuple[bool, int, str]:  # timings last, where a terminal shows them
        return isinstance(by_device[device][0].record, Record), len(device), device

    for device in sorted(by_device, key=order):
        group = by_device[device]
        versions = {pair: None for case in group for pair in case.record.versions.items()}
        listed = ", ".join(map(" ".join, sorted(versions)))
        headings = _TIMING if isinstance(group[0].record, Record) else _CODE
        texts = _aligned([headings, *(_cells(case, mark_unchecked) for case in group)])
        colours = [None, *map(colour_of, group)]
        yield [Line(f"{device} ({listed})" if listed else device), *map(Line, texts, colours)]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    # Never wrapped or cut, whatever the terminal's width: a row must stay searchable in a log.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if heading in _LEFT_ALIGNED else cell.rjust(width)
            for heading, cell, width in zip(rows[0], row, widths, strict=True)
        )
        yield "  ".join(cells).rstrip()


def _cells(case: Case, mark_unchecked: bool) -> tuple[str, ...]:
    record = case.record
    states = {"recorded": case.recorded, "waived": case.excused, "not gating": case.only_informs}
    labels = [label for label, true in states.items() if true]
    if isinstance(record, Record):
        figures = _timing_figures(case)
        labels += _timing_labels(record, mark_unchecked)
        if case.judgement.noisy:
            tolerance = case.judgement.tolerance
            labels.append(f"noisy: tolerance {percent(tolerance)}" if tolerance else "noisy")
    else:
        figures = _code_figures(record)
        labels += _code_labels(case, record)
    said = ", ".join((*labels, *record.notes))
    return record.id, *figures, case.judgement.verdict + (f" ({said})" if said else "")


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
        "-" if row.roofline_share is None else f"{row.roofline_share:.0%}",
        row.binding_term or "-",
        "-" if row.ratio is None else f"{row.ratio - 1:+.1%}",
    )


def _timing_labels(record: Record, mark_unchecked: bool) -> list[str]:
    method, spilled = record.method, record.facts.spill_bytes
    applies = {
        "unchecked": mark_unchecked and not record.checked,
        f"{method.timer} timer": method.timer != "device",
        "warm": method.cache == "warm" and method.timer != "host",
        "sustained": method.sustained and method.timer != "host",
        f"spills {byte_size(spilled or 0)}": bool(spilled),
    }
    return [label for label, true in applies.items() if true]


def _code_figures(record: CodeRecord) -> tuple[str, ...]:
    """With several kernels, each figure is the largest, and the occupancy the lowest."""
    kernels = record.kernels
    if not kernels:
        return ("-",) * (len(_CODE) - 2)
    emptiest = min(kernels, key=lambda kernel: kernel.occupancy)
    widths = (max(one.load_width for one in kernels), max(one.store_width for one in kernels))
    return (
        str(max(kernel.registers for kernel in kernels)),
        byte_size(max(kernel.spill_bytes for kernel in kernels)),
        byte_size(max(kernel.shared_bytes for kernel in kernels)),
        f"{emptiest.occupancy:.0%}",
        emptiest.limited_by.removesuffix(" memory"),
        "/".join(str(width or "-") for width in widths),
        " ".join(name for name in FAMILIES if any(one.uses(name) for one in kernels)) or "-",
    )


def _code_labels(case: Case, record: CodeRecord) -> list[str]:
    labels = [counted(len(record.kernels), "kernel")] if len(record.kernels) > 1 else []
    if case.judgement.verdict == "same":
        causes = case.judgement.causes
        labels += causes[:_MOST_LESSER_CHANGES]
        if len(causes) > _MOST_LESSER_CHANGES:
            labels.append(f"{len(causes) - _MOST_LESSER_CHANGES} more")
    return labels
