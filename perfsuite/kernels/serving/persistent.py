"""One token through a chain of small layers: a launch for each, or one kernel that stays.

Each layer is a square matrix and then x / (1 + |x|). It needs the whole of the last one's output,
so the layers cannot be batched. `weights` is [layers, width, width].
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work

_WARPS = 8
_WIDEST = 2048  # the programs hold a whole layer in their registers


@triton.jit
def _apply(weights, x):  # type: ignore[no-untyped-def]
    total = tl.sum(weights.to(tl.float32) * x, 1)
    return total / (1 + tl.abs(total))


@triton.jit
def _one_layer(  # type: ignore[no-untyped-def]
    x_ptr, weights_ptr, out_ptr, ROWS: tl.constexpr, WIDTH: tl.constexpr
):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    weights = tl.load(weights_ptr + rows[:, None] * WIDTH + columns)
    tl.store(out_ptr + rows, _apply(weights, tl.load(x_ptr + columns)))


@triton.jit
def _all_layers(  # type: ignore[no-untyped-def]
    x_ptr, weights_ptr, out_ptr, arrivals_ptr, layers, ROWS: tl.constexpr, WIDTH: tl.constexpr
):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    places = rows[:, None] * WIDTH + columns
    weights = tl.load(weights_ptr + places)
    for layer in range(1, layers + 1):
        # Past L1, which does not see what other SMs write.
        x = tl.load(x_ptr + columns, cache_modifier=".cg")
        tl.store(out_ptr + rows, _apply(weights, x))
        x_ptr = out_ptr
        out_ptr += WIDTH
        weights_ptr += WIDTH * WIDTH
        if layer < layers:
            tl.debug_barrier()  # one thread announces the stores of all
            tl.atomic_add(arrivals_ptr, 1, sem="release")
            # The next weights arrive while this program waits for the others.
            weights = tl.load(weights_ptr + places)
            while tl.atomic_add(arrivals_ptr, 0, sem="acquire") < layer * (WIDTH // ROWS):
                pass


def chain(x: Tensor, weights: Tensor, *, persistent: bool) -> Tensor:
    """Return the output of every layer, in float32 like `x`."""
    layers, width = len(weights), len(x)
    sized = 16 <= width <= _WIDEST and width == triton.next_power_of_2(width)
    if not (sized and x.shape == (width,) and weights.shape[1:] == (width, width) and layers):
        raise ValueError(f"The layers must be square, with a power of two from 16 to {_WIDEST}.")
    x, weights = x.float().contiguous(), weights.contiguous()
    outputs = x.new_empty(layers, width)
    if persistent:
        # Programs that wait for each other must all be running, so there is one an SM at most.
        programs = min(2 ** (max(current_device().sm_count, 1).bit_length() - 1), width)
        _all_layers[(programs,)](
            x, weights, outputs, x.new_zeros((), dtype=torch.int32), layers, width // programs,
            width, num_warps=_WARPS, num_stages=1, launch_cooperative_grid=True,
        )  # fmt: skip
        return outputs
    for layer, out in zip(weights, outputs, strict=True):
        _one_layer[(width,)](x, layer, out, 1, width)  # a row a program is its fastest
        x = out
    return outputs


def chain_ref(x: Tensor, weights: Tensor) -> Tensor:
    outputs = [x.double()]
    for layer in weights:
        outputs.append(torch.nn.functional.softsign(layer.double() @ outputs[-1]))
    return torch.stack(outputs[1:]).float()


def chain_work(x: Tensor, weights: Tensor) -> Work:
    return Work(
        flops=2 * weights.numel(),
        bytes=weights.nbytes + (1 + len(weights)) * len(x) * 4,  # the token, and each output
        dtype=torch.float32,
    )
