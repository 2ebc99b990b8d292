"""Finds the tensors in a call's arguments, and describes the arguments for a baseline's key."""

import dataclasses
import enum
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

_MAX_DESCRIPTION = 240
_MAX_STRING = 32
_MAX_COLLECTION = 16
_MIN_POINTER = 2**40


def leaves(value: object, *, into_modules: bool = True) -> Iterator[object]:
    """Yield each object inside nested containers, dataclasses and modules, once."""
    seen: dict[int, object] = {}  # holding the objects keeps their ids from being reused
    pending = [value]
    while pending:
        current = pending.pop()
        if id(current) in seen:
            continue
        seen[id(current)] = current
        is_closed = not into_modules and isinstance(current, torch.nn.Module)
        children = None if is_closed else _children(current)
        if children is None:
            yield current
        else:
            pending += reversed(children.values())


def describe(args: tuple[object, ...], kwargs: Mapping[str, object], *, placed: bool = True) -> str:
    """Describe what decides how long a call takes, leaving out what varies from run to run.

    With `placed`, a tensor that is not on a GPU says where it is.
    """
    text = ", ".join(
        [_describe(arg, (), placed) for arg in args]
        + [f"{name}={_describe(kwargs[name], (), placed)}" for name in sorted(kwargs)]
    )
    if len(text) <= _MAX_DESCRIPTION:
        return text
    return f"{text[: _MAX_DESCRIPTION - 9]}…{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _children(value: Any) -> dict[object, object] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, torch.nn.Module):
        return dict(itertools.chain(value.named_parameters(), value.named_buffers()))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _describe(value: Any, parents: tuple[int, ...], placed: bool) -> str:
    if isinstance(value, torch.Tensor):
        place = f" on {value.device.type}" if placed and not value.is_cuda else ""
        return _describe_tensor(value) + place
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{_sizes(value.shape)}"
    children = _children(value)
    if children is None:
        return _describe_scalar(value)
    if id(value) in parents:
        return "…"
    if len(children) > _MAX_COLLECTION and not any(
        isinstance(leaf, torch.Tensor | np.ndarray) for leaf in leaves(value)
    ):
        return f"{type(value).__name__}[{len(children)}]"  # data, which may be random
    parts = {
        key: _describe(child, (*parents, id(value)), placed) for key, child in children.items()
    }
    if isinstance(value, list | tuple):
        return f"[{', '.join(parts.values())}]"
    fields = sorted(f"{_describe_scalar(key)}: {part}" for key, part in parts.items())
    return f"{{{', '.join(fields)}}}"


def _describe_tensor(tensor: torch.Tensor) -> str:
    text = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_nested:
        return f"{text} nested"
    text += _sizes(tensor.shape)
    if tensor.layout != torch.strided:
        text += f" {str(tensor.layout).removeprefix('torch.')}"
    elif not tensor.is_contiguous():
        text += f" strides {_sizes(tensor.stride())}"
    return text


def _describe_scalar(value: object) -> str:
    if value is None or isinstance(value, bool | torch.dtype):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, Integral):
        return str(value) if abs(int(value)) < _MIN_POINTER else "int"
    if isinstance(value, Real):
        return f"{float(value):.6g}"
    if isinstance(value, str) and len(value) <= _MAX_STRING and "/" not in value:
        return repr(value)
    if isinstance(value, bytes | bytearray | range | set | frozenset):
        return f"{type(value).__name__}[{len(value)}]"
    # Swapping one implementation for another is a change to judge, not another input.
    return "callable" if callable(value) else type(value).__name__


def _sizes(sizes: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, sizes))}]"
