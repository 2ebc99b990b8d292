"""Which metrics Nsight Compute is asked for, and how a call's kernels add up.

Rates are made from their own counts, so that each kernel weighs what it moved. These names are the
same on every chip from Turing to Blackwell, which DRAM's separate reads and writes are not.
"""

from collections.abc import Mapping, Sequence

from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.devices import Device
from perfsuite.model.counters import SECTOR_BYTES, Counters

# One launch's metrics, by name. Those that the chip lacks are left out.
Readings = Mapping[str, float]

_DRAM = "dram__bytes.sum"
_L2_SECTORS = "lts__t_sectors_srcunit_tex.sum"
_L1_LOOKUPS = ("l1tex__t_sectors_lookup_hit.sum", "l1tex__t_sectors_lookup_miss.sum")
_L2_LOOKUPS = ("lts__t_sectors_lookup_hit.sum", "lts__t_sectors_lookup_miss.sum")
_GLOBAL_BYTES = "sm__sass_data_bytes_mem_global.sum"
_GLOBAL_SECTORS = "sm__sass_sectors_mem_global.sum"
_CONFLICTS, _SHARED_ACCESSES, _LOCAL_SECTORS = (
    (f"{stem}_op_ld.sum", f"{stem}_op_st.sum")
    for stem in (
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared",
        "l1tex__data_pipe_lsu_wavefronts_mem_shared",
        "l1tex__t_sectors_pipe_lsu_mem_local",
    )
)
_CYCLES = "sm__cycles_active.sum"
_OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
_OCCUPANCY_LIMIT = "sm__maximum_warps_per_active_cycle_pct"

METRICS = (
    *(_DRAM, _L2_SECTORS, *_L1_LOOKUPS, *_L2_LOOKUPS, _GLOBAL_BYTES, _GLOBAL_SECTORS),
    *(*_CONFLICTS, *_SHARED_ACCESSES, *_LOCAL_SECTORS, _CYCLES, _OCCUPANCY, _OCCUPANCY_LIMIT),
)
_DIGITS = 4


def metrics_for(devices: Sequence[Device]) -> list[str]:
    """Leave out DRAM, which integrated GPUs do not count, unless all are known to be discrete."""
    discrete = devices and not any(architecture(one.capability).integrated for one in devices)
    return [name for name in METRICS if discrete or name != _DRAM]


def add_up(launches: Sequence[Readings]) -> Counters:
    def known(*names: str) -> bool:  # a sum that left a kernel out would pass for a gain
        return all(name in launch for launch in launches for name in names)

    def total(*names: str, unit: int = 1) -> int | None:
        if not known(*names):
            return None
        return unit * round(sum(launch[name] for launch in launches for name in names))

    def by_cycles(percentage: str) -> float | None:
        if not known(percentage, _CYCLES):
            return None
        weighted = sum(launch[percentage] / 100 * launch[_CYCLES] for launch in launches)
        return _quotient(weighted, total(_CYCLES))

    return Counters(
        kernels=len(launches),
        dram_bytes=total(_DRAM),
        l2_bytes=total(_L2_SECTORS, unit=SECTOR_BYTES),
        l1_hit_rate=_quotient(total(_L1_LOOKUPS[0]), total(*_L1_LOOKUPS)),
        l2_hit_rate=_quotient(total(_L2_LOOKUPS[0]), total(*_L2_LOOKUPS)),
        bytes_per_sector=_quotient(total(_GLOBAL_BYTES), total(_GLOBAL_SECTORS)),
        bank_conflicts=total(*_CONFLICTS),
        shared_accesses=total(*_SHARED_ACCESSES),
        local_bytes=total(*_LOCAL_SECTORS, unit=SECTOR_BYTES),
        occupancy=by_cycles(_OCCUPANCY),
        occupancy_limit=by_cycles(_OCCUPANCY_LIMIT),
        sm_cycles=total(_CYCLES),
    )


def _quotient(amount: float | None, divisor: float | None) -> float | None:
    return round(amount / divisor, _DIGITS) if amount is not None and divisor else None
