"""A call's time, kernel by kernel."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from perfsuite.model import statistics
from perfsuite.model.records import Record, Round
from perfsuite.model.steps import Origin

RESOLUTION_US = 0.001
MIN_KERNEL_SHARE = 0.01  # of its call, from which a kernel is judged by itself


class KernelTime(dict[str, Any]):
    """One entry of a breakdown, read as attributes or by key. It is public. None is unknown."""

    name: str
    count: int
    time_us: float | None  # of all its launches in one call
    baseline_us: float | None
    op: str | None
    source: str | None

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def breakdown(record: Record, baseline_us: Mapping[str, float]) -> list[KernelTime]:
    """List each kernel, longest first, with the origin that most of its time has."""
    times_us, origins = kernel_times_us([record]), origins_by_kernel(record)
    entries = []
    for name, count in launch_counts(record).items():
        origin = max(origins.get(name, ()), key=lambda one: one.time_us, default=None)
        entries.append(
            KernelTime(
                name=name,
                count=count,
                time_us=times_us.get(name),
                baseline_us=baseline_us.get(name),
                op=origin and origin.op,
                source=origin and origin.source,
            )
        )
    return sorted(entries, key=lambda one: -(one.time_us or 0))


def rounds_aligned(record: Record, names: Sequence[str]) -> tuple[Round, ...]:
    """Return its rounds for use beside other facts, without kernels' times that do not fit them."""
    own = record.facts.kernel_names
    if own == list(names):
        return record.rounds
    order = [own.index(name) for name in names] if sorted(own) == sorted(names) else []
    return tuple(
        replace(one, kernels_us=tuple(one.kernels_us[at] for at in order))
        if len(one.kernels_us) == len(own)
        else replace(one, kernels_us=())
        for one in record.rounds
    )


def launch_counts(record: Record) -> Counter[str]:
    counts: Counter[str] = Counter()
    for kernel in record.facts.kernels:
        counts[kernel.name] += kernel.count
    return counts


def origins_by_kernel(record: Record) -> dict[str, list[Origin]]:
    names = record.facts.kernel_names
    found: dict[str, list[Origin]] = {}
    for origin in record.facts.origins:
        if origin.kernel < len(names):
            found.setdefault(names[origin.kernel], []).append(origin)
    return found


def has_kernel_rounds(record: Record) -> bool:
    """Tell whether its kernels were timed in several rounds, as only the device timer does."""
    count = len(record.facts.kernel_names)
    timed = [one for one in record.rounds if count == 1 or len(one.kernels_us) == count]
    return record.method.timer == "device" and count > 0 and len(timed) > 1


def kernel_rounds_us(record: Record) -> dict[str, list[float]]:
    """Return each kernel's time in every round that has them, or else in the profiled call."""
    names = record.facts.kernel_names
    if len(names) == 1 and record.method.timer == "device" and record.rounds:
        return {names[0]: record.times_us}
    rounds = [one.kernels_us for one in record.rounds if len(one.kernels_us) == len(names)]
    if rounds:
        return dict(zip(names, map(list, zip(*rounds, strict=True)), strict=True))
    origins = origins_by_kernel(record)
    return {name: [sum(one.time_us for one in origins[name])] for name in origins}


def kernel_times_us(records: Sequence[Record]) -> dict[str, float]:
    """Return each kernel's typical time, averaged over the processes that ran it."""
    found: dict[str, list[float]] = {}
    for record in records:
        for name, times_us in kernel_rounds_us(record).items():
            found.setdefault(name, []).append(typical_us(times_us))
    return {name: float(f"{fmean(times_us):.6g}") for name, times_us in found.items()}


def typical_us(times_us: Sequence[float]) -> float:
    if min(times_us) < RESOLUTION_US:  # it runs in some rounds only
        return fmean(times_us)
    return statistics.estimate(times_us).value
