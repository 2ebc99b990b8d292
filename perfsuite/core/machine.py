"""Tells a slow machine from slow code, by the clock and the controls read beside each round."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from perfsuite.core.baselines import Observation
from perfsuite.core.records import CARD_CONTROLS, Record
from perfsuite.core.units import percent

# A healthy card steps its clock within this range, and stays on a step for longer than a case
# lasts, so more rounds would not average it out.
_CLOCK_WANDER = 0.03
# Arithmetic follows the clock and HBM does not, so a kernel lies somewhere between. Each side errs
# towards passing: a lower clock excuses more than a higher one demands.
_FOLLOWS_DROP, _FOLLOWS_RISE = 0.7, 0.3
_HOST_WANDER = 0.1
_OVERLAPPING = 1.02  # shares are rounded, so those in series can add up to just over 1
# A shared CPU's speed swings by up to this much. A control must match a larger slowdown closely,
# or with the host's wide tolerance a swing could excuse a real doubling.
_WIDEST_SWING, CLOSE_MATCH = 1.75, 0.1


class Shift(NamedTuple):
    """A control that no longer takes the time that it took beside the baseline."""

    control: str
    ratio: float
    explains: float  # the call's own ratio, if this were all that had changed

    def __str__(self) -> str:
        how = "slower" if self.ratio > 1 else "faster"
        return f"the {self.control} control is {percent(abs(self.ratio - 1))} {how}"


def clock_effect(record: Record, seen: Observation) -> float:
    """Return the slowdown, or the gain, to expect from the clock's ordinary wandering."""
    clock = record.clock_mhz
    drop = seen.clock_mhz / clock - 1 if clock and seen.clock_mhz else 0
    if abs(drop) > _CLOCK_WANDER:
        return 0
    if drop > 0:
        return drop * _FOLLOWS_DROP
    off_chip = record.roofline is not None and record.roofline.term in ("hbm", "host")
    return 0 if off_chip or record.method.timer == "host" else drop * _FOLLOWS_RISE


def host_slowdown(record: Record, seen: Observation) -> Shift | None:
    """Return the control of the CPU or the host link that explains most, if it explains much."""
    slowed = (one for one in shifts(record, seen, math.inf) if one.control not in CARD_CONTROLS)
    return _most_telling(one for one in slowed if one.explains > 1 + _HOST_WANDER)


def link_gain(record: Record, seen: Observation) -> Shift | None:
    """Return a control of the host link that should have made the call clearly faster."""
    gained = (one for one in shifts(record, seen, 0) if one.control in record.link_shares)
    clear = (one for one in gained if one.explains * (1 + _HOST_WANDER) < 1)
    return min(clear, key=lambda shift: shift.ratio, default=None)


def shifts(record: Record, seen: Observation, ratio: float) -> list[Shift]:
    """List the controls that have moved the same way as the case, whose `ratio` is given."""
    now = record.controls_us
    moves = {name: now[name] / old for name, old in seen.controls_us.items() if name in now}
    by_link = _link_effect(record.link_shares, moves)
    return [
        Shift(name, move, move if name in (*CARD_CONTROLS, "CPU") else by_link)
        for name, move in moves.items()
        if (move > 1) == (ratio > 1)
        and abs(move - 1) > (_HOST_WANDER if name == "CPU" else _CLOCK_WANDER)
    ]


def shared_slowdown(
    record: Record, seen: Observation, ratio: float, tolerance: float
) -> Shift | None:
    """Return a control that has slowed by enough to account for this case's `ratio`."""
    slowest = _most_telling(shifts(record, seen, ratio))
    slack = tolerance if ratio <= _WIDEST_SWING else min(tolerance, CLOSE_MATCH)
    return slowest if slowest and ratio / slowest.explains <= 1 + slack else None


def _most_telling(found: Iterable[Shift]) -> Shift | None:
    return max(found, key=lambda shift: (shift.explains, shift.ratio), default=None)


def _link_effect(shares: dict[str, float], moves: dict[str, float]) -> float:
    """Return the highest ratio that the link alone could give a call with today's `shares`.

    On the baseline's link it would be shorter by no more than its copies are, and could not end
    before its longest part, which may be the kernels that hide those copies.
    """
    before = {name: share / moves.get(name, 1) for name, share in shares.items()}
    saved = [shares[name] - before[name] for name in shares]
    if sum(shares.values()) > _OVERLAPPING:  # a copy that was longer may have been hidden
        saved = [max(one, 0) for one in saved]
    return 1 / max([1 - sum(saved), *before.values()])
