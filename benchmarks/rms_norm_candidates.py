"""RMSNorm at several occupancies, for `tuning.py` to time.

The suite's kernel holds a row and its weights in registers together, which leaves a quarter of an
SM's warps unused. More warps a row, or loading the weights after the sum, takes fewer registers a
thread.
"""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.kernels.elementwise import _rms_norm as _weights_first


@triton.jit
def _weights_last(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x, 0) / width + eps)
    tl.store(out_ptr + offsets, x * tl.load(weight_ptr + columns, mask=inside), mask=inside)


def _launch(kernel: triton.JITFunction, warps: int, x: Tensor, weight: Tensor) -> Tensor:
    rows, width = x.shape
    out = torch.empty_like(x)
    kernel[(rows,)](x, weight, out, width, 1e-6, triton.next_power_of_2(width), num_warps=warps)
    return out


CANDIDATES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    f"weights-{order}-{warps}": partial(_launch, kernel, warps)
    for order, kernel in (("first", _weights_first), ("last", _weights_last))
    for warps in (8, 16, 32)
}
