"""What a page shows of one case: its figures, and its kernels with the old beside the new."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfsuite.model.code import Code
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case
from perfsuite.report.plots import bound_by
from perfsuite.report.rows import Row
from perfsuite.report.tables import change
from perfsuite.units import byte_size, counted, figure, microseconds, percent


class KernelBars(NamedTuple):
    name: str
    launches: int
    origin: str  # its operator and the user's source
    old_us: float | None
    new_us: float | None
    tone: str = ""

    @property
    def added_us(self) -> float:
        return (self.new_us or 0) - (self.old_us or 0)


def key_figures(case: Case, row: Row) -> list[tuple[str, str]]:
    """List the figures that the verdict rests on, each with its label."""
    low, high = row.ratio_interval or (None, None)
    figures = {
        "time": row.time_us and microseconds(row.time_us),
        "baseline": row.baseline_us and microseconds(row.baseline_us),
        "change": row.ratio and change(row.ratio),
        "99.9% interval": high and f"{change(low or 0)} to {change(high)}",
        "tolerance": row.tolerance and percent(row.tolerance),
        "detects": row.detectable and percent(row.detectable),
    }
    record, of_kernels = case.record, case.judgement.kernel_arithmetic
    if of_kernels and of_kernels.judged:
        figures["a kernel's tolerance"] = percent(of_kernels.tolerance)
    if isinstance(record, Record) and row.host_us and record.card != "cpu":
        old = f"{figure(row.baseline_host_us)} → " if row.baseline_host_us else ""
        figures["host time"] = old + microseconds(row.host_us)
    return [(label, text) for label, text in figures.items() if text]


def details(case: Case, row: Row) -> list[tuple[str, str]]:
    """List how the case was measured or compiled, and what else is known of it."""
    record = case.record
    found = dict(_timing_details(record, row)) if isinstance(record, Record) else {}
    found |= {
        "compiler": row.compiler or "",
        "baseline's compiler": row.baseline_compiler or "",
        "inputs": record.inputs,
        "versions": ", ".join(map(" ".join, sorted(record.versions.items()))),
    }
    return [(label, text) for label, text in found.items() if text]


def kernel_bars(case: Case, row: Row) -> list[KernelBars]:
    """Put first the kernels that the verdict names, then those that changed most or are longest."""
    judgement = case.judgement
    bars = [
        KernelBars(one.name, one.count, _origin(one.op, one.source), one.baseline_us, one.time_us)
        for one in row.breakdown
    ]
    launched = {one.name for one in bars}
    bars += [
        KernelBars(name, 0, "", old_us, None)
        for name, old_us in judgement.baseline_kernels_us.items()
        if name not in launched
    ]
    if judgement.verdict == "same" or not is_compared(bars):
        return bars
    named = {cause.kernel: cause for cause in judgement.causes if cause.kind == "kernel_time"}
    bars.sort(key=lambda one: ([*named, one.name].index(one.name), -abs(one.added_us)))
    for index, one in enumerate(bars):
        if cause := named.get(one.name):
            # The cause has the origin whose time changed, which may not be the longest.
            origin = _origin(cause.op, cause.name) or one.origin
            bars[index] = one._replace(origin=origin, tone="bad" if one.added_us > 0 else "good")
    return bars


def is_compared(bars: Sequence[KernelBars]) -> bool:
    return any(one.old_us for one in bars) and any(one.new_us for one in bars)


def longest_us(bars: Sequence[KernelBars]) -> float:
    return max(max(one.old_us or 0, one.new_us or 0) for one in bars) or 1


def compiled_kernels(case: Case) -> list[Code]:
    record = case.record
    if isinstance(record, Record):
        return [kernel.code for kernel in record.facts.kernels if kernel.code]
    return list(record.kernels)


def _origin(op: str | None, source: str | None) -> str:
    return " from ".join(filter(None, (op, source)))


def _timing_details(record: Record, row: Row) -> Iterator[tuple[str, str]]:
    for label, tflops, gb_per_s in (
        ("rate", row.tflops, row.gb_per_s),
        ("estimated rate", row.estimated_tflops, row.estimated_gb_per_s),
    ):
        rates = ((tflops, "TFLOP/s"), (gb_per_s, "GB/s"))
        yield label, ", ".join(f"{figure(rate)} {unit}" for rate, unit in rates if rate)
    if (bound := record.roofline or record.estimated_roofline) and row.time_us:
        label = "roofline" if record.roofline else "estimated roofline"
        yield label, f"{percent(bound.time_us / row.time_us)}, {bound_by(bound)}"
    facts, method = record.facts, record.method
    costs = (
        facts.launches is not None and counted(facts.launches, "launch"),
        facts.syncs is not None and counted(facts.syncs, "host sync"),
        facts.python_calls is not None and counted(facts.python_calls, "Python call"),
        facts.peak_memory_bytes is not None and f"peak memory {byte_size(facts.peak_memory_bytes)}",
    )
    yield "each call", ", ".join(cost for cost in costs if cost)
    how = (
        counted(len(record.rounds), "round"),
        f"{method.timer} timer",
        method.timer != "host" and f"{method.cache} cache",
        record.card not in ("", "cpu") and f"GPU {record.card}",
        record.clock_mhz and f"{record.clock_mhz:.0f} MHz",
    )
    yield "measured", ", ".join(part for part in how if part)
