"""RMSNorm at several occupancies, for `tuning.py` to time.

The suite's kernel reads a row twice, the second time from the cache. Its rival holds the row in
registers.
"""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.kernels.elementwise import _rms_norm as _read_twice


@triton.jit
def _held(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask=inside).to(tl.float32)
    inverse_rms = tl.rsqrt(tl.sum(x * x, 0) / width + eps)
    tl.store(out_ptr + offsets, x * inverse_rms * weight, mask=inside)


def _launch(kernel: triton.JITFunction, warps: int, x: Tensor, weight: Tensor) -> Tensor:
    rows, width = x.shape
    out = torch.empty_like(x)
    kernel[(rows,)](x, weight, out, width, 1e-6, triton.next_power_of_2(width), num_warps=warps)
    return out


CANDIDATES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    f"{name}-{warps}": partial(_launch, kernel, warps)
    for name, kernel in (("read-twice", _read_twice), ("held", _held))
    for warps in (8, 16, 32)
}
