"""A mixture of experts' products: a launch for each expert, or one grouped launch for all.

The tokens are sorted by expert, `loads` counts those of each, and the weights are
[experts, rows, depth].
"""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm.gemm import Tiling, store_tile
from perfsuite.kernels.serving import gemv

# By the tokens that the average expert has.
_LIGHT = Tiling(64, 128, 64, warps=4, stages=4)
_HEAVY = Tiling(128, 128, 64, warps=8, stages=3)


@triton.jit
def _grouped_gemm(  # type: ignore[no-untyped-def]
    x_ptr, weights_ptr, loads_ptr, out_ptr, tokens, experts, n, k,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EXPERTS: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = tl.program_id(0) // tl.cdiv(n, BN), tl.program_id(0) % tl.cdiv(n, BN)
    # Each program finds its own expert, so the host never has to read the loads.
    everyone = tl.arange(0, EXPERTS)
    loads = tl.load(loads_ptr + everyone, mask=everyone < experts, other=0)
    tiles = tl.cdiv(loads, BM)
    earlier = tl.cumsum(tiles, 0) <= tile_m
    expert = tl.sum(earlier.to(tl.int32))
    if expert >= experts:
        return
    start = tl.sum(tl.where(earlier, loads, 0))
    end = tl.minimum(start + tl.load(loads_ptr + expert), tokens)
    rows = start + (tile_m - tl.sum(tl.where(earlier, tiles, 0))) * BM + tl.arange(0, BM)
    columns = tile_n * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    x_ptrs = x_ptr + rows[:, None].to(tl.int64) * k + depth[None, :]
    weights_ptr += expert.to(tl.int64) * n * k
    weight_ptrs = weights_ptr + (columns % n)[None, :] * k + depth[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, k, BK):
        x = tl.load(x_ptrs, mask=rows[:, None] < end, other=0.0)
        total = tl.dot(x, tl.load(weight_ptrs), total)
        x_ptrs += BK
        weight_ptrs += BK
    store_tile(out_ptr, total, rows, columns, end, n)


def grouped(x: Tensor, weights: Tensor, loads: Tensor) -> Tensor:
    """Multiply in one launch, whose grid has room for the worst way to share out the tokens."""
    experts, n, k = weights.shape
    tile = _LIGHT if len(x) <= _LIGHT.m * experts else _HEAVY
    if x.shape[1:] != (k,) or x.dtype != weights.dtype or loads.shape != (experts,) or k % tile.k:
        raise ValueError(
            f"The tokens and the experts must share a dtype and a depth that {tile.k} divides, "
            "and each expert needs a load."
        )
    out = x.new_empty(len(x), n)
    most_tiles = (len(x) + experts * (tile.m - 1)) // tile.m
    _grouped_gemm[(most_tiles * triton.cdiv(n, tile.n),)](
        x.contiguous(), weights.contiguous(), loads.int().contiguous(), out, len(x), experts, n, k,
        tile.m, tile.n, tile.k, triton.next_power_of_2(experts),
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return out


def looped(
    x: Tensor,
    weights: Tensor,
    loads: Sequence[int],
    linear: Callable[[Tensor, Tensor], Tensor] = gemv.linear,
) -> list[Tensor]:
    """Return the product of each expert that has tokens. It is spared joining them."""
    shares = zip(x.split(list(loads)), weights, strict=True)
    return [linear(tokens, expert) for tokens, expert in shares if len(tokens)]


def looped_ref(x: Tensor, weights: Tensor, loads: Sequence[int]) -> list[Tensor]:
    return looped(x, weights, loads, gemv.linear_ref)


def uneven_loads(tokens: int, experts: int) -> list[int]:
    """Share out the tokens by Zipf's law, in a fixed shuffle. One expert in 16 gets none."""
    busy = experts - experts // 16
    whole = sum(1 / rank for rank in range(1, busy + 1))
    loads = [int(tokens / whole / rank) for rank in range(1, busy + 1)] + [0] * (experts - busy)
    loads[0] += tokens - sum(loads)
    order = torch.randperm(experts, generator=torch.Generator().manual_seed(0))
    return [loads[index] for index in order]


def experts_work(x: Tensor, weights: Tensor, loads: Sequence[int]) -> Work:
    _, n, k = weights.shape
    return Work(
        flops=2 * len(x) * n * k,
        bytes=sum(map(bool, loads)) * weights[0].nbytes  # only the experts that have tokens
        + x.nbytes
        + len(x) * n * x.element_size(),  # the output
        dtype=x.dtype,
    )
