"""A user's shape, taken apart into the sizes that a search may vary and the labels it may not."""

import copy
import dataclasses
import enum
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

from perfsuite.errors import InputError

_MAX_SIZE = 2**40


@dataclasses.dataclass(frozen=True)
class Shape:
    sizes: tuple[int, ...]
    kind: Hashable  # its structure and labels, such as a dtype. Only shapes of a kind are compared
    value: object = dataclasses.field(compare=False)

    @cached_property
    def position(self) -> tuple[float, ...]:
        return tuple(map(on_scale, self.sizes))

    def fresh_value(self) -> object:
        """Copy the containers, which a builder may take apart, and keep the labels themselves."""
        return copy.deepcopy(self.value, {id(leaf): leaf for leaf in _leaves(self.value)})


def shape_of(value: object) -> Shape:
    sizes = tuple(int(leaf) for leaf in _leaves(value) if _is_size(leaf))
    if any(abs(size) > _MAX_SIZE for size in sizes):
        raise InputError(
            f"The strategy gave a size of {max(sizes, key=abs)}: bound each one, as in "
            "st.integers(256, 8192)."
        )
    return Shape(sizes, _kind(value), value)


def parts_of(value: object) -> dict[Any, object] | None:
    """Return a container's parts by key, field or index, or None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
    return None


def on_scale(size: float) -> float:
    """Place a size on a logarithmic scale that has room for zero and for negative offsets."""
    return math.copysign(math.log1p(abs(size)), size)


def off_scale(position: float) -> float:
    return math.copysign(math.expm1(abs(position)), position)


def distance(one: Shape, other: Shape) -> float:
    """Return about the logarithm of the largest factor by which a size differs."""
    return max((abs(a - b) for a, b in zip(one.position, other.position, strict=True)), default=0)


def changed_axes(one: Shape, other: Shape) -> tuple[int, ...]:
    return tuple(i for i, (a, b) in enumerate(zip(one.sizes, other.sizes, strict=True)) if a != b)


def lies_between(shape: Shape, one: Shape, other: Shape) -> bool:
    if shape.kind != one.kind or shape in (one, other):
        return False
    triples = zip(one.sizes, shape.sizes, other.sizes, strict=True)
    return all(min(a, b) <= size <= max(a, b) for a, size, b in triples)


def moved(shape: Shape, start: Shape, end: Shape) -> Sequence[int]:
    """Return the sizes that are to `shape` as `end` is to `start`."""
    return [size + b - a for size, a, b in zip(shape.sizes, start.sizes, end.sizes, strict=True)]


def alignment(size: int) -> float:
    """Return the largest power of two that divides a size."""
    return size & -size or math.inf


def _is_size(leaf: object) -> bool:
    return isinstance(leaf, Integral) and not isinstance(leaf, bool | enum.Enum)


def _ordered_parts(value: object) -> list[tuple[Any, object]] | None:
    parts = parts_of(value)
    if parts is None:
        return None
    # Hypothesis may shuffle a dictionary's keys, which makes no other shape of it.
    return sorted(parts.items(), key=_by_key) if isinstance(value, Mapping) else [*parts.items()]


def _by_key(item: tuple[object, object]) -> str:
    return repr(item[0])


def _leaves(value: object) -> Iterator[Any]:
    parts = _ordered_parts(value)
    if parts is None:
        yield value
    for _, part in parts or ():
        yield from _leaves(part)


def _kind(value: object) -> Hashable:
    if (parts := _ordered_parts(value)) is not None:
        return type(value), *((key, _kind(part)) for key, part in parts)
    if not isinstance(value, Hashable):
        raise InputError(
            f"A shape cannot hold a {type(value).__name__}: make it of numbers and labels, in "
            "tuples, lists, dicts or dataclasses."
        )
    return None if _is_size(value) else (value,)
