"""What the hardware counted during one call, and which changes in that are worth naming."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from perfsuite.model.reasons import Cause
from perfsuite.schema import Count, Plain
from perfsuite.units import figure

SECTOR_BYTES = 32

_Rate = Annotated[float, msgspec.Meta(ge=0)]

# Other traffic through L1 counts as a conflict now and then, so a few mean nothing.
_TELLING_SHARE_OF_ACCESSES, _TELLING_SHARE_OF_CYCLES = 0.1, 0.05


class Counters(Plain, frozen=True):
    """Totals over the call's kernels. None means that the call or the chip has no such figure."""

    kernels: Count
    dram_bytes: Count | None = None
    l2_bytes: Count | None = None  # between the SMs and L2
    l1_hit_rate: _Rate | None = None
    l2_hit_rate: _Rate | None = None
    bytes_per_sector: _Rate | None = None  # that threads asked for, of global memory
    bank_conflicts: Count | None = None
    shared_accesses: Count | None = None  # the extra ones that conflicts cause included
    local_bytes: Count | None = None
    occupancy: _Rate | None = None  # achieved
    occupancy_limit: _Rate | None = None  # what registers, shared memory and block size allow
    sm_cycles: Count | None = None  # for which an SM had work, summed over the SMs

    @property
    def conflicts_matter(self) -> bool:
        conflicts = self.bank_conflicts or 0
        return conflicts > max(
            _TELLING_SHARE_OF_ACCESSES * (self.shared_accesses or 0),
            _TELLING_SHARE_OF_CYCLES * (self.sm_cycles or 0),
        )


def whole_percent(fraction: float) -> str:
    return f"{fraction:.0%}"


def short_count(count: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return figure(count / size) + suffix
    return f"{count:.0f}"


class _Watched(NamedTuple):
    """A counter has changed if it moved by both the least amount and the least factor."""

    field: str
    least_amount: float
    least_factor: float = 1


_WATCHED = (
    _Watched("dram_bytes", 2**20, 1.1),
    _Watched("l2_bytes", 2**20, 1.1),
    _Watched("local_bytes", 2**20, 1.1),
    _Watched("bank_conflicts", 1000, 1.25),
    _Watched("bytes_per_sector", 0.5, 1.1),
    _Watched("l2_hit_rate", 0.05),
    _Watched("l1_hit_rate", 0.05),
    _Watched("occupancy", 0.03, 1.1),
)


def counter_changes(old: Counters, new: Counters) -> Iterator[Cause]:
    for field, least_amount, least_factor in _WATCHED:
        was, now = getattr(old, field), getattr(new, field)
        if was is None or now is None:
            continue
        if field == "bank_conflicts" and not (old.conflicts_matter or new.conflicts_matter):
            continue
        if abs(now - was) >= least_amount and max(was, now) >= least_factor * min(was, now):
            yield Cause("counter", was, now, field)
