"""Says in plain words what a case's counters mean, beside its bytes on paper."""

from collections.abc import Iterator

from perfsuite.hardware.work import Work
from perfsuite.model.counters import SECTOR_BYTES, Counters, whole_percent
from perfsuite.model.records import Record
from perfsuite.units import byte_size, counted, figure

# Within these, DRAM moved what it had to. Code, constants and the profiler add a little.
_NEAR = 0.15
_STRAY_BYTES = 2**20
_WELL_USED_SECTOR = 0.75 * SECTOR_BYTES
_FILLED = 0.6  # of the occupancy that the kernel's resources allow


def meaning(record: Record, cache_bytes: int) -> list[str]:
    """`cache_bytes` is the size of the GPU's L2."""
    counters = record.facts.counters
    assert counters is not None
    return [
        *_traffic(counters, record.work, cache_bytes),
        *_waste(counters),
        *_caveats(counters, record),
    ]


def _traffic(counters: Counters, work: Work | None, cache_bytes: int) -> Iterator[str]:
    moved = counters.dram_bytes
    if moved is None:
        yield "This chip does not count its DRAM traffic."
    elif work is None or not work.bytes:
        yield "Give it a Work with bytes=, to set its DRAM traffic beside what it must move."
    elif moved > work.bytes * (1 + _NEAR) + _STRAY_BYTES:
        times = figure(moved / work.bytes)
        yield f"DRAM moved {times}× the compulsory bytes{_why_more(counters, work, moved)}."
    elif moved >= work.bytes * (1 - _NEAR):
        served = ", so the caches served the tiles' re-reads" if work.l2_bytes > 2 * moved else ""
        yield f"DRAM moved little or nothing beyond the compulsory bytes{served}."
    else:
        share = f"DRAM moved only {whole_percent(moved / work.bytes)} of the compulsory bytes"
        if work.bytes - moved <= cache_bytes:
            yield f"{share}: the rest fits in L2, where output stays after a kernel ends."
        else:
            yield f"{share}, and L2 cannot hold the rest: check the Work, and what the call skips."


def _why_more(counters: Counters, work: Work, moved: int) -> str:
    def caught(asked: float) -> str:
        return whole_percent(1 - (moved - work.bytes) / (asked - work.bytes))

    if work.l2_bytes > moved:
        return f": the caches caught {caught(work.l2_bytes)} of the tiles' re-reads"
    if counters.kernels > 1:
        return (
            f": its {counters.kernels} kernels pass their results through memory, or read the "
            "same inputs, which fusing them would save"
        )
    if (counters.local_bytes or 0) > moved - work.bytes:
        return ", which local memory can explain"
    if _scattered(counters):
        return ", which its scattered accesses can explain"
    if (asked := counters.l2_bytes or 0) > moved * (1 + _NEAR):
        return (
            f": its SMs asked for {byte_size(asked)}, and L2 caught {caught(asked)} of the excess"
        )
    return ": it reads data again after L2 has dropped it, or the Work leaves something out"


def _scattered(counters: Counters) -> bool:
    return counters.bytes_per_sector is not None and counters.bytes_per_sector < _WELL_USED_SECTOR


def _waste(counters: Counters) -> Iterator[str]:
    if _scattered(counters):
        yield (
            f"Threads use {figure(counters.bytes_per_sector or 0)} bytes of each {SECTOR_BYTES}"
            "-byte sector: have neighbouring threads touch neighbouring addresses."
        )
    if counters.conflicts_matter and counters.bank_conflicts and counters.shared_accesses:
        share = whole_percent(min(counters.bank_conflicts / counters.shared_accesses, 1))
        yield f"Bank conflicts are {share} of its shared-memory accesses: pad or swizzle the tile."
    if (counters.local_bytes or 0) > _STRAY_BYTES:
        yield (
            f"{byte_size(counters.local_bytes or 0)} went through local memory: registers spill, "
            "or an array is indexed at run time."
        )
    achieved, limit = counters.occupancy, counters.occupancy_limit
    if achieved is not None and limit and achieved < _FILLED * limit:
        yield (
            f"Occupancy was {whole_percent(achieved)} where {whole_percent(limit)} would fit: its "
            "blocks are too few, too short or uneven."
        )


def _caveats(counters: Counters, record: Record) -> Iterator[str]:
    facts = record.facts
    if facts.kernels and facts.kernel_launches != counters.kernels:
        yield (
            f"These are of {counted(counters.kernels, 'kernel')}, but the timed call ran "
            f"{facts.kernel_launches}, so they may not describe it."
        )
    if sum(kernel.count for kernel in facts.kernels) > facts.kernel_launches:
        yield "Its copies and fills are not counted, only its kernels."
    if record.method.cache == "warm":
        yield "It was timed with a warm cache, but counted with a cold one."
