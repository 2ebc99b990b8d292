"""Matches the kernels of two sides where their names alone cannot."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def pair_most_alike(
    old: Sequence[_T], new: Sequence[_T], distance_of: Callable[[_T, _T], tuple[int, ...] | None]
) -> tuple[list[tuple[_T, _T]], list[_T], list[_T]]:
    """Return the pairs, and what is left of each side. A distance of None forbids a pair."""
    candidates = [
        (distance, before, after)
        for before, was in enumerate(old)
        for after, now in enumerate(new)
        if (distance := distance_of(was, now)) is not None
    ]
    gone, added, pairs = dict(enumerate(old)), dict(enumerate(new)), {}
    for _, before, after in sorted(candidates):
        if before in gone and after in added:
            pairs[before] = gone.pop(before), added.pop(after)
    return [pairs[before] for before in sorted(pairs)], list(gone.values()), list(added.values())
