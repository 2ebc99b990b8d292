"""A step of many tiny layers, which costs what the host takes to launch them.

Each layer adds to a token the SiLU of its RMSNorm. `weights` holds a row for each layer.
"""

from collections.abc import Callable
from typing import TypeVar

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.hardware.work import Work

_Out = TypeVar("_Out", Tensor, list[Tensor])
_EPSILON = 1e-6


@triton.jit
def _layer(  # type: ignore[no-untyped-def]
    x_ptr, weights_ptr, out_ptr, width, epsilon, BLOCK: tl.constexpr
):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    x = tl.load(x_ptr + places, mask=inside, other=0.0).to(tl.float32)
    weights = tl.load(weights_ptr + columns, mask=inside, other=0.0).to(tl.float32)
    normed = x * tl.rsqrt(tl.sum(x * x) / width + epsilon) * weights
    tl.store(out_ptr + places, x + normed * tl.sigmoid(normed), mask=inside)


def fused_step(x: Tensor, weights: Tensor) -> Tensor:
    """One launch a layer."""
    if x.dim() != 2 or weights.shape[1:] != x.shape[1:]:
        raise ValueError(f"Layers of {list(weights.shape)} do not fit tokens of {list(x.shape)}.")
    (tokens, width), x = x.shape, x.contiguous()
    block = triton.next_power_of_2(width)
    for layer in weights.contiguous():
        out = torch.empty_like(x)
        _layer[(tokens,)](x, layer, out, width, _EPSILON, block, num_warps=8)
        x = out
    return x


def eager_step(x: Tensor, weights: Tensor) -> Tensor:
    """Eight launches a layer, as a model's source has them."""
    for layer in weights:
        normed = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + _EPSILON) * layer
        x = x + torch.nn.functional.silu(normed)
    return x


def step_work(x: Tensor, weights: Tensor) -> Work:
    return Work(bytes=2 * x.nbytes + weights.nbytes)


def graphed(step: Callable[..., _Out], *args: Tensor) -> Callable[..., _Out]:
    """Record `step(*args)` as a CUDA Graph, which serves those tensors and no others."""
    step(*args)  # nothing may be compiled or loaded while the graph is recorded
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step(*args)
    for tensor in out if isinstance(out, list) else [out]:
        tensor.fill_(torch.nan)  # so that only a replay can make it right
    addresses = [arg.data_ptr() for arg in args]

    def replay(*given: Tensor) -> _Out:
        if [arg.data_ptr() for arg in given] != addresses:
            raise ValueError("A graph reads the addresses that it recorded: pass move=False.")
        graph.replay()
        return out

    return replay


def graphed_anywhere(step: Callable[..., _Out]) -> Callable[..., _Out]:
    """Replay `step` as a CUDA Graph, which the first call at new addresses records afresh."""
    recorded: dict[tuple[int, ...], Callable[..., _Out]] = {}

    def replay(*given: Tensor) -> _Out:
        addresses = tuple(arg.data_ptr() for arg in given)
        if addresses not in recorded:
            recorded.clear()
            recorded[addresses] = graphed(step, *given)
        return recorded[addresses](*given)

    return replay
