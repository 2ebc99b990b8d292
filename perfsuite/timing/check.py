"""Compares a call's output with the right one."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch

# A few times the error of rounding the output, and of rounding inside a typical kernel.
DEFAULT_RTOL = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 2e-3,
    torch.bfloat16: 1e-2,
    torch.float8_e4m3fn: 6e-2,
    torch.float8_e5m2: 1.2e-1,
}
TF32_RTOL = 2e-3
_CHUNK = 2**24


def mismatch(
    actual: Any, expected: Any, rtol: float | None = None, *, least_rtol: float = 0, at: str = ""
) -> str | None:
    """Say what is wrong with `actual`, if anything. `least_rtol` raises the floats' defaults."""
    where = f"output{at}"
    if isinstance(expected, torch.Tensor | np.ndarray | np.generic | float | complex):
        return _tensor_mismatch(actual, expected, rtol, least_rtol, where)
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(actual) != set(expected):
            return f"{where} is not a mapping with the keys {list(expected)}"
        keys = list(expected)
    elif isinstance(expected, list | tuple):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return f"{where} is not a sequence of {len(expected)}"
        keys = list(range(len(expected)))
    elif isinstance(expected, int) and isinstance(actual, torch.Tensor | np.ndarray | float):
        return _tensor_mismatch(actual, expected, rtol, least_rtol, where)
    elif isinstance(actual, torch.Tensor | np.ndarray) or actual != expected:
        return f"{where} is {_brief(actual)}, not {_brief(expected)}"
    else:
        return None
    problems = (
        mismatch(actual[key], expected[key], rtol, least_rtol=least_rtol, at=f"{at}[{key!r}]")
        for key in keys
    )
    return next(filter(None, problems), None)


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 and "\n" not in text else f"of type {type(value).__name__}"


def _as_tensor(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.from_numpy(np.array(value, order="C"))
    return value.detach().to_dense()


def _tensor_mismatch(
    actual: Any, expected: Any, rtol: float | None, least_rtol: float, where: str
) -> str | None:
    if not isinstance(actual, torch.Tensor | np.ndarray | np.generic | Number):
        return f"{where} is {_brief(actual)}, not a tensor or a number"
    got, wanted = _as_tensor(actual), _as_tensor(expected)
    if got.shape != wanted.shape:
        return f"{where} has shape {list(got.shape)}, not {list(wanted.shape)}"
    if got.is_complex() or wanted.is_complex():
        got, wanted = (torch.view_as_real((side + 0j).resolve_conj()) for side in (got, wanted))
    if torch.float4_e2m1fn_x2 in (got.dtype, wanted.dtype):  # torch cannot convert these
        got, wanted = got.view(torch.uint8), wanted.view(torch.uint8)
    if rtol is None:
        if not (got.is_floating_point() or wanted.is_floating_point()):
            wrong = int((got != wanted.to(got.device)).sum())
            return f"{where} differs in {wrong} of {got.numel()} values" if wrong else None
        rtol = max(least_rtol, *(DEFAULT_RTOL.get(side.dtype, 0) for side in (got, wanted)))
    error = relative_error(got, wanted)
    if math.isnan(error):
        return f"{where} or its reference holds NaN, or they hold different infinities"
    if error > rtol:
        return f"{where} is wrong: its relative error is {error:.2g}, over the rtol of {rtol:g}"
    return None


def relative_error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """Return the error's norm over the reference's, in float64, a chunk at a time."""
    got, wanted = got.reshape(-1), wanted.reshape(-1)
    error = size = 0.0
    for start in range(0, got.numel(), _CHUNK):
        mine = got[start : start + _CHUNK].double()
        theirs = wanted[start : start + _CHUNK].to(mine.device).double()
        # Masks are written as infinities. Where both sides agree on one, it is no error.
        difference = torch.where(mine == theirs, 0, mine - theirs)
        if not difference.isfinite().all():
            return math.nan
        error = math.hypot(error, float(torch.linalg.vector_norm(difference)))
        size = math.hypot(size, float(torch.linalg.vector_norm(theirs.nan_to_num(0, 0, 0))))
    if error == 0:
        return 0
    return error / size if size else math.inf
