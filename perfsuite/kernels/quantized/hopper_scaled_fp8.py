"""The block-scaled FP8 product with specialised warps, for Hopper.

One warp loads, and each warpgroup owns 64 rows of a tile. The tensor cores sum 128 of the depth at
a time, and the warpgroup scales that partial product and adds it to a float32 total. Meanwhile the
tensor cores work for the other warpgroup. The programs walk all the tiles.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma_wait

from perfsuite.gpu.query import current_device
from perfsuite.kernels.attention import rings
from perfsuite.kernels.attention.rings import GROUP_ROWS
from perfsuite.kernels.gemm.alignment import suits_tma
from perfsuite.kernels.quantized.scaled_fp8 import BLOCK, RECIPES, Scaled, empty_product

_BLOCK = gl.constexpr(BLOCK)
_SCALES_IN_A_WORD = 4  # TMA starts only at 16-byte boundaries


class Tiling(NamedTuple):
    groups: int  # warpgroups that multiply: 1 or 2
    pieces: int  # products that each makes at a step, side by side
    width: int  # the columns of a product: 32, 64 or 128, so that they share one scale
    stages: int  # at least 2
    band: int = 16  # rows of tiles that are walked together, to share their inputs in L2


# Each with the µs of its step on an H100. benchmarks/tuning.py times them again.
TILINGS = {
    Tiling(2, 2, 128, stages=4): 0.6,
    Tiling(2, 1, 128, stages=5): 0.45,
    Tiling(2, 1, 64, stages=8): 0.285,
    Tiling(1, 1, 64, stages=8): 0.185,
}


class _Problem(NamedTuple):
    tiles_m: Any
    tiles_n: Any
    steps: Any
    squares: Any  # of the weights' rows


@gluon.jit
def _locate(tile, problem, BAND: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return a tile's place in the grid. The walk goes down BAND rows before it moves right."""
    top, within = tile // (BAND * problem.tiles_n) * BAND, tile % (BAND * problem.tiles_n)
    rows = gl.minimum(problem.tiles_m - top, BAND)
    return top + within % rows, within // rows


@gluon.jit
def _load(ring, sources, problem, scales_stride, BAND: gl.constexpr):  # type: ignore[no-untyped-def]
    count = 0
    for tile in range(gl.program_id(0), problem.tiles_m * problem.tiles_n, gl.num_programs(0)):
        down, across = _locate(tile, problem, BAND)
        row, column = down * sources[0].block_shape[0], across * sources[1].block_shape[0]
        for step in range(problem.steps):
            places = (row, step * _BLOCK), (column, step * _BLOCK), (step * scales_stride + row,)
            rings.fill(ring, count, sources, places)
            count += 1


@gluon.jit
def _prefetch(scales, steps):  # type: ignore[no-untyped-def]
    """Ask for a square's scales, 32 bytes a thread, so that no step waits for the GPU's memory."""
    offsets = 8 * gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    pointers = scales + gl.where(offsets < steps, offsets, steps - 1)
    gl.inline_asm_elementwise("prefetch.global.L1 [$1];", "=r,l", [pointers], gl.int32, False, 1)


@gluon.jit
def _start_piece(tokens, weights, PIECE: gl.constexpr, WIDTH: gl.constexpr):  # type: ignore[no-untyped-def]
    return rings.start_product(tokens, weights.slice(PIECE * WIDTH, WIDTH).permute((1, 0)))


@gluon.jit
def _add_step(totals, ring, count, weight_scales, has_last, has_next, GROUP: gl.constexpr):  # type: ignore[no-untyped-def]
    """Add the products of a slot that is already full.

    The barriers of the slots before and after it are dealt with while a product is in flight, to
    shorten the time for which the warpgroup has none.
    """
    PIECES: gl.constexpr = len(totals)
    WIDTH: gl.constexpr = totals[0].shape[1]
    LAYOUT: gl.constexpr = rings.product_layout(WIDTH, 32)
    all_tokens, weights, all_scales = [rings.slot_of(one, count) for one in ring.buffers]
    tokens = rings.own_rows(all_tokens, GROUP)
    coming = _start_piece(tokens, weights, 0, WIDTH)
    rings.release(ring, count - 1, has_last)
    token_scales = rings.own_rows(all_scales, GROUP).load(gl.SliceLayout(1, LAYOUT))
    added = ()  # type: Any
    for piece in gl.static_range(PIECES):
        scales = token_scales * weight_scales[piece * WIDTH // _BLOCK]
        if piece + 1 == PIECES:
            rings.wait_for(ring.full, count + has_next)
        product = warpgroup_mma_wait(0, deps=(coming,))
        added += (rings.computed_here(totals[piece] + product * scales[:, None]),)
        if piece + 1 < PIECES:
            rings.end_basic_block(count)  # or the next product would take registers of its own
            coming = _start_piece(tokens, weights, piece + 1, WIDTH)
    return added


@gluon.jit
def _multiply(shared, GROUP: gl.constexpr, BAND: gl.constexpr):  # type: ignore[no-untyped-def]
    ring, all_staging, out, weight_scales, problem = shared
    ROWS: gl.constexpr = ring.buffers[0].shape[1]
    COLUMNS: gl.constexpr = ring.buffers[1].shape[1]
    WIDTH: gl.constexpr = out.block_shape[1]
    gl.assume(problem.steps > 0)
    staging, count = all_staging.index(GROUP), 0
    for tile in range(gl.program_id(0), problem.tiles_m * problem.tiles_n, gl.num_programs(0)):
        down, across = _locate(tile, problem, BAND)
        row, column = down * ROWS + GROUP * GROUP_ROWS, across * COLUMNS
        totals, pointers = (), ()  # type: Any, Any
        for _ in gl.static_range(COLUMNS // WIDTH):
            totals += (rings.zeros(WIDTH, 32),)
        for offset in gl.static_range(0, COLUMNS, _BLOCK):
            square = gl.minimum((column + offset) // _BLOCK, problem.squares - 1)
            pointers += (weight_scales + square * problem.steps,)
            _prefetch(pointers[offset // _BLOCK], problem.steps)
        ahead = [gl.load(pointer) for pointer in pointers]
        rings.wait_for(ring.full, count)
        for step in range(problem.steps):
            # A square's one scale is too small for TMA, so it is loaded a step ahead.
            scales, following = ahead, gl.minimum(step + 1, problem.steps - 1)
            ahead = [gl.load(pointer + following) for pointer in pointers]
            totals = _add_step(totals, ring, count, scales, step > 0, following - step, GROUP)
            count += 1
        rings.release(ring, count - 1)
        for piece in gl.static_range(COLUMNS // WIDTH):
            rings.store_through(staging, out, (row, column + piece * WIDTH), totals[piece])
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles_m", "tiles_n", "steps", "squares", "scales_stride"])
def _specialised_product(  # type: ignore[no-untyped-def]
    tokens, weights, token_scales, out, weight_scales,
    tiles_m, tiles_n, steps, squares, scales_stride,
    STAGES: gl.constexpr, BAND: gl.constexpr,
):  # fmt: skip
    GROUPS: gl.constexpr = tokens.block_shape[0] // GROUP_ROWS
    sources, problem = (tokens, weights, token_scales), _Problem(tiles_m, tiles_n, steps, squares)
    ring, staging = rings.ring_for(sources, STAGES, GROUPS, 0), rings.buffers_for(out, GROUPS)
    shared = ring, staging, out, weight_scales, problem
    # Only the last GROUPS of these multiply. Gluon cannot build such a list in a loop.
    gl.warp_specialize(
        [
            (_multiply, (shared, GROUPS - 2, BAND)),
            (_multiply, (shared, GROUPS - 1, BAND)),
            (_load, (ring, sources, problem, scales_stride, BAND)),
        ][2 - GROUPS :],
        rings.worker_warps(GROUPS),
        rings.worker_registers(GROUPS),
    )


def specialised_linear(
    x: Scaled, weights: Scaled, dtype: torch.dtype = torch.bfloat16, *, tiling: Tiling | None = None
) -> Tensor:
    """Return x @ weights.T as `scaled_fp8.linear` does, for block scales and a 16-bit output."""
    a, b = x.values.contiguous(), weights.values.contiguous()
    (m, k), n = a.shape, len(b)
    if (x.span, weights.span) != RECIPES["block"] or b.shape[1] != k or dtype.itemsize != 2:
        raise ValueError(
            f"Cannot multiply {list(a.shape)} scaled by {x.span} and {list(b.shape)} "
            f"scaled by {weights.span} into {dtype}."
        )
    token_scales, gap = x.scales.T.contiguous(), -m % _SCALES_IN_A_WORD
    if gap or not suits_tma(token_scales.view(-1)):  # padding copies them to an aligned address
        token_scales = torch.nn.functional.pad(token_scales, (0, gap))
    out = empty_product(a, b, dtype)
    tile = tiling or _tiling(m, n)
    rows, columns = _tile_shape(tile)
    tiles_m, tiles_n = triton.cdiv(m, rows), triton.cdiv(n, columns)
    _specialised_product[(min(tiles_m * tiles_n, current_device().sm_count),)](
        rings.blocks_of(a, [rows, BLOCK]), rings.blocks_of(b, [columns, BLOCK]),
        # Rows past the end get the next step's scales, and are never stored.
        rings.blocks_of(token_scales.view(-1), [rows]),
        rings.blocks_of(out, [GROUP_ROWS.value, tile.width]), weights.scales.contiguous(),
        tiles_m, tiles_n, k // BLOCK, len(weights.scales), m + gap,
        tile.stages, tile.band, **rings.launch(tile.groups),
    )  # fmt: skip
    return out


def _tile_shape(tile: Tiling) -> tuple[int, int]:
    return tile.groups * GROUP_ROWS.value, tile.pieces * tile.width


def _tiling(m: int, n: int) -> Tiling:
    """Wide tiles load the least, but narrow ones are needed where those would idle most SMs."""

    def time(tile: Tiling) -> float:
        rows, columns = _tile_shape(tile)
        tiles = math.ceil(m / rows) * math.ceil(n / columns)
        return math.ceil(tiles / current_device().sm_count) * TILINGS[tile]

    return min(TILINGS, key=time)
