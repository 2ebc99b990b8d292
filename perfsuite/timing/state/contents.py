"""Shallow copies of what containers and objects hold, which can be compared and written back."""

import array
import types
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from perfsuite.timing import arrays
from perfsuite.timing.state.reach import SCALARS, attributes, has_attributes

Contents = dict[Any, Any]  # by index, key or attribute
SEQUENCES = (list, deque, bytearray, array.array)
CONTAINERS = (*SEQUENCES, set, dict, types.CellType)
MISSING = object()


def read(holder: Any) -> Contents | None:
    """Return what an object holds, or None if that cannot change or cannot be written back."""
    if isinstance(holder, SEQUENCES):
        return dict(enumerate(holder))
    if isinstance(holder, set):
        return dict.fromkeys(holder)
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, types.CellType):
        with suppress(ValueError):  # it is not bound yet
            return {0: holder.cell_contents}
        return None
    if isinstance(holder, np.ndarray) and holder.flags.writeable:
        # Strings, records and reversed views, which no tensor can view.
        return (
            None if arrays.writable(holder) is not None else {0: holder.tobytes(), 1: _Is(holder)}
        )
    if arrays.is_array(holder) or isinstance(holder, tuple | types.FunctionType):
        return None
    return attributes(holder) if has_attributes(holder) else None


class _Is:
    """An array's values, which compare equal since its bytes are compared beside them."""

    def __init__(self, values: Any) -> None:
        self.values = values.copy()


def write(holder: Any, contents: Contents) -> None:
    if isinstance(holder, array.array):
        holder[:] = array.array(holder.typecode, contents.values())
    elif isinstance(holder, list | deque | bytearray):
        holder.clear()
        holder.extend(contents.values())
    elif isinstance(holder, set):
        holder.clear()
        holder.update(contents)
    elif isinstance(holder, dict):
        for key in holder.keys() - contents.keys():
            del holder[key]
        for key, value in contents.items():
            holder[key] = value
    elif isinstance(holder, types.CellType):
        holder.cell_contents = contents[0]
    elif isinstance(holder, np.ndarray):
        np.copyto(holder, contents[1].values)
    else:
        for name in attributes(holder).keys() - contents.keys():
            object.__delattr__(holder, name)
        for name, value in contents.items():
            object.__setattr__(holder, name, value)


def changed(before: Contents, after: Contents) -> list[Any]:
    """List the keys that were added, removed or given another value."""
    return [
        key
        for key in before | after
        if not _same(before.get(key, MISSING), after.get(key, MISSING))
    ]


def _same(one: object, other: object) -> bool:
    if one is other or isinstance(one, _Is):
        return True
    return type(one) is type(other) and isinstance(one, SCALARS) and bool(one == other)


def arrays_in(values: Iterable[object]) -> list[Any]:
    """List the arrays among some values, and inside their lists, tuples and dicts."""
    found, seen, pending = [], set(), list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, SCALARS) or id(value) in seen:
            continue
        seen.add(id(value))
        if arrays.is_array(value):
            found.append(value)
        elif isinstance(value, dict | list | tuple | deque):
            pending += dict.values(value) if isinstance(value, dict) else value
    return found
