"""Chooses the widths of a product's tiles, so that its last wave leaves few SMs idle."""

from typing import NamedTuple

import triton

ROWS, WIDEST = 128, 256
# A step's time by the tile's width, on an H100: in a launch's first wave, and in later ones.
# Narrow tiles load more for each product.
_STEP_TIMES = {WIDEST: (1.0, 1.0), 128: (0.57, 0.69), 64: (0.42, 0.57)}
_STEPS_A_LAUNCH = 5  # filling the pipeline, and the last store


class Stretch(NamedTuple):
    """One launch: so many tiles of the walk from `first` on, each cut into `parts` of `width`."""

    first: int
    tiles: int
    width: int
    parts: int = 1


def plan(m: int, n: int, steps: int, sm_count: int) -> list[Stretch]:
    """Take one width throughout, or whole waves of wide tiles and then the rest in parts."""
    plans = [[whole(m, n, ROWS, width)] for width in _STEP_TIMES]
    waves, rest = divmod(plans[0][0].tiles, sm_count)
    if waves and rest:
        wide = Stretch(0, waves * sm_count, WIDEST)
        plans += [[wide, Stretch(wide.tiles, rest, WIDEST // parts, parts)] for parts in (2, 4)]
    return min(plans, key=lambda stretches: sum(_time(one, steps, sm_count) for one in stretches))


def whole(m: int, n: int, rows: int, width: int) -> Stretch:
    return Stretch(0, triton.cdiv(m, rows) * triton.cdiv(n, width), width)


def _time(stretch: Stretch, steps: int, sm_count: int) -> float:
    waves: int = triton.cdiv(stretch.tiles * stretch.parts, sm_count)
    first, later = _STEP_TIMES[stretch.width]
    return steps * (first + (waves - 1) * later) + _STEPS_A_LAUNCH
