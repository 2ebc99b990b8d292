"""The shapes that a strategy can produce, and the way from one of them to those near it.

A strategy is a black box that turns bytes, a recipe, into a shape. Counting a recipe up or down at
one of its bytes mostly moves one size. Each such move is tried and its result looked at, so nothing
is assumed of the encoding, and no shape is ever made up: all come out of the strategy.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from perfsuite.cliffs.shapes import Shape, changed_axes, distance, lies_between, on_scale, shape_of
from perfsuite.errors import InputError

# Gives the value and the bytes that it used, or None if the strategy rejects them.
Decode = Callable[[bytes], tuple[object, bytes] | None]

_RECIPE_BYTES = 1024
_FIRST_SHAPES, _FIRST_TRIES = 240, 2000
# A filter or a rounding may let a size move only by one of the larger strides.
_STRIDES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 64, 128)
_MAX_INTEGER_BYTES = 4
_PASSES, _HALVINGS = 4, 4
_RANDOM_GOALS = 48


class _Knob(NamedTuple):
    """An amount to add to a recipe, and what one turn of it does to each size."""

    amount: int
    slope: tuple[int, ...]


class ShapeSpace:
    def __init__(self, decode: Decode, draw: random.Random) -> None:
        self._decode, self._draw = decode, draw
        self._decoded: dict[bytes, Shape | None] = {}
        self._recipes: dict[Shape, bytes] = {}  # the shortest seen
        self._shortest: dict[int, int] = {}  # of any shape with that many sizes
        self._knobs: dict[Shape, tuple[bytes, list[_Knob]]] = {}
        self.first_shapes = self._draw_first()

    def any_shape(self) -> Shape:
        drawn = self._shape(self._draw.randbytes(_RECIPE_BYTES))
        return drawn or self._draw.choice(self.first_shapes)

    def toward(self, shape: Shape, goal: Sequence[float]) -> Shape:
        """Return the shape of this kind that comes nearest to these sizes. It may be the same."""
        recipe, knobs = self._knobs_of(shape)
        target = tuple(map(on_scale, goal))
        for _ in range(_PASSES):
            start = shape
            for knob in knobs:
                for turns in _turns_toward(shape, goal, knob):
                    found = self._turned(shape, recipe, turns * knob.amount)
                    miss = math.dist(shape.position, target)
                    if found and math.dist(found[0].position, target) < miss:
                        shape, recipe = found
                        break
            if shape == start:
                break
        return shape

    def neighbours(self, shape: Shape) -> list[Shape]:
        """List the next shape up and down along each way in which this one can move."""
        recipe, knobs = self._knobs_of(shape)
        nearest: dict[object, Shape] = {}
        for amount in (sign * knob.amount for knob in knobs for sign in (1, -1)):
            if (found := self._turned(shape, recipe, amount)) and (other := found[0]) != shape:
                way = changed_axes(shape, other), other.sizes > shape.sizes
                if way not in nearest or distance(shape, other) < distance(shape, nearest[way]):
                    nearest[way] = other
        return list(nearest.values())

    def between(self, one: Shape, other: Shape) -> Iterator[Shape]:
        """Yield shapes between two of a kind, those that best halve the gap first."""
        for goal in self._goals_between(one, other):
            for start in (one, other):
                if lies_between(found := self.toward(start, goal), one, other):
                    yield found
                    break
        # No knob leads from one to the next in a list that is in no order.
        yield from [shape for shape in self._recipes if lies_between(shape, one, other)]

    def _goals_between(self, one: Shape, other: Shape) -> Iterator[Sequence[float]]:
        spans = [sorted(pair) for pair in zip(one.sizes, other.sizes, strict=True)]
        yield [(low + high) // 2 for low, high in spans]
        for axis in changed_axes(one, other):
            yield [*one.sizes[:axis], other.sizes[axis], *one.sizes[axis + 1 :]]
        # For a builder that turns most shapes away: it is likeliest to take round ones.
        yield [_roundest(low + 1, high - 1) if high - low > 1 else low for low, high in spans]
        for _ in range(_RANDOM_GOALS):
            yield [self._draw.randint(low, high) for low, high in spans]

    def _draw_first(self) -> list[Shape]:
        shapes = []
        for tried in range(_FIRST_TRIES):
            # Zeros give the smallest shape, which chance would miss.
            recipe = self._draw.randbytes(_RECIPE_BYTES) if tried else bytes(_RECIPE_BYTES)
            if shape := self._shape(recipe):
                shapes.append(shape)
            if len(shapes) == _FIRST_SHAPES:
                break
        if not shapes:
            raise InputError(
                f"The strategy gave no shape in {_FIRST_TRIES} tries: build the shapes with "
                ".map rather than picking them out with .filter."
            )
        if not any(shape.sizes for shape in shapes):
            raise InputError("The strategy's shapes hold no whole number for a search to vary.")
        return shapes

    def _shape(self, recipe: bytes) -> Shape | None:
        if recipe not in self._decoded:
            shape = None
            if decoded := self._decode(recipe):
                shape, used = shape_of(decoded[0]), decoded[1]
                self._recipes[shape] = min(self._recipes.get(shape, used), used, key=len)
                count = len(shape.sizes)
                self._shortest[count] = min(self._shortest.get(count, len(used)), len(used))
            self._decoded[recipe] = shape
        return self._decoded[recipe]

    def _turned(self, shape: Shape, recipe: bytes, amount: int) -> tuple[Shape, bytes] | None:
        # With no spare bytes, a value out of range is rejected rather than drawn again.
        number = int.from_bytes(recipe) + amount
        if not 0 <= number < 256 ** len(recipe):
            return None
        turned = number.to_bytes(len(recipe))
        found = self._shape(turned)
        return (found, turned) if found and found.kind == shape.kind else None

    def _knobs_of(self, shape: Shape) -> tuple[bytes, list[_Knob]]:
        if shape not in self._knobs:
            recipe = self._without_rejected_draws(shape)
            found = (self._knob_at(shape, recipe, 256**place) for place in range(len(recipe)))
            finest_first = sorted(filter(None, found), key=lambda knob: math.hypot(*knob.slope))
            self._knobs[shape] = recipe, finest_first
        return self._knobs[shape]

    def _knob_at(self, shape: Shape, recipe: bytes, unit: int) -> _Knob | None:
        for stride in _STRIDES:
            tried = [(a, self._turned(shape, recipe, a)) for a in (stride * unit, -stride * unit)]
            moves = [(a, found[0]) for a, found in tried if found and found[0] != shape]
            if moves:
                # At the end of a range, one of the two wraps round or carries into another size.
                amount, other = min(moves, key=lambda move: distance(shape, move[1]))
                slope = (new - old for old, new in zip(shape.sizes, other.sizes, strict=True))
                return _Knob(amount, tuple(slope))
        return None

    def _without_rejected_draws(self, shape: Shape) -> bytes:
        """Cut out the bytes that came to nothing, since turning them would shift all the rest."""
        recipe = self._recipes[shape]
        spare = len(recipe) - self._shortest[len(shape.sizes)]
        for width in dict.fromkeys((spare, *range(1, _MAX_INTEGER_BYTES + 1))):
            for start in range(len(recipe) - width + 1) if 0 < width <= spare else ():
                self._shape(recipe[:start] + recipe[start + width :])
                if len(self._recipes[shape]) < len(recipe):
                    return self._without_rejected_draws(shape)
        return recipe


def _turns_toward(shape: Shape, goal: Sequence[float], knob: _Knob) -> Iterator[int]:
    """Yield the turns that would be best if sizes moved in a line, and then fewer."""
    gaps = (wanted - size for wanted, size in zip(goal, shape.sizes, strict=True))
    along = sum(gap * slope for gap, slope in zip(gaps, knob.slope, strict=True))
    turns = round(along / sum(slope**2 for slope in knob.slope))
    for _ in range(_HALVINGS):
        if turns:
            yield turns
        turns = int(turns / 2)


def _roundest(low: int, high: int) -> int:
    step = 1 << max(abs(low), abs(high)).bit_length()
    while high // step * step < low:
        step //= 2
    return high // step * step
