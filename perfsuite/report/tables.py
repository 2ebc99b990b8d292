"""One row a case: a table of timings for each device, and of compiled code for each target."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from perfsuite.core.code import FAMILIES
from perfsuite.core.gate import Case
from perfsuite.core.records import CodeRecord, Record
from perfsuite.core.units import byte_size, counted, figure, percent
from perfsuite.report.lines import Line, colour_of, printable
from perfsuite.report.rows import row_for

_TIMING = ("case", "µs", "TFLOP/s", "GB/s", "FLOP/B", "roofline", "bound", "change", "verdict")
_CODE = ("case", "regs", "spills", "shared", "occupancy", "limit", "ld/st", "uses", "verdict")
LEFT_ALIGNED = ("case", "bound", "limit", "uses", "verdict")
_MOST_LESSER_CHANGES = 3


def tables(cases: Sequence[Case], *, mark_unchecked: bool = True) -> Iterator[list[Line]]:
    for device, group in _by_device(cases).items():
        rows = (
            (printable(case.record.id), *figures(case), labelled_verdict(case, mark_unchecked))
            for case in group
        )
        texts = aligned([headings(group[0]), *rows], LEFT_ALIGNED)
        colours = [None, *map(colour_of, group)]
        yield [Line(_environment(device, group)), *map(Line, texts, colours)]


def environments(cases: Sequence[Case]) -> list[str]:
    """Name each device and target, with the versions that ran on it."""
    return [_environment(device, group) for device, group in _by_device(cases).items()]


def aligned(rows: Sequence[Sequence[str]], left: Collection[str]) -> Iterator[str]:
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
    return _timing_figures(case) if isinstance(case.record, Record) else _code_figures(case.record)


def change(ratio: float) -> str:
    return f"{ratio - 1:+z.1%}"


def states(case: Case) -> list[str]:
    """Say why the outcome is not what the verdict alone would make it."""
    applies = {"recorded": case.recorded, "waived": case.excused, "not gating": case.only_informs}
    return [state for state, true in applies.items() if true]


def labels(case: Case, mark_unchecked: bool) -> list[str]:
    record, found = case.record, states(case)
    if isinstance(record, Record):
        found += _timing_labels(record, mark_unchecked)
        tolerance = case.judgement.tolerance
        if case.judgement.slow_cpu and tolerance:
            found.append(f"slow CPU: tolerance {percent(tolerance)}")
        elif case.judgement.slow_link and tolerance:
            found.append(f"slow link: tolerance {percent(tolerance)}")
        elif case.judgement.noisy:
            # A recorded case was judged by the tolerance of the baseline that it replaces.
            lasting = None if case.recorded else tolerance
            found.append(f"noisy: tolerance {percent(lasting)}" if lasting else "noisy")
        elif record.tolerance:
            found.append(f"tolerance {percent(tolerance or record.tolerance)}")
    else:
        found += _code_labels(case, record)
    return [*found, *record.notes]


def labelled_verdict(case: Case, mark_unchecked: bool) -> str:
    said = ", ".join(labels(case, mark_unchecked))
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
        "-" if row.roofline_share is None else f"{row.roofline_share:.0%}",
        row.binding_term or "-",
        "-" if row.ratio is None else change(row.ratio),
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
