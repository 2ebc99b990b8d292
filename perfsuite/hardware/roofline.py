"""The least time in which a GPU can do some work."""

from msgspec.structs import replace

from perfsuite.hardware import peaks
from perfsuite.hardware.devices import Device
from perfsuite.hardware.work import Work
from perfsuite.schema import Microseconds, Plain

# GeForce GPUs run up to 22% above their stated boost clock.
_CLOCK_HEADROOM = 1.25
_MEMORY_HEADROOM = 1.1


class Bound(Plain, frozen=True):
    time_us: Microseconds
    term: str  # "compute", or the level of memory that binds
    derived: bool = False  # a peak came from the GPU's attributes alone, so it only informs


def roofline(work: Work, device: Device) -> Bound | None:
    """Return the floor at the stated peaks, or None if a peak that the work needs is unknown."""
    rates = peaks.bandwidths(device)
    amounts = traffic(work)
    if work.dtype is not None:
        amounts["compute"] = work.flops
        rates["compute"] = peaks.compute_peak(device, work.dtype)
    if any(amount and not rates[term] for term, amount in amounts.items()):
        return None
    bound = _slowest(amounts, rates)
    # Any term counts, since one whose peak is overstated may be the one that really binds.
    derived = any(amounts[term] and not peaks.is_confirmed(device, term) for term in amounts)
    return bound and replace(bound, derived=derived)


def hard_floor(work: Work, device: Device) -> Bound | None:
    """Return a time that no correct measurement can beat, although it may beat the roofline."""
    stated = peaks.bandwidths(device)
    units = peaks.unit_rates(device)
    # Work that names no dtype is at least bound by the fastest unit.
    compute = max(units.values(), default=0) if work.dtype is None else units.get(work.dtype, 0)
    rates = {
        "compute": compute * _CLOCK_HEADROOM,
        "hbm": max(stated["hbm"], device.memory_bandwidth) * _MEMORY_HEADROOM,
        "l2": stated["l2"] * _CLOCK_HEADROOM,
        "shared": stated["shared"] * _CLOCK_HEADROOM,
        "host": stated["host"] * 2,  # both directions at once
    }
    amounts = traffic(work) | {
        "compute": work.flops,
        # A cache's worth may never reach HBM, but every byte passes through L2.
        "hbm": max(0, work.bytes - device.l2_bytes),
        "l2": max(work.l2_bytes, work.bytes),
    }
    confirmed = {term: amounts[term] for term in amounts if peaks.is_confirmed(device, term)}
    return _slowest(confirmed, rates)


def has_roofline(work: Work) -> bool:
    """Tell whether the work states enough to have a roofline on some GPU."""
    return any(traffic(work).values()) or bool(work.flops and work.dtype)


def traffic(work: Work) -> dict[str, float]:
    return {
        "hbm": work.bytes,
        "l2": work.l2_bytes,
        "shared": work.shared_bytes,
        "host": work.host_bytes,
    }


def _slowest(amounts: dict[str, float], rates: dict[str, float]) -> Bound | None:
    bounds = [
        Bound(amount / rates[term] * 1e6, term)
        for term, amount in amounts.items()
        if amount and rates[term]
    ]
    return max(bounds, key=lambda bound: bound.time_us, default=None)
