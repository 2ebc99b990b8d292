"""Sees NumPy, CuPy and JAX arrays as tensors, and edits values unseen by autograd."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from perfsuite.timing import host_caches, memory, torch_internals

Edit = Callable[[torch.Tensor], object]
_CHUNK = 2**26
# torch can neither convert the first nor do arithmetic on the second.
_OPAQUE_FLOATS = (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def count(array: Any) -> int:
    if isinstance(array, torch.Tensor):
        return 0 if torch.nn.parameter.is_lazy(array) else array.numel()
    return math.prod(array.shape)


def writable(value: Any) -> torch.Tensor | None:
    """View an array's own memory as a plain tensor, if it has any that may be written."""
    if isinstance(value, torch.Tensor):
        view = torch_internals.without_overrides(value) if memory.has_plain_storage(value) else None
        return None if view is None or memory.is_read_only(view) else view
    if isinstance(value, np.ndarray):
        numeric = value.dtype.kind in "biufc" and value.dtype.isnative and value.dtype.char != "g"
        even = all(step >= 0 and step % value.itemsize == 0 for step in value.strides if numeric)
        usable = numeric and even and value.size and value.flags.writeable
        return torch.from_numpy(value) if usable else None
    # An array that has no item assignment of its own to offer, as JAX's, is immutable.
    if is_array(value) and hasattr(value, "fill") and value.size and min(value.strides or [0]) >= 0:
        return torch.from_dlpack(value)  # type: ignore[attr-defined]
    return None


def graph_of(value: object) -> object:
    """Return a tensor's `grad_fn`, if it has one that can be read."""
    try:
        return getattr(value, "grad_fn", None)
    except RuntimeError:  # a view whose base has since been written, as FSDP's parameters are
        return None


def has_own_gradient(tensor: torch.Tensor) -> bool:
    try:
        return tensor.retains_grad or tensor.is_leaf
    except RuntimeError:  # likewise
        return False


def is_float(tensor: torch.Tensor) -> bool:
    inexact = tensor.is_floating_point() or tensor.is_complex()
    return inexact and tensor.dtype not in _OPAQUE_FLOATS


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    """View a tensor's whole storage as a flat run of its own dtype."""
    raw = memory.raw_bytes(tensor)
    return raw[: len(raw) - len(raw) % tensor.itemsize].view(tensor.dtype)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """View the values as integers of the same size."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    kind = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize]
    return tensor.resolve_neg().view(kind)


def alias(tensor: torch.Tensor) -> torch.Tensor:
    """View the same values, without the version counter that a write would raise."""
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    sizes = [size if step else 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), sizes, tensor.stride())


def scale(values: torch.Tensor, factor: float | Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Multiply a flat run of floats in place, by a number or by one that each value draws."""
    for part in values.split(_CHUNK):
        wide = part if part.itemsize > 1 else part.float()
        part.copy_(wide * (factor(wide) if callable(factor) else factor))


def spoil(tensor: torch.Tensor) -> None:
    """Overwrite with values that are wrong, but finite, in case they become another's padding."""
    if is_float(tensor):
        alias(tensor).fill_(-112)
    elif tensor.dtype == torch.bool:
        alias(tensor).logical_not_()
    else:
        bits(alias(tensor)).bitwise_xor_(1)


@contextmanager
def edited(tensors: Iterable[torch.Tensor], edit: Edit) -> Iterator[None]:
    """Apply an edit to the storage of each tensor, once, and undo it afterwards."""
    saved = []
    try:
        memory.wait_for_gpu()
        for views in memory.by_storage(tensors):
            raw = memory.raw_bytes(views[0])
            saved.append((raw, memory.backup(raw)))
            edit(values_of(views[0]))
        memory.wait_for_gpu()
        yield
    finally:
        memory.wait_for_gpu()
        for raw, content in reversed(saved):  # NumPy's views overlap without sharing a storage
            host_caches.overwrite(raw, content)
        memory.wait_for_gpu()
