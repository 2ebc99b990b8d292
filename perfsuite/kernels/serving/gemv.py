"""Linear layers as a server meets them: one token, a batch of tokens, and two layers at once.

Weights are [rows, depth], as `nn.Linear` keeps them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm import gemm
from perfsuite.kernels.gemm.gemm import Tiling

_ROWS, _DEPTH = 4, 2048  # the weights that a GEMV's program reads at each step
_FEW_TOKENS, _FEW_ROWS = 16, 8192


@triton.jit
def _gemv(  # type: ignore[no-untyped-def]
    x_ptr, weights_ptr, out_ptr, n, k, BN: tl.constexpr, BK: tl.constexpr
):
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    row_ptrs = weights_ptr + rows[:, None].to(tl.int64) * k
    terms = tl.zeros((BN, BK), tl.float32)
    for done in range(0, k, BK):
        depth = done + tl.arange(0, BK)[None, :]
        inside = (rows[:, None] < n) & (depth < k)
        weights = tl.load(row_ptrs + depth, mask=inside, other=0.0)
        x = tl.load(x_ptr + depth, mask=depth < k, other=0.0)
        terms += weights.to(tl.float32) * x.to(tl.float32)
    tl.store(out_ptr + rows, tl.sum(terms, 1), mask=rows < n)


def gemv(x: Tensor, weights: Tensor) -> Tensor:
    """Multiply one token, of [1, depth], on the CUDA cores: it is too little for a tensor core."""
    if weights.dim() != 2 or x.shape != (1, weights.shape[1]) or x.dtype != weights.dtype:
        raise ValueError(
            f"{x.dtype}{list(x.shape)} is not one token for {weights.dtype}{list(weights.shape)}."
        )
    n, k = weights.shape
    out = x.new_empty(1, n)
    _gemv[(triton.cdiv(n, _ROWS),)](
        x.contiguous(), weights.contiguous(), out, n, k, _ROWS, _DEPTH, num_stages=1
    )
    return out


def linear(x: Tensor, weights: Tensor) -> Tensor:
    """Return x @ weights.T for up to a few hundred tokens, with no TMA."""
    if len(x) == 1:
        return gemv(x, weights)
    if len(x) > _FEW_TOKENS:
        # mma.sync holds its operands in registers, and spills on four warps.
        tile = Tiling(64, 64, 128, warps=4 if current_device().has("wgmma") else 8, stages=4)
    elif len(weights) > _FEW_ROWS:
        tile = Tiling(_FEW_TOKENS, 64, 256, warps=4, stages=3)
    else:  # narrow tiles reach more SMs, and deep ones keep enough bytes in flight
        tile = Tiling(_FEW_TOKENS, 32, 512, warps=4, stages=3)
    return gemm.matmul_pointer(x, weights.T, tile)


def token_by_token(x: Tensor, weights: Tensor) -> list[Tensor]:
    """Serve each request alone, which reads all the weights for each."""
    return [gemv(token, weights) for token in x.split(1)]


def gate_and_up(x: Tensor, weights: Tensor, *, concatenated: bool) -> tuple[Tensor, ...]:
    """Project by W1 and W3 of a gated MLP, which are the two halves of `weights`."""
    if concatenated:
        return linear(x, weights).chunk(2, 1)
    return tuple(linear(x, half) for half in weights.chunk(2))


def linear_ref(x: Tensor, weights: Tensor) -> Tensor:
    return torch.nn.functional.linear(x, weights)


def linear_work(x: Tensor, weights: Tensor) -> Work:
    return gemm.matmul_work(x, weights.T)
