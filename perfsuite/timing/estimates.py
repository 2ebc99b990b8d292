"""Estimates a call's work where the test states none, and describes its inputs' values."""

import warnings
from collections import Counter
from collections.abc import Iterable

import torch

from perfsuite.hardware.work import Work
from perfsuite.model.steps import InputValues
from perfsuite.timing import arrays, memory, torch_internals
from perfsuite.timing.call import Call
from perfsuite.timing.check import outputs

_MAX_INPUTS, _MAX_SIZE_RATIO = 4, 1000
_SAMPLED = 4096


def work_of(call: Call, *, autocasts: bool) -> Work | None:
    """Count the FLOPs of the operators that torch knows, and each input and output once."""
    from perfsuite.timing.flops import FlopCounter  # slow to import

    call.prepare()
    try:
        # The counter sees operators, so compiled code runs as it was written for this one call.
        with (
            warnings.catch_warnings(action="ignore"),
            torch_internals.running_eagerly(),
            FlopCounter() as counter,
        ):
            result = call()
    except Exception:  # some code cannot run under a dispatch mode
        return None
    finally:
        memory.wait_for_gpu()
    inputs = _on_gpu(map(arrays.writable, call.state.held))
    returned = _on_gpu(tensor for _, tensor in outputs.tensors(outputs.unpack(result)))
    moved = sum(max(one.nbytes for one in views) for views in memory.by_storage(inputs + returned))
    flops = counter.flops
    if not flops:
        return Work(bytes=moved) if moved else None
    return Work(flops, moved, torch.bfloat16 if autocasts else _arithmetic(inputs))


def _on_gpu(tensors: Iterable[torch.Tensor | None]) -> list[torch.Tensor]:
    plain = (one for one in tensors if one is not None and memory.has_plain_storage(one))
    return [arrays.alias(one) for one in plain if one.is_cuda]


def _arithmetic(inputs: list[torch.Tensor]) -> object:
    """Take the dtype of most of the data, on the fastest unit that it may use."""
    sizes: Counter[torch.dtype] = Counter()
    for one in inputs:
        sizes[one.dtype] += one.numel()
    dtype = max(sizes, key=sizes.__getitem__, default=torch.float32)
    return "tf32" if dtype == torch.float32 else dtype


def input_values(call: Call) -> dict[str, InputValues]:
    """Describe the largest float inputs, by a sample. What the call overwrites may be garbage."""
    call.prepare_ahead()
    views = {name: arrays.writable(array) for name, array in call.state.read_only.items()}
    inputs = {name: one for name, one in views.items() if one is not None and arrays.is_float(one)}
    # Beside a far larger tensor, even one that is overwritten, a small one sways no time.
    sizes = (one.numel() for one in map(arrays.writable, call.state.held) if one is not None)
    least = max(max(sizes, default=0) // _MAX_SIZE_RATIO, 2)
    largest = sorted(inputs, key=lambda name: -inputs[name].numel())[:_MAX_INPUTS]
    return {name: _described(inputs[name]) for name in largest if inputs[name].numel() >= least}


def _described(tensor: torch.Tensor) -> InputValues:
    count = tensor.numel()
    # A prime step, so that the sample does not fall in a few columns.
    places = torch.arange(min(count, _SAMPLED), device=tensor.device)
    places = places * 2_654_435_761 % count if count > _SAMPLED else places
    values = arrays.bits(tensor.real if tensor.is_complex() else tensor).take(places).cpu()
    values = values.view(tensor.real.dtype if tensor.is_complex() else tensor.dtype).double()
    zeros, finite = (float(one.double().mean()) for one in (values == 0, values.isfinite()))
    constant = bool((values == values[0]).all())
    return InputValues(round(zeros, 1) or 0, round(1 - finite, 1) or 0, constant)
