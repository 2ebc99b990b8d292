"""An in-place operation."""

import triton
import triton.language as tl

BLOCK = 1024
WARPS = 4


@triton.jit
def _add_scaled(x_ptr, update_ptr, scale, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    x = tl.load(x_ptr + offsets, mask=inside).to(tl.float32)
    update = tl.load(update_ptr + offsets, mask=inside).to(tl.float32)
    tl.store(x_ptr + offsets, x + scale * update, mask=inside)


def add_scaled_(x, update, scale):
    """x += scale * update."""
    grid = (triton.cdiv(x.numel(), BLOCK),)
    _add_scaled[grid](x, update, scale, x.numel(), BLOCK, num_warps=WARPS)
