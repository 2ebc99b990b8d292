"""Linear layers as a server meets them: one token, a batch of tokens, and two layers at once.

Weights are [rows, depth], as `nn.Linear` keeps them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.core.work import Work
from perfsuite.kernels import gemm
from perfsuite.kernels.gemm import Tiling

ONE_TOKEN = Tiling(1, 4, 2048, warps=4, stages=1)
FEW_TOKENS = Tiling(16, 32, 128, warps=2, stages=5)
MANY_TOKENS = Tiling(128, 128, 64, warps=4, stages=3)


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


def gemv(x: Tensor, weights: Tensor, tile: Tiling = ONE_TOKEN) -> Tensor:
    """Multiply one token, of [1, depth], on the CUDA cores: it is too little for a tensor core."""
    if weights.dim() != 2 or x.shape != (1, weights.shape[1]) or x.dtype != weights.dtype:
        raise ValueError(
            f"{x.dtype}{list(x.shape)} is not one token for {weights.dtype}{list(weights.shape)}."
        )
    n, k = weights.shape
    out = x.new_empty(1, n)
    _gemv[(triton.cdiv(n, tile.n),)](
        x.contiguous(), weights.contiguous(), out, n, k, tile.n, tile.k,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return out


def linear(x: Tensor, weights: Tensor) -> Tensor:
    """Return x @ weights.T by our best kernel for that many tokens, with no TMA."""
    if len(x) == 1:
        return gemv(x, weights)
    return gemm.matmul_pointer(x, weights.T, FEW_TOKENS if len(x) <= 16 else MANY_TOKENS)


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
