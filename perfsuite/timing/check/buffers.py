"""Output buffers that hold the answer before the call starts, and so prove nothing as they are.

The buffer is filled with other values, and the call is made again.
"""

from enum import Enum, auto
from typing import Any

import torch

from perfsuite.timing import arrays, memory
from perfsuite.timing.check import outputs
from perfsuite.timing.check.trial import Trial, alike


class Use(Enum):
    WRITTEN = auto()  # all of it, whatever it held
    READ = auto()  # the call works in place, or leaves only a constant such as padding
    PARTLY_WRITTEN = auto()
    UNTOUCHED = auto()


def use_of(trial: Trial, at: str, before: torch.Tensor, after: torch.Tensor) -> tuple[Use, int]:
    """Find how the call uses the buffer at a path, given copies from before and after a call.

    Return that with the number of values that it never writes.
    """
    right, kept = arrays.bits(after), None
    for fill in _fills(after):
        found = _with_buffer_filled(trial, at, fill, after)
        if found is None:
            return Use.READ, 0
        if alike(found, after):
            if fill:  # zeros may be the answer's own
                return Use.WRITTEN, 0
            continue
        stays = arrays.bits(found) == arrays.bits(torch.full_like(after, fill))
        if not alike(_where(stays, after, found), after):
            return Use.READ, 0
        kept = stays if kept is None else kept & stays
    if kept is None or not kept.any() or (arrays.bits(before) != right)[kept].any():
        return Use.READ, 0  # it acts on some values only, as a clamp does
    if kept.all():
        return Use.UNTOUCHED, after.numel()
    missed = right[kept]
    constant = len(missed) > 1 and bool((missed == missed[0]).all())
    return (Use.READ, 0) if constant else (Use.PARTLY_WRITTEN, len(missed))


def _fills(answer: torch.Tensor) -> list[Any]:
    """Choose values under and over all of the answer's, on which an in-place operator would act."""
    if not arrays.is_float(answer) or answer.is_complex():
        return [1, 0]  # which are still valid as indices
    largest = float(answer.float().abs().nan_to_num(0, 0).max())
    beyond = min(2 * largest + 1, torch.finfo(answer.dtype).max)
    return [-beyond, beyond, 0]


def _where(condition: torch.Tensor, one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    merged = torch.where(condition, arrays.bits(one), arrays.bits(other))
    if one.is_complex():
        return torch.view_as_complex(merged.view(one.real.dtype).contiguous())
    return merged.view(one.dtype)


def _with_buffer_filled(
    trial: Trial, at: str, fill: Any, answer: torch.Tensor
) -> torch.Tensor | None:
    """The buffer is found anew each time, since a CUDA Graph's pool disowns earlier results."""
    call = trial.call
    call.prepare()
    buffer = dict(outputs.tensors(trial.output(call.finish())))[at]
    call.prepare()
    home, address = arrays.alias(buffer), buffer.data_ptr()
    held = memory.backup(home)
    home.fill_(fill)
    del buffer
    try:
        buffer = dict(outputs.tensors(trial.output(call.finish())))[at]
    except Exception:
        home.copy_(held)
        return None  # it has read the buffer, and found it invalid
    found = buffer.to(answer.device, copy=True)
    (arrays.alias(buffer) if buffer.data_ptr() == address else home).copy_(held)
    return found
