"""Compares a call's output with the right one."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch

from perfsuite.timing.check import outputs
from perfsuite.timing.check.closeness import MIN_ROW, WrongValue, difference, index_of

# A few times the error of rounding the output, and of rounding inside a typical kernel.
DEFAULT_RTOL = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 2e-3,
    torch.bfloat16: 1e-2,
    torch.float8_e4m3fn: 6e-2,
    torch.float8_e4m3fnuz: 6e-2,
    torch.float8_e5m2: 1.2e-1,
    torch.float8_e5m2fnuz: 1.2e-1,
}
TF32_RTOL = 2e-3
_SLACK_FOR_FEW = 0.25  # so little of it that the slack helps only where terms cancel


class Tolerance(NamedTuple):
    rtol: float | None = None  # the user's, which replaces the default
    least: float = 0  # what the declared arithmetic needs
    most_for_output: float = math.inf  # what the output's own dtype may raise the default to
    of_inputs: float = 0  # for Python's floats, which do not show the dtype that they came from
    slack: Mapping[str, torch.Tensor] = {}  # further allowances for single values, by path

    def for_dtypes(self, got: torch.dtype, wanted: torch.dtype) -> float:
        if self.rtol is not None:
            return self.rtol
        of_output = min(DEFAULT_RTOL.get(got, 0), self.most_for_output)
        return max(self.least, DEFAULT_RTOL.get(wanted, 0), of_output)


class Mismatch(NamedTuple):
    text: str
    local: bool = False  # single values are wrong, which their slack may excuse
    coarse: bool = False  # the output's own dtype would have allowed it


def mismatch(
    actual: Any, expected: Any, rtol: float | None = None, *, least_rtol: float = 0
) -> str | None:
    """Say what is wrong with `actual`, if anything. `least_rtol` raises the floats' defaults."""
    found = compare(outputs.unpack(actual), outputs.unpack(expected), Tolerance(rtol, least_rtol))
    return found.text if found else None


def compare(got: Any, wanted: Any, tolerance: Tolerance, at: str = "") -> Mismatch | None:
    """Find the first thing wrong with an unpacked output."""
    where = f"output{at}"
    if isinstance(wanted, torch.Tensor | np.number | float | complex) or (
        isinstance(wanted, int | np.bool_) and isinstance(got, torch.Tensor | float)
    ):
        return _compare_tensors(got, wanted, tolerance, at)
    if isinstance(wanted, dict):
        if not isinstance(got, dict) or set(got) != set(wanted):
            kind = f"a {wanted.kind}" if isinstance(wanted, outputs.Fields) else "a mapping"
            return Mismatch(f"{where} is not {kind} with the keys {list(wanted)}")
        keys: Any = wanted
    elif isinstance(wanted, list):
        if not isinstance(got, list) or len(got) != len(wanted):
            return Mismatch(f"{where} is not a sequence of {len(wanted)}")
        keys = range(len(wanted))
    elif isinstance(got, torch.Tensor) or got != wanted:
        if type(got) is type(wanted) and outputs.compares_by_identity(got):
            kind = type(got).__name__
            return Mismatch(f"{where}, a {kind}, has no values to compare; make expect a callable")
        return Mismatch(f"{where} is {_brief(got)}, not {_brief(wanted)}")
    else:
        return None
    for key in keys:
        if type(got[key]) in (int, float, str) and (got[key] == wanted[key]) is True:
            continue
        if found := compare(got[key], wanted[key], tolerance, outputs.path(at, wanted, key)):
            return found
    return None


def _brief(value: object) -> str:
    text = repr(value)
    kind = value.kind if isinstance(value, outputs.Fields) else type(value).__name__
    return text if len(text) <= 40 and "\n" not in text else f"of type {kind}"


def _as_tensor(value: Any) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))


def _compare_tensors(actual: Any, expected: Any, tolerance: Tolerance, at: str) -> Mismatch | None:
    where = f"output{at}"
    if not isinstance(actual, torch.Tensor | np.number | np.bool_ | Number):
        return Mismatch(f"{where} is {_brief(actual)}, not a tensor or a number")
    got, wanted = _as_tensor(actual), _as_tensor(expected)
    if got.shape != wanted.shape:
        return Mismatch(f"{where} has shape {list(got.shape)}, not {list(wanted.shape)}")
    if not got.numel():
        return None
    if got.is_complex() or wanted.is_complex():
        got, wanted = (torch.view_as_real((side + 0j).resolve_conj()) for side in (got, wanted))
    if torch.float4_e2m1fn_x2 in (got.dtype, wanted.dtype):  # torch cannot convert these
        got, wanted = got.view(torch.uint8), wanted.view(torch.uint8)
    floats = got.is_floating_point() or wanted.is_floating_point()
    if not floats and not tolerance.rtol:
        return _compare_integers(got, wanted.to(got.device), where)
    if type(actual) is type(expected) is float:
        tolerance = tolerance._replace(least=max(tolerance.least, tolerance.of_inputs))
    rtol = tolerance.for_dtypes(got.dtype, wanted.dtype)
    found = difference(got, wanted, rtol, tolerance.slack.get(at))
    # An integer may pack several codes, so the size of its error means little.
    if found.error <= rtol and not (found.wrong and floats):
        return None
    # A sum that cancels has no neighbours whose size would allow for that.
    few = floats and got.numel() < MIN_ROW and tolerance.rtol is None
    if few and _within(got, wanted, rtol, tolerance.slack.get(at)):
        return None
    places = _places(found.wrong, got.numel(), found.first, found.worst)
    if math.isnan(found.error):
        return Mismatch(f"{where} or its reference holds NaN, or different infinities, {places}")
    if found.error <= rtol:
        return Mismatch(f"{where} is wrong {places}", local=bool(rtol))
    text = f"{where} is wrong: its relative error is {found.error:.2g}, over the rtol of {rtol:g}"
    if tolerance.rtol is None and found.error <= DEFAULT_RTOL.get(got.dtype, 0):
        dtype = str(got.dtype).removeprefix("torch.")
        advice = f"it is {dtype}, coarser than its inputs and reference; pass rtol= to allow that"
        return Mismatch(f"{text}; {advice}", coarse=True)
    return Mismatch(f"{text}; it is off {places}" if found.wrong and got.ndim else text, few)


def _within(
    got: torch.Tensor, wanted: torch.Tensor, rtol: float, slack: torch.Tensor | None
) -> bool:
    if slack is None:
        return False
    got, wanted, slack = (one.cpu().double() for one in (got, wanted, slack))
    allowed = (rtol * wanted.abs()).maximum(_SLACK_FOR_FEW * slack)
    return bool(((got - wanted).abs() <= allowed).all())


def _compare_integers(got: torch.Tensor, wanted: torch.Tensor, where: str) -> Mismatch | None:
    wrong = (got != wanted).flatten()
    if not (count := int(wrong.sum())):
        return None
    flat = got.reshape(-1), wanted.reshape(-1)
    sizes = (flat[0].double() - flat[1].double()).abs().where(wrong, -1)
    first, worst = (
        WrongValue(index_of(index, got.shape), flat[0][index].item(), flat[1][index].item())
        for index in (int(wrong.byte().argmax()), int(sizes.argmax()))
    )
    return Mismatch(f"{where} differs {_places(count, got.numel(), first, worst)}")


def _places(count: int, total: int, first: WrongValue | None, worst: WrongValue | None) -> str:
    def shown(value: WrongValue) -> str:
        got, wanted = (f"{one:.6g}" if isinstance(one, float) else one for one in value[1:])
        return f"{value.at} is {got}, not {wanted}"

    text = f"in {count} of {total} values"
    if first is None or worst is None:
        return text
    if first.at == worst.at:
        return f"{text}: the first and worst, {shown(first)}"
    return f"{text}: the first, {shown(first)}; the worst, {shown(worst)}"
