"""Attention's forward pass with specialised warps, for Hopper.

One warp loads. Two warpgroups each own 64 queries, and each computes a block's softmax while the
tensor cores work on its previous block's values and on the other's products. One program an SM
walks the tiles, and pairs a long one with a short one when causal.
"""

import math
from typing import Any, NamedTuple

import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfsuite.gpu.query import current_device
from perfsuite.kernels.attention import rings
from perfsuite.kernels.attention.attention import heads_in_a_group
from perfsuite.kernels.attention.rings import GROUP_ROWS, WORKER_REGISTERS, WORKER_WARPS

HEAD_SIZES = (64, 128)
_BLOCK = gl.constexpr(128)  # the queries of a tile, and the keys of a step
_STAGES = gl.constexpr(2)


class _Shared(NamedTuple):
    q: Any  # a slot for each warpgroup
    k: Any
    v: Any
    turns: Any
    staging: Any


@gluon.jit
def _first_tile(CAUSAL: gl.constexpr):  # type: ignore[no-untyped-def]
    return gl.program_id(0) * (2 if CAUSAL else 1)


@gluon.jit
def _next_tile(tile, CAUSAL: gl.constexpr):  # type: ignore[no-untyped-def]
    """When causal, a program takes two tiles at a time: a long one and a short one."""
    if CAUSAL:
        return tile + 1 + (tile & 1) * 2 * (gl.num_programs(0) - 1)
    return tile + gl.num_programs(0)


@gluon.jit
def _locate(tile, length, CAUSAL: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return the tile's head, its first query, and the first key of the last block that it sees."""
    blocks = gl.cdiv(length, _BLOCK)
    head, block = tile // blocks, tile % blocks
    if CAUSAL:
        block = gl.where(block % 2 == 1, block // 2, blocks - 1 - block // 2)
    return head, block * _BLOCK, (block if CAUSAL else blocks - 1) * _BLOCK


@gluon.jit
def _load(  # type: ignore[no-untyped-def]
    shared, queries, keys, values, tiles, length, CAUSAL: gl.constexpr, GROUP: gl.constexpr,
):  # fmt: skip
    tile, tiles_done, steps = _first_tile(CAUSAL), 0, 0
    while tile < tiles:
        head, first, edge = _locate(tile, length, CAUSAL)
        kv_head = head // GROUP
        rings.fill(shared.k, steps, (keys,), ((kv_head, edge, 0),))
        for half in gl.static_range(2):
            place = head, first + half * GROUP_ROWS, 0
            rings.fill(shared.q, 2 * tiles_done + half, (queries,), (place,))
        # Keys run a block ahead of values, which is the order of their use.
        for done in range(0, edge, _BLOCK):
            rings.fill(shared.k, steps + 1, (keys,), ((kv_head, edge - done - _BLOCK, 0),))
            rings.fill(shared.v, steps, (values,), ((kv_head, edge - done, 0),))
            steps += 1
        rings.fill(shared.v, steps, (values,), ((kv_head, 0, 0),))
        tile, tiles_done, steps = _next_tile(tile, CAUSAL), tiles_done + 1, steps + 1


@gluon.jit
def _start_scores(q, shared, step):  # type: ignore[no-untyped-def]
    k = rings.matrix(rings.take(shared.k, step)[0])
    return rings.start_product(q, k.permute((1, 0)))


@gluon.jit
def _start_values(weights, total, shared, step):  # type: ignore[no-untyped-def]
    return warpgroup_mma(weights, rings.matrix(rings.take(shared.v, step)[0]), total, is_async=True)


@gluon.jit
def _scaled(total, factors):  # type: ignore[no-untyped-def]
    by_rows: gl.constexpr = gl.SliceLayout(1, total.type.layout)
    return total * gl.convert_layout(factors, by_rows, assert_trivial=True)[:, None]


@gluon.jit
def _attend(  # type: ignore[no-untyped-def]
    shared, out, log_sums, tiles, length, scale,
    HALF: gl.constexpr, CAUSAL: gl.constexpr, RAGGED: gl.constexpr, TURNS: gl.constexpr,
):  # fmt: skip
    staging = shared.staging.index(HALF)
    SIZE: gl.constexpr = out.block_shape[2]
    LAYOUT: gl.constexpr = rings.product_layout(_BLOCK)
    tile, tiles_done, steps, turn = _first_tile(CAUSAL), 0, 0, 0
    while tile < tiles:
        head, first, edge = _locate(tile, length, CAUSAL)
        first += HALF * GROUP_ROWS
        rows = first + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, LAYOUT))
        q = rings.matrix(rings.take(shared.q, 2 * tiles_done + HALF)[0])

        # The keys are walked backwards, so only this first block can need a mask.
        scores = warpgroup_mma_wait(0, deps=(_start_scores(q, shared, steps),))
        rings.release(shared.k, steps)
        if CAUSAL or RAGGED:
            columns = edge + gl.arange(0, _BLOCK, gl.SliceLayout(0, LAYOUT))
            visible = columns[None, :] <= rows[:, None] if CAUSAL else columns[None, :] < length
            scores = gl.where(visible, scores, float("-inf"))
        peak = gl.max(scores, 1) * scale
        scores = gl.exp2(scores * scale - peak[:, None])
        weight_sum = gl.sum(scores, 1)
        total = rings.zeros(SIZE)
        weights = rings.as_operand(scores.to(out.dtype), total)

        for _ in range(0, edge, _BLOCK):
            if TURNS:
                mbarrier.wait(shared.turns.index(HALF), (turn + 1 - HALF) & 1)
            coming_scores = _start_scores(q, shared, steps + 1)
            coming_total = _start_values(weights, total, shared, steps)
            if TURNS:
                mbarrier.arrive(shared.turns.index(1 - HALF))
            scores = warpgroup_mma_wait(1, deps=(coming_scores,))
            rings.release(shared.k, steps + 1)
            new_peak = gl.maximum(peak, gl.max(scores, 1) * scale)
            fade = gl.exp2(peak - new_peak)
            scores = gl.exp2(scores * scale - new_peak[:, None])
            weight_sum, peak = weight_sum * fade + gl.sum(scores, 1), new_peak
            rings.hold_back_waits(shared.v, steps)
            total, weights = warpgroup_mma_wait(0, deps=(coming_total, weights))
            rings.release(shared.v, steps)
            total, weights = _scaled(total, fade), rings.as_operand(scores.to(out.dtype), total)
            steps, turn = steps + 1, turn + 1

        rings.release(shared.q, 2 * tiles_done + HALF)
        coming_total = _start_values(weights, total, shared, steps)
        total, weights = warpgroup_mma_wait(0, deps=(coming_total, weights))
        rings.release(shared.v, steps)
        rings.store_through(staging, out, (head, first, 0), _scaled(total, 1.0 / weight_sum))
        if log_sums is not None:
            pointers = log_sums + gl.cast(head, gl.int64) * length + rows
            gl.store(pointers, peak + gl.log2(weight_sum), mask=rows < length)
        tile, tiles_done, steps = _next_tile(tile, CAUSAL), tiles_done + 1, steps + 1
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles", "length"])
def _specialised_forward(  # type: ignore[no-untyped-def]
    queries, keys, values, out, log_sums, tiles, length, scale,
    CAUSAL: gl.constexpr, RAGGED: gl.constexpr, GROUP: gl.constexpr, TURNS: gl.constexpr,
):  # fmt: skip
    shared = _Shared(
        rings.ring_for((queries,), 2, 1),
        rings.ring_for((keys,), _STAGES, 2),
        rings.ring_for((values,), _STAGES, 2),
        rings.barriers(2, 1),
        rings.buffers_for(out, 2),
    )
    gl.warp_specialize(
        [
            (_attend, (shared, out, log_sums, tiles, length, scale, 0, CAUSAL, RAGGED, TURNS)),
            (_attend, (shared, out, log_sums, tiles, length, scale, 1, CAUSAL, RAGGED, TURNS)),
            (_load, (shared, queries, keys, values, tiles, length, CAUSAL, GROUP)),
        ],
        WORKER_WARPS,
        WORKER_REGISTERS,
    )


def specialised_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    turns: bool = True,
    persistent: bool = True,
    log_sums: Tensor | None = None,
) -> Tensor:
    """Attend as `flash_attention` does, in 16 bits with a head size of 64 or 128.

    With `turns`, the warpgroups start their products in strict alternation. If `persistent`, one
    program an SM walks all the tiles.
    """
    length, size = q.shape[2:]
    if size not in HEAD_SIZES or q.element_size() != 2:
        raise ValueError(f"This needs 16-bit heads of size 64 or 128, not {q.dtype} of {size}.")
    out, group = q.new_empty(q.shape), heads_in_a_group(q, k, v)
    q, k, v = (x.contiguous() for x in (q, k, v))
    tiles, programs = _tiles_and_jobs(q, causal)
    _specialised_forward[(min(programs, current_device().sm_count) if persistent else programs,)](
        rings.rows_of(q, GROUP_ROWS), rings.rows_of(k, _BLOCK), rings.rows_of(v, _BLOCK),
        rings.rows_of(out, GROUP_ROWS),
        log_sums, tiles, length, math.log2(math.e) / math.sqrt(size),
        causal, length % _BLOCK.value != 0, group, turns, **rings.LAUNCH,
    )  # fmt: skip
    return out


def fill(q: Tensor, causal: bool) -> float:
    """Return the share of the time for which the SMs have a tile."""
    jobs, sm_count = _tiles_and_jobs(q, causal)[1], current_device().sm_count
    return jobs / (math.ceil(jobs / sm_count) * sm_count)


def _tiles_and_jobs(q: Tensor, causal: bool) -> tuple[int, int]:
    batch, heads, length, _ = q.shape
    tiles = batch * heads * triton.cdiv(length, _BLOCK.value)
    return tiles, triton.cdiv(tiles, 2) if causal else tiles
