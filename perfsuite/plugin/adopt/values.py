"""Writes a value into a case's name, leaving out what would differ from run to run."""

import argparse
import dataclasses
import enum
import os
import types
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from perfsuite.gpu import inputs
from perfsuite.timing import arrays

_MAX_STRING, _MAX_ITEMS, _MAX_DEPTH = 64, 16, 3
# A float with more was computed: from the shapes, which the name has, or from an earlier timing.
_TYPED_DIGITS = 4


def is_scalar(value: object) -> bool:
    return value is None or isinstance(value, Number | str | enum.Enum | torch.dtype | torch.device)


def is_word(value: object) -> bool:
    """Tell whether a value reads well without its variable's name, as "triton" does."""
    if isinstance(value, str):
        return value[:1].isalpha()
    return isinstance(value, enum.Enum | torch.dtype) or callable(value)


def fields_of(value: Any) -> dict[str, object] | None:
    """Return the fields of a dictionary or record, by name."""
    if isinstance(value, Mapping):
        return {text_of(key): one for key, one in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if type(value).__name__ == "Series":  # a row of a pandas table
        return fields_of(value.to_dict())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        # A list among a script's options is its sweep, and a longer one changes no call.
        return {name: one for name, one in vars(value).items() if not isinstance(one, list)}
    return None


def name_of(function: Any) -> str:
    if isinstance(function, torch.nn.Module):
        weight = next((one for one in function.parameters() if not is_lazy(one)), None)
        sizes = "" if weight is None else f"[{','.join(map(str, weight.shape))}]"
        return type(function).__name__ + sizes
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def text_of(value: Any, of_callable: Callable[[Any], str] = name_of, depth: int = 0) -> str:
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.").partition(":")[0]
    if isinstance(value, enum.Enum):
        return str(value.name or value.value)
    if isinstance(value, float) and float(f"{value:.{_TYPED_DIGITS}g}") != value:
        return "float"
    if isinstance(value, torch.Tensor) and is_lazy(value):
        return "lazy"
    if isinstance(value, str):
        if os.path.isabs(value):
            return "path"
        return " ".join(value.split()) if 0 < len(value) <= _MAX_STRING else f"str[{len(value)}]"
    if arrays.is_array(value) and not isinstance(value, torch.Tensor):
        return f"{value.dtype}[{','.join(map(str, value.shape))}]"
    fields = fields_of(value)
    if fields is None and callable(value):
        return of_callable(value)
    if fields is None and not isinstance(value, list | tuple):
        return inputs.describe((value,), {}, placed=False)
    items = value if fields is None else fields.values()
    if depth >= _MAX_DEPTH or (len(items) > _MAX_ITEMS and isinstance(value, list | tuple | dict)):
        return f"{type(value).__name__}[{len(items)}]"
    texts = [text_of(one, of_callable, depth + 1) for one in items]
    if fields is None:
        return f"[{','.join(texts)}]"
    return f"{{{', '.join(sorted(map('{}={}'.format, fields, texts)))}}}"
