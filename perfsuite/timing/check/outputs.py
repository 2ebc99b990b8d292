"""Turns whatever a call returns into lists, dicts, tensors and scalars."""

import inspect
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch

from perfsuite.timing import arrays, memory, torch_internals
from perfsuite.timing.state.reach import SCALARS, attributes


class Fields(dict[str, Any]):
    """The attributes of an object that holds arrays."""

    def __init__(self, kind: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.kind = kind


def unpack(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """Tensors in the result view the memory of the arrays that they stand for, where they can."""
    if isinstance(value, SCALARS) or id(value) in parents:
        return None if id(value) in parents else value
    parents = (*parents, id(value))
    if isinstance(value, torch.Tensor):
        return _unpack_tensor(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        return unpack(value.tolist(), parents)
    if arrays.is_array(value):
        view = arrays.writable(value)
        if view is None and isinstance(value, np.ndarray):
            return torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
        # An immutable array is copied, so that nothing here ever writes to it.
        return torch.from_dlpack(value).clone() if view is None else view  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        return {key: unpack(item, parents) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, SCALARS) else unpack(item, parents) for item in value]
    fields = {name: unpack(one, parents) for name, one in attributes(value).items()}
    if callable(value) or not any(True for _ in tensors(fields)):
        return value
    comparable = {name: one for name, one in fields.items() if _has_a_value(one)}
    return Fields(type(value).__name__, comparable)


def _has_a_value(value: object) -> bool:
    """A lock or a hook is another object each time, and is no part of the answer."""
    return isinstance(value, SCALARS) or not (compares_by_identity(value) or callable(value))


def compares_by_identity(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__ and not isinstance(value, SCALARS)


def _unpack_tensor(tensor: torch.Tensor) -> Any:
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        tensor = torch_internals.without_overrides(tensor)
    if tensor.is_nested:
        return [_unpack_tensor(part) for part in tensor.unbind()]
    if tensor.is_quantized:
        return tensor.dequantize()
    if type(tensor) is not torch.Tensor:  # a wrapper gives its values only through an operator
        with torch.no_grad():
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    return tensor.to_dense()


def tensors(unpacked: Any, at: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each tensor of an unpacked output, with its path."""
    if isinstance(unpacked, torch.Tensor):
        yield at, unpacked
    elif isinstance(unpacked, dict | list):
        for key, item in unpacked.items() if isinstance(unpacked, dict) else enumerate(unpacked):
            if not isinstance(item, SCALARS):
                yield from tensors(item, path(at, unpacked, key))


def path(at: str, parent: object, key: object) -> str:
    return f"{at}.{key}" if isinstance(parent, Fields) else f"{at}[{key!r}]"


def copied(unpacked: Any) -> Any:
    if isinstance(unpacked, torch.Tensor):
        return memory.backup(unpacked)
    if isinstance(unpacked, list):
        return [item if isinstance(item, SCALARS) else copied(item) for item in unpacked]
    if isinstance(unpacked, dict):
        items = {key: copied(item) for key, item in unpacked.items()}
        return Fields(unpacked.kind, items) if isinstance(unpacked, Fields) else items
    return unpacked.copy() if isinstance(unpacked, bytearray) else unpacked


def identical(one: Any, other: Any) -> bool:
    """Tell whether two unpacked outputs are the same to the bit."""
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        if (one.dtype, one.shape) != (other.dtype, other.shape):
            return False
        return one.is_meta or torch.equal(arrays.bits(one), arrays.bits(other).to(one.device))
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(identical(one[key], other[key]) for key in one)
    if isinstance(one, list):
        return len(one) == len(other) and all(map(identical, one, other))
    return one is other or (one == other) is True or (one == other) is np.True_


def parts(result: object) -> Iterator[object]:
    """Yield what a result holds in containers at any depth, apart from scalars, running no code."""
    seen, pending = set(), [result]
    while pending:
        one = pending.pop()
        if isinstance(one, SCALARS) or id(one) in seen:
            continue
        seen.add(id(one))
        if isinstance(one, dict):
            pending += dict.values(one)
        elif isinstance(one, list | tuple):
            pending += (list if isinstance(one, list) else tuple).__iter__(one)  # type: ignore[arg-type]
        if type(one) not in (dict, list, tuple):
            yield one


def unfinished(result: object) -> str | None:
    """Name the kind of a result whose work has yet to run, and discard it."""
    for one in parts(result):
        if inspect.iscoroutine(one):
            one.close()  # or Python warns that it was never awaited
            return "a coroutine"
        if inspect.isgenerator(one) or inspect.isasyncgen(one):
            return "a generator"
        if type(one).__module__ == "contextlib":
            return "a context manager"
        lazy = (
            isinstance(one, map | filter | zip | enumerate) or type(one).__module__ == "itertools"
        )
        if lazy or inspect.isawaitable(one):
            return f"a lazy {type(one).__name__}"
        if isinstance(one, Future | torch.Future):
            return "a future"
    return None
