"""Attention's forward pass with specialised warps, for Hopper.

One warp loads. Each of the warpgroups owns 64 queries, and computes a block's softmax while the
tensor cores work on its previous block's values and on the others' products. One program an SM
walks the tiles, and pairs a long one with a short one when causal.
"""

import math
from dataclasses import dataclass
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
from perfsuite.kernels.attention.attention_fp8 import WEIGHT_EXPONENT
from perfsuite.kernels.attention.rings import GROUP_ROWS

HEAD_SIZES = (64, 128)  # at which it has been measured, and is the suite's choice
_STAGED_COLUMNS = 128  # a wider output leaves in halves, to save shared memory


@dataclass(frozen=True)
class Plan:
    """How the work is divided. Triton 3.6 would drop the field names of a named tuple."""

    groups: int = 2  # warpgroups that multiply: 2, 3 or 4
    keys: int = 128  # of a step: 64, 128 or 256, since Gluon's shapes are powers of two
    stages: int = 2
    overlap: bool = True  # if not, only the other warpgroups hide a softmax, in fewer registers
    q_in_registers: bool = False  # saves reading q from shared memory at each step

    @property
    def queries(self) -> int:
        return self.groups * int(GROUP_ROWS.value)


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
def _locate(tile, length, CAUSAL: gl.constexpr, PLAN: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return the tile's head, its first query, and the first key of the last block that it sees."""
    blocks = gl.cdiv(length, PLAN.queries)
    head, block = tile // blocks, tile % blocks
    if CAUSAL:
        block = gl.where(block % 2 == 1, block // 2, blocks - 1 - block // 2)
    if PLAN.keys == PLAN.queries:
        last = block if CAUSAL else blocks - 1
    else:
        end = gl.minimum((block + 1) * PLAN.queries, length) if CAUSAL else length
        last = (end - 1) // PLAN.keys
    return head, block * PLAN.queries, last * PLAN.keys


@gluon.jit
def _fill_values(shared, step, values, head, first):  # type: ignore[no-untyped-def]
    if len(values.block_shape) == 2:  # FP8 values are transposed, with all heads' rows stacked
        rings.fill(shared.v, step, (values,), ((head * values.block_shape[0], first),))
    else:
        rings.fill(shared.v, step, (values,), ((head, first, 0),))


@gluon.jit
def _load(  # type: ignore[no-untyped-def]
    shared, queries, keys, values, tiles, length,
    CAUSAL: gl.constexpr, GROUP: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    GROUPS: gl.constexpr = PLAN.groups
    tile, tiles_done, steps = _first_tile(CAUSAL), 0, 0
    while tile < tiles:
        head, first, edge = _locate(tile, length, CAUSAL, PLAN)
        kv_head = head // GROUP
        rings.fill(shared.k, steps, (keys,), ((kv_head, edge, 0),))
        for index in gl.static_range(GROUPS):
            place = head, first + index * GROUP_ROWS, 0
            rings.fill(shared.q, GROUPS * tiles_done + index, (queries,), (place,))
        # In the order of their use: with overlap, keys run a block ahead of values.
        for done in range(0, edge, PLAN.keys):
            if not PLAN.overlap:
                _fill_values(shared, steps, values, kv_head, edge - done)
            rings.fill(shared.k, steps + 1, (keys,), ((kv_head, edge - done - PLAN.keys, 0),))
            if PLAN.overlap:
                _fill_values(shared, steps, values, kv_head, edge - done)
            steps += 1
        _fill_values(shared, steps, values, kv_head, 0)
        tile, tiles_done, steps = _next_tile(tile, CAUSAL), tiles_done + 1, steps + 1


@gluon.jit
def _take(ring, step):  # type: ignore[no-untyped-def]
    block = rings.take(ring, step)[0]
    if ring.full.shape[0] == 1:  # a lone slot's descriptors would all be kept in registers
        block = ring.buffers[0].index(rings.hidden_zero(step))
    return block


@gluon.jit
def _start_scores(q, shared, step):  # type: ignore[no-untyped-def]
    k = rings.matrix(_take(shared.k, step))
    return rings.start_product(q, k.permute((1, 0)))


@gluon.jit
def _start_values(weights, total, shared, step):  # type: ignore[no-untyped-def]
    block = _take(shared.v, step)
    v = block.permute((1, 0)) if len(block.shape) == 2 else rings.matrix(block)
    return warpgroup_mma(weights, v, total, is_async=True)


@gluon.jit
def _end_values(coming_total, weights, shared, step):  # type: ignore[no-untyped-def]
    if rings.depth_of(weights.dtype) == 16:
        total, weights = warpgroup_mma_wait(0, deps=(coming_total, weights))
    else:  # Triton 3.6 takes no FP8 here, and the assembler guards an operand's registers anyway
        total = warpgroup_mma_wait(0, deps=(coming_total,))
    rings.release(shared.v, step)
    return total


@gluon.jit
def _in_fp8(scores, total, DTYPE: gl.constexpr, INTERLEAVED: gl.constexpr):  # type: ignore[no-untyped-def]
    """Make the softmax's result the FP8 left side of the product with the values."""
    # Of 16 columns, a thread has two pairs of a result but needs four neighbours of an FP8 operand.
    # Either threads trade them, or the values' keys are already in the order that the threads have.
    if INTERLEAVED:
        pairs = scores.reshape([GROUP_ROWS, scores.shape[1] // 16, 2, 4, 2])
        scores = pairs.permute((0, 1, 3, 2, 4)).reshape(scores.shape)
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, total.type.layout, 4)
    return gl.convert_layout(scores.to(DTYPE), OPERAND, assert_trivial=INTERLEAVED)


@gluon.jit
def _scaled(total, factors):  # type: ignore[no-untyped-def]
    by_rows: gl.constexpr = gl.SliceLayout(1, total.type.layout)
    return total * gl.convert_layout(factors, by_rows, assert_trivial=True)[:, None]


@gluon.jit
def _peak_of(scores, scale, FP8: gl.constexpr):  # type: ignore[no-untyped-def]
    peak = gl.max(scores, 1) * scale
    return peak - WEIGHT_EXPONENT if FP8 else peak


@gluon.jit
def _await_turn(shared, turn, INDEX: gl.constexpr, TURNS: gl.constexpr):  # type: ignore[no-untyped-def]
    if TURNS:
        mbarrier.wait(shared.turns.index(INDEX), (turn + (1 if INDEX == 0 else 0)) & 1)


@gluon.jit
def _pass_turn(shared, INDEX: gl.constexpr, TURNS: gl.constexpr):  # type: ignore[no-untyped-def]
    if TURNS:
        mbarrier.arrive(shared.turns.index((INDEX + 1) % shared.turns.shape[0]))


@gluon.jit
def _skip_block(shared, step, turn, INDEX: gl.constexpr, TURNS: gl.constexpr):  # type: ignore[no-untyped-def]
    """Keep pace with the warpgroups that see a block which this one does not."""
    rings.wait_for(shared.k.full, step)
    rings.release(shared.k, step)
    rings.wait_for(shared.v.full, step)
    rings.release(shared.v, step)
    _await_turn(shared, turn, INDEX, TURNS)
    _pass_turn(shared, INDEX, TURNS)


@gluon.jit
def _store(staging, out, head, first, result):  # type: ignore[no-untyped-def]
    WIDTH: gl.constexpr = out.block_shape[2]
    if result.shape[1] == WIDTH:
        rings.store_through(staging, out, (head, first, 0), result)
    else:
        left, right = result.reshape([GROUP_ROWS, 2, WIDTH]).permute((0, 2, 1)).split()
        rings.store_through(staging, out, (head, first, 0), left)
        rings.store_through(staging, out, (head, first, WIDTH), right)


@gluon.jit
def _attend(  # type: ignore[no-untyped-def]
    work, INDEX: gl.constexpr, CAUSAL: gl.constexpr, RAGGED: gl.constexpr, GROUP: gl.constexpr,
    TURNS: gl.constexpr, INTERLEAVED: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    shared, out, log_sums, head_scales, tiles, length, common_scale = work
    staging = shared.staging.index(INDEX)
    SIZE: gl.constexpr = shared.q.buffers[0].shape[3]
    DTYPE: gl.constexpr = shared.q.buffers[0].dtype
    DEPTH: gl.constexpr = rings.depth_of(DTYPE)
    FP8: gl.constexpr = DEPTH == 32
    LAYOUT: gl.constexpr = rings.product_layout(PLAN.keys, DEPTH)
    tile, tiles_done, steps, turn = _first_tile(CAUSAL), 0, 0, 0
    while tile < tiles:
        head, first, edge = _locate(tile, length, CAUSAL, PLAN)
        first += INDEX * GROUP_ROWS
        rows = first + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, LAYOUT))
        scale, v_scale = common_scale, 1.0
        if FP8:
            scale *= gl.load(head_scales[0] + head) * gl.load(head_scales[1] + head // GROUP)
            v_scale = gl.load(head_scales[2] + head // GROUP)
        if CAUSAL and PLAN.keys % PLAN.queries != 0:  # the tile's rows may end in different blocks
            while edge > first:
                _skip_block(shared, steps, turn, INDEX, TURNS)
                edge, steps, turn = edge - PLAN.keys, steps + 1, turn + 1
        q = rings.matrix(rings.take(shared.q, PLAN.groups * tiles_done + INDEX)[0])
        if PLAN.q_in_registers:
            q = q.load(gl.DotOperandLayout(0, LAYOUT, DEPTH // 8))

        # The keys are walked backwards, so only this first block can need a mask.
        scores = warpgroup_mma_wait(0, deps=(_start_scores(q, shared, steps),))
        rings.release(shared.k, steps)
        if CAUSAL or RAGGED:
            columns = edge + gl.arange(0, PLAN.keys, gl.SliceLayout(0, LAYOUT))
            if CAUSAL:
                visible = columns[None, :] <= rows[:, None]
            elif PLAN.overlap:
                visible = columns[None, :] < length
            else:
                # These plans have no register to spare. Only two bits of a column differ between
                # threads, and the rest are constants.
                within = gl.arange(0, PLAN.keys, gl.SliceLayout(0, LAYOUT))[None, :]
                visible = within & ~6 < length - edge - (within & 6) + rings.hidden_zero(steps)
            scores = gl.where(visible, scores, float("-inf"))
        peak = _peak_of(scores, scale, FP8)
        scores = gl.exp2(scores * scale - peak[:, None])
        weight_sum = gl.sum(scores, 1)
        total = rings.zeros(SIZE, DEPTH)
        # Bytes that cross a loop's edge are unpacked and packed again, so FP8 is made after it.
        carried = scores if FP8 else rings.as_operand(scores.to(DTYPE), total)

        for _ in range(0, edge, PLAN.keys):
            weights = _in_fp8(carried, total, DTYPE, INTERLEAVED) if FP8 else carried
            if not PLAN.overlap:
                coming_total = _start_values(weights, total, shared, steps)
                total = _end_values(coming_total, weights, shared, steps)
            _await_turn(shared, turn, INDEX, TURNS)
            coming_scores = _start_scores(q, shared, steps + 1)
            if PLAN.overlap:
                coming_total = _start_values(weights, total, shared, steps)
            _pass_turn(shared, INDEX, TURNS)
            scores = warpgroup_mma_wait(1 if PLAN.overlap else 0, deps=(coming_scores,))
            rings.release(shared.k, steps + 1)
            new_peak = gl.maximum(peak, _peak_of(scores, scale, FP8))
            fade = gl.exp2(peak - new_peak)
            scores = gl.exp2(scores * scale - new_peak[:, None])
            weight_sum, peak = weight_sum * fade + gl.sum(scores, 1), new_peak
            if PLAN.overlap:
                rings.hold_back_waits(shared.v, steps)
                total = _end_values(coming_total, weights, shared, steps)
            total = _scaled(total, fade)
            carried = scores if FP8 else rings.as_operand(scores.to(DTYPE), total)
            steps, turn = steps + 1, turn + 1

        rings.release(shared.q, PLAN.groups * tiles_done + INDEX)
        weights = _in_fp8(carried, total, DTYPE, INTERLEAVED) if FP8 else carried
        total = _end_values(_start_values(weights, total, shared, steps), weights, shared, steps)
        _store(staging, out, head, first, _scaled(total, v_scale / weight_sum))
        if log_sums is not None:
            pointers = log_sums + gl.cast(head, gl.int64) * length + rows
            gl.store(pointers, peak + gl.log2(weight_sum), mask=rows < length)
        tile, tiles_done, steps = _next_tile(tile, CAUSAL), tiles_done + 1, steps + 1
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles", "length"])
def _specialised_forward(  # type: ignore[no-untyped-def]
    queries, keys, values, out, log_sums, head_scales, tiles, length, scale,
    CAUSAL: gl.constexpr, RAGGED: gl.constexpr, GROUP: gl.constexpr, TURNS: gl.constexpr,
    INTERLEAVED: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    GROUPS: gl.constexpr = PLAN.groups
    shared = _Shared(
        rings.ring_for((queries,), GROUPS, 1),
        rings.ring_for((keys,), PLAN.stages, GROUPS),
        rings.ring_for((values,), PLAN.stages, GROUPS),
        rings.barriers(GROUPS, 1),
        rings.buffers_for(out, GROUPS),
    )
    work = shared, out, log_sums, head_scales, tiles, length, scale
    # Only the last GROUPS of these attend. Gluon cannot build such a list in a loop.
    gl.warp_specialize(
        [
            (_attend, (work, GROUPS - 4, CAUSAL, RAGGED, GROUP, TURNS, INTERLEAVED, PLAN)),
            (_attend, (work, GROUPS - 3, CAUSAL, RAGGED, GROUP, TURNS, INTERLEAVED, PLAN)),
            (_attend, (work, GROUPS - 2, CAUSAL, RAGGED, GROUP, TURNS, INTERLEAVED, PLAN)),
            (_attend, (work, GROUPS - 1, CAUSAL, RAGGED, GROUP, TURNS, INTERLEAVED, PLAN)),
            (_load, (shared, queries, keys, values, tiles, length, CAUSAL, GROUP, PLAN)),
        ][4 - GROUPS :],
        rings.worker_warps(GROUPS),
        rings.worker_registers(GROUPS),
    )


def specialised_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    plan: Plan | None = None,
    turns: bool = True,
    persistent: bool = True,
    log_sums: Tensor | None = None,
) -> Tensor:
    """Attend as `flash_attention` does, in 16 bits with a head size of 64, 128 or 256.

    With `turns`, the warpgroups start their products in strict rotation. If `persistent`, one
    program an SM walks all the tiles.
    """
    size = q.shape[3]
    if size not in (64, 128, 256) or q.element_size() != 2:
        raise ValueError(f"This needs 16-bit heads of 64, 128 or 256, not {q.dtype} of {size}.")
    heads_in_a_group(q, k, v)
    plan = plan or (Plan(keys=64) if size == 256 else Plan())
    out, values = q.new_empty(q.shape), rings.rows_of(v.contiguous(), plan.keys)
    launch(q, k, values, out, causal, plan, turns=turns, persistent=persistent, log_sums=log_sums)
    return out


def launch(
    q: Tensor,
    k: Tensor,
    values: Any,
    out: Tensor,
    causal: bool,
    plan: Plan,
    *,
    turns: bool,
    persistent: bool = True,
    log_sums: Tensor | None = None,
    head_scales: tuple[Tensor, Tensor, Tensor] | None = None,
    interleaved: bool = False,
) -> None:
    """Fill `out`. `values` is a descriptor, and the last two arguments are for FP8."""
    _, heads, length, size = q.shape
    tiles, programs = _tiles_and_jobs(q, causal, plan)
    staged = [1, GROUP_ROWS.value, min(size, _STAGED_COLUMNS)]
    _specialised_forward[(min(programs, current_device().sm_count) if persistent else programs,)](
        rings.rows_of(q.contiguous(), GROUP_ROWS), rings.rows_of(k.contiguous(), plan.keys),
        values, rings.blocks_of(out.flatten(0, 1), staged),
        log_sums, head_scales, tiles, length, math.log2(math.e) / math.sqrt(size),
        causal, length % plan.keys != 0, heads // k.shape[1], turns, interleaved, plan,
        **rings.launch(plan.groups),
    )  # fmt: skip


def fill(q: Tensor, causal: bool) -> float:
    """Return the share of the time for which the SMs have a tile."""
    jobs, sm_count = _tiles_and_jobs(q, causal, Plan())[1], current_device().sm_count
    return jobs / (math.ceil(jobs / sm_count) * sm_count)


def _tiles_and_jobs(q: Tensor, causal: bool, plan: Plan) -> tuple[int, int]:
    batch, heads, length, _ = q.shape
    tiles = batch * heads * triton.cdiv(length, plan.queries)
    return tiles, triton.cdiv(tiles, 2) if causal else tiles
