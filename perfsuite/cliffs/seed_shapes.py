"""Where to look for a cliff when nothing points to one."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import count

from perfsuite.cliffs.shape_space import ShapeSpace
from perfsuite.cliffs.shapes import Shape, off_scale

# Multiples of such a root fill a range evenly, and those of two roots keep out of step.
_ROOTS = tuple(map(math.sqrt, (5 / 4, 2, 3, 7, 13, 21, 29, 11)))
_KNOTS = 8
# Above 1, small sizes get more than their share, since a band of 1% is narrower there.
_LEAN = 1.1
_MIN_ROUNDING_BITS = 3
# There are few very round shapes, so they thin out as more are drawn.
_ROUND_ONE_IN, _THINNING_STEPS, _MAX_THINNING = 3, 30, 8
_CHANCE_SHARE = 0.25


def generate(space: ShapeSpace, draw: random.Random) -> Iterator[Shape]:
    """Yield shapes for ever, some of them again.

    Most are spread evenly along every size at once, for bands and steps. The rest are round shapes,
    each with a neighbour: alignment, tiles and strides make those special, and chance misses them.
    """
    ranges: dict[int, list[list[float]]] = {}
    for axes in {len(shape.sizes) for shape in space.first_shapes}:
        positions = (shape.position for shape in space.first_shapes if len(shape.sizes) == axes)
        ranges[axes] = [_knots(column) for column in zip(*positions, strict=True)]
    offset, next_round = draw.random(), 0
    for step in count():
        shape = space.any_shape()
        if knots := ranges.get(len(shape.sizes)):
            shares = (offset + step * _ROOTS[axis % len(_ROOTS)] for axis in range(len(knots)))
            goal = [_size_at(share % 1, one) for share, one in zip(shares, knots, strict=True)]
            shape = space.toward(shape, goal)
        yield shape
        if step == next_round:
            next_round += _ROUND_ONE_IN + min(step // _THINNING_STEPS, _MAX_THINNING)
            if draw.random() < _CHANCE_SHARE:  # in case no knob leads to some part of the space
                yield space.any_shape()
            shape = space.toward(shape, [rounded(size, draw) for size in shape.sizes])
            yield shape
            if neighbours := space.neighbours(shape):
                # One past a round size is where a new tile or wave begins.
                above = [other for other in neighbours if other.sizes > shape.sizes]
                yield draw.choice(neighbours + above)


def rounded(size: float, draw: random.Random) -> int:
    """Round to a multiple of some power of two, from 8 to about the size itself."""
    most = max(int(abs(size)).bit_length() - 1, 0)
    unit: int = 2 ** draw.randint(min(max(_MIN_ROUNDING_BITS, most - 5), most), most)
    return round(size / unit) * unit


def _knots(positions: Sequence[float]) -> list[float]:
    ordered = sorted(positions)
    return [ordered[round(knot * (len(ordered) - 1) / _KNOTS)] for knot in range(_KNOTS + 1)]


def _size_at(share: float, knots: Sequence[float]) -> float:
    knot, part = divmod(share**_LEAN * _KNOTS, 1)
    low, high = knots[int(knot)], knots[int(knot) + 1]
    return off_scale(low + part * (high - low))
