"""Attention's forward pass with specialised warps, for Hopper.

One warp loads. Each of the warpgroups owns 64 queries, and computes a block's softmax while the
tensor cores work on its previous block's values and on the others' products. One program an SM
walks the tiles, and a tile's first block overlaps the last of the tile before.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma, warpgroup_mma_wait

from perfsuite.gpu import triton_release
from perfsuite.gpu.query import current_device
from perfsuite.kernels.attention import named_barriers, rings, running_softmax, tile_order
from perfsuite.kernels.attention.attention import heads_in_a_group, require_queries
from perfsuite.kernels.attention.rings import GROUP_ROWS

_STAGED_COLUMNS = 128  # a wider output leaves in halves, to save shared memory


@dataclass(frozen=True)
class Plan:
    """How the work is divided. Triton 3.6 would drop the field names of a named tuple."""

    groups: int = 2  # warpgroups that multiply: 2 or 3
    keys: int = 128  # of a step: a power of two, as all of Gluon's shapes are
    stages: int = 2  # of keys, and of values: at least 2
    overlap: bool = True  # if not, only the other warpgroups hide a softmax, in fewer registers
    q_stages: int = 2
    spared: int = 0  # registers that each warpgroup's threads leave to the loader

    @property
    def queries(self) -> int:
        return self.groups * int(GROUP_ROWS.value)


# From 3.9 on, Triton keeps addresses in registers all through a kernel, which leaves fewer.
_HOISTS = triton_release.installed() >= (3, 9)
# By head size. A third warpgroup pays where the softmax takes longer than the products.
PLANS = {
    64: (Plan(), Plan(groups=3, overlap=not _HOISTS)),
    128: (Plan(),),
    256: (Plan(keys=64, q_stages=1, spared=8 if _HOISTS else 0),),
}
_STEP_TIMES = {2: 1.0, 3: 1.3}  # by the count of warpgroups, fitted to an H100


class _Shared(NamedTuple):
    q: Any  # a slot has a block for each warpgroup
    k: Any
    v: Any
    staging: Any


class _Problem(NamedTuple):
    order: Any  # a table of tiles, when causal
    tiles: Any
    length: Any
    scale: Any
    head_scales: Any  # of q, k and v, in FP8


class _Part(NamedTuple):
    """A warpgroup's rows of a tile."""

    head: Any
    first: Any  # its first query
    edge: Any  # the first key of the last block that it sees
    scale: Any
    v_scale: Any


@gluon.jit
def _tile_of(problem, done):  # type: ignore[no-untyped-def]
    """Return this program's tile after that many, or one past the end."""
    index = done * gl.num_programs(0) + gl.program_id(0)
    return index if problem.order is None else gl.load(problem.order + index)


@gluon.jit
def _locate(tile, length, CAUSAL: gl.constexpr, PLAN: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return the tile's head, its first query, and the first key of the last block that it sees."""
    blocks = gl.cdiv(length, PLAN.queries)
    first = tile % blocks * PLAN.queries
    end = gl.minimum(first + PLAN.queries, length) if CAUSAL else length
    return tile // blocks, first, (end - 1) // PLAN.keys * PLAN.keys


@gluon.jit
def _fill_values(shared, step, values, head, first):  # type: ignore[no-untyped-def]
    if len(values.block_shape) == 2:  # FP8 values are transposed, with all heads' rows stacked
        rings.fill(shared.v, step, (values,), ((head * values.block_shape[0], first),))
    else:
        rings.fill(shared.v, step, (values,), ((head, first, 0),))


@gluon.jit
def _load(  # type: ignore[no-untyped-def]
    shared, queries, keys, values, problem,
    CAUSAL: gl.constexpr, GROUP: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    """Load in the order of use, in which keys run a block ahead of values."""
    GROUPS: gl.constexpr = PLAN.groups
    tile, done, steps, last_head = _tile_of(problem, 0), 0, 0, 0
    while tile < problem.tiles:
        head, first, edge = _locate(tile, problem.length, CAUSAL, PLAN)
        tile, kv_head = _tile_of(problem, done + 1), head // GROUP
        places = ()  # type: Any
        for index in gl.static_range(GROUPS):
            places += ((head, first + index * GROUP_ROWS, 0),)
        if PLAN.q_stages > 1:
            rings.fill(shared.q, done, (queries,) * GROUPS, places)
        for walked in range(0, edge + 1, PLAN.keys):
            start, last_start = edge - walked, gl.where(walked == 0, 0, edge - walked + PLAN.keys)
            if not PLAN.overlap and steps > 0:
                _fill_values(shared, steps - 1, values, last_head, last_start)
            rings.fill(shared.k, steps, (keys,), ((kv_head, start, 0),))
            if PLAN.q_stages == 1 and walked == 0:
                rings.fill(shared.q, done, (queries,) * GROUPS, places)
            if PLAN.overlap and steps > 0:
                _fill_values(shared, steps - 1, values, last_head, last_start)
            steps, last_head = steps + 1, kv_head
        done += 1
    _fill_values(shared, steps - 1, values, last_head, 0)


@gluon.jit
def _take_keys(shared, step):  # type: ignore[no-untyped-def]
    return rings.matrix(rings.take(shared.k, step)[0]).permute((1, 0))


@gluon.jit
def _start_values(weights, total, shared, step):  # type: ignore[no-untyped-def]
    block = rings.take(shared.v, step)[0]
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
def _await_turn(INDEX: gl.constexpr):  # type: ignore[no-untyped-def]
    """The warpgroups start their products in strict rotation."""
    named_barriers.wait(named_barriers.END - 1 - INDEX, 256)


@gluon.jit
def _pass_turn(INDEX: gl.constexpr, PLAN: gl.constexpr):  # type: ignore[no-untyped-def]
    named_barriers.arrive(named_barriers.END - 1 - (INDEX + 1) % PLAN.groups, 256)


@gluon.jit
def _skip_block(shared, step, INDEX: gl.constexpr, PLAN: gl.constexpr):  # type: ignore[no-untyped-def]
    """Keep pace with the warpgroups that see a block which this one does not."""
    _await_turn(INDEX)
    _pass_turn(INDEX, PLAN)
    rings.wait_for(shared.k.full, step)
    rings.release(shared.k, step)
    rings.wait_for(shared.v.full, step)
    rings.release(shared.v, step)


@gluon.jit
def _enter(  # type: ignore[no-untyped-def]
    shared, problem, tile, done, step,
    INDEX: gl.constexpr, CAUSAL: gl.constexpr, GROUP: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    """Return this warpgroup's part of a tile, its queries, and the step of its first block."""
    head, first, edge = _locate(tile, problem.length, CAUSAL, PLAN)
    first += INDEX * GROUP_ROWS
    scale, v_scale = problem.scale, gl.cast(1.0, gl.float32)
    if problem.head_scales is not None:
        q_scales, k_scales, v_scales = problem.head_scales
        scale *= gl.load(q_scales + head) * gl.load(k_scales + head // GROUP)
        v_scale = gl.load(v_scales + head // GROUP)
    # The tile's rows may end in different blocks.
    if CAUSAL and PLAN.keys % PLAN.queries != 0 and edge > first:
        _skip_block(shared, step, INDEX, PLAN)
        edge, step = edge - PLAN.keys, step + 1
    q = rings.matrix(rings.take(shared.q, done)[INDEX])
    return _Part(head, first, edge, scale, v_scale), q, step


@gluon.jit
def _masked(  # type: ignore[no-untyped-def]
    scores, part, length, step, CAUSAL: gl.constexpr, RAGGED: gl.constexpr
):
    """The keys are walked backwards, so only a tile's first block can need a mask."""
    if CAUSAL or RAGGED:
        # Only two bits of a column differ between threads. Apart, the rest are constants.
        within = gl.arange(0, scores.shape[1], gl.SliceLayout(0, scores.type.layout))[None, :]
        rows = gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, scores.type.layout))[:, None]
        zero = rings.hidden_zero(step)  # or parts of this would be kept through the inner loop
        end = part.first + 1 + (rows ^ zero) if CAUSAL else length
        visible = within & ~6 < end - part.edge - (within & 6 ^ zero)
        scores = gl.where(visible, scores, float("-inf"))
    return scores


@gluon.jit
def _store(staging, outputs, length, total, ended):  # type: ignore[no-untyped-def]
    part, peak, sums = ended
    out, log_sums = outputs
    result, log_sum = running_softmax.finish(total, peak, sums, part.v_scale)
    WIDTH: gl.constexpr = out.block_shape[2]
    if result.shape[1] == WIDTH:
        rings.store_through(staging, out, (part.head, part.first, 0), result)
    else:
        left, right = result.reshape([GROUP_ROWS, 2, WIDTH]).permute((0, 2, 1)).split()
        rings.store_through(staging, out, (part.head, part.first, 0), left)
        rings.store_through(staging, out, (part.head, part.first, WIDTH), right)
    if log_sums is not None:
        rows = part.first + gl.arange(0, GROUP_ROWS, log_sum.type.layout)
        gl.store(log_sums + gl.cast(part.head, gl.int64) * length + rows, log_sum, rows < length)


@gluon.jit
def _next_scores(  # type: ignore[no-untyped-def]
    shared, q, k_step, weights, total, v_step, INDEX: gl.constexpr, PLAN: gl.constexpr
):
    """Return a block's scores, and the total with the block before, which may be in flight."""
    if not PLAN.overlap:
        total = _end_values(_start_values(weights, total, shared, v_step), weights, shared, v_step)
    k = _take_keys(shared, k_step)
    _await_turn(INDEX)
    coming_scores = rings.start_product(q, k)
    if PLAN.overlap:
        total = _start_values(weights, total, shared, v_step)
    _pass_turn(INDEX, PLAN)
    scores = warpgroup_mma_wait(1 if PLAN.overlap else 0, deps=(coming_scores,))
    rings.release(shared.k, k_step)
    return scores, total


@gluon.jit
def _finished(total, weights, shared, step, PLAN: gl.constexpr):  # type: ignore[no-untyped-def]
    if PLAN.overlap:
        rings.end_basic_block(step)  # or the assembler would wait before the softmax
        total = _end_values(total, weights, shared, step)
    return total


@gluon.jit
def _attend(  # type: ignore[no-untyped-def]
    work, INDEX: gl.constexpr,
    CAUSAL: gl.constexpr, RAGGED: gl.constexpr, GROUP: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    shared, outputs, problem = work
    length = problem.length
    SIZE: gl.constexpr = shared.q.buffers[0].shape[3]
    DEPTH: gl.constexpr = rings.depth_of(shared.q.buffers[0].dtype)
    FP8: gl.constexpr = DEPTH == 32
    if PLAN.groups == INDEX + 1:
        _pass_turn(INDEX, PLAN)
    tile, done, step = _tile_of(problem, 0), 0, 0
    part, q, step = _enter(shared, problem, tile, done, step, INDEX, CAUSAL, GROUP, PLAN)
    scores = warpgroup_mma_wait(0, deps=(rings.start_product(q, _take_keys(shared, step)),))
    rings.release(shared.k, step)
    rings.release(shared.q, done, part.edge == 0)
    scores = _masked(scores, part, length, step, CAUSAL, RAGGED)
    scores, peak, sums = running_softmax.begin(scores, part.scale, FP8)
    total = rings.zeros(SIZE, DEPTH)
    words = rings.packed(rings.as_operand(scores.to(q.dtype), total))

    while tile < problem.tiles:
        tile = _tile_of(problem, done + 1)
        for walked in range(0, part.edge, PLAN.keys):
            weights = rings.unpacked(words, q)
            later, coming = _next_scores(shared, q, step + 1, weights, total, step, INDEX, PLAN)
            rings.release(shared.q, done, walked + PLAN.keys == part.edge)
            later, peak, sums, fade = running_softmax.extend(later, part.scale, peak, sums, FP8)
            total = _finished(coming, weights, shared, step, PLAN)
            words = rings.packed(rings.as_operand(later.to(q.dtype), total))
            total = running_softmax.faded(total, fade, FP8)
            step += 1

        weights, done = rings.unpacked(words, q), done + 1
        ended, last_step = (part, peak, sums), step
        if tile < problem.tiles:
            part, q, step = _enter(
                shared, problem, tile, done, step + 1, INDEX, CAUSAL, GROUP, PLAN
            )
            later, coming = _next_scores(shared, q, step, weights, total, last_step, INDEX, PLAN)
            rings.release(shared.q, done, part.edge == 0)
            later = _masked(later, part, length, step, CAUSAL, RAGGED)
            later, peak, sums = running_softmax.begin(later, part.scale, FP8)
            total = _finished(coming, weights, shared, last_step, PLAN)
            words = rings.packed(rings.as_operand(later.to(q.dtype), total))
        else:
            total = _end_values(_start_values(weights, total, shared, step), weights, shared, step)
        _store(shared.staging.index(INDEX), outputs, length, total, ended)
        total = rings.zeros(SIZE, DEPTH)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles", "length"])
def _specialised_forward(  # type: ignore[no-untyped-def]
    queries, keys, values, out, log_sums, head_scales, order, tiles, length, scale,
    CAUSAL: gl.constexpr, RAGGED: gl.constexpr, GROUP: gl.constexpr, PLAN: gl.constexpr,
):  # fmt: skip
    GROUPS: gl.constexpr = PLAN.groups
    gl.static_assert(PLAN.queries - GROUP_ROWS <= PLAN.keys)  # so at most one block is skipped
    # The turns take the last barriers.
    SLOTS: gl.constexpr = PLAN.q_stages + 2 * PLAN.stages
    gl.static_assert(named_barriers.FIRST + SLOTS + GROUPS <= named_barriers.END)
    shared = _Shared(
        rings.ring_for((queries,) * GROUPS, PLAN.q_stages, GROUPS, 0),
        rings.ring_for((keys,), PLAN.stages, GROUPS, PLAN.q_stages),
        rings.ring_for((values,), PLAN.stages, GROUPS, PLAN.q_stages + PLAN.stages),
        rings.buffers_for(out, GROUPS),
    )
    problem = _Problem(order, tiles, length, scale, head_scales)
    work = shared, (out, log_sums), problem
    # Only the last GROUPS of these attend. Gluon cannot build such a list in a loop.
    gl.warp_specialize(
        [
            (_attend, (work, GROUPS - 3, CAUSAL, RAGGED, GROUP, PLAN)),
            (_attend, (work, GROUPS - 2, CAUSAL, RAGGED, GROUP, PLAN)),
            (_attend, (work, GROUPS - 1, CAUSAL, RAGGED, GROUP, PLAN)),
            (_load, (shared, queries, keys, values, problem, CAUSAL, GROUP, PLAN)),
        ][3 - GROUPS :],
        rings.worker_warps(GROUPS),
        rings.worker_registers(GROUPS, PLAN.spared),
    )


def specialised_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    plan: Plan | None = None,
    log_sums: Tensor | None = None,
) -> Tensor:
    """Attend as `flash_attention` does, in 16 bits with a head size of 64, 128 or 256.

    When causal, a shape's first call copies a table to the GPU, so a CUDA Graph cannot capture it.
    """
    size = q.shape[3]
    if size not in PLANS or q.element_size() != 2:
        raise ValueError(f"This needs 16-bit heads of 64, 128 or 256, not {q.dtype} of {size}.")
    heads_in_a_group(q, k, v)
    require_queries(q)
    plan = plan or quickest(PLANS[size], q, causal)
    out, values = q.new_empty(q.shape), rings.rows_of(v.contiguous(), plan.keys)
    launch(q, k, values, out, causal, plan, log_sums=log_sums)
    return out


def launch(
    q: Tensor,
    k: Tensor,
    values: Any,
    out: Tensor,
    causal: bool,
    plan: Plan,
    *,
    log_sums: Tensor | None = None,
    head_scales: tuple[Tensor, Tensor, Tensor] | None = None,
) -> None:
    """Fill `out`. `values` is a descriptor, and `head_scales` are for FP8."""
    _, heads, length, size = q.shape
    tiles = _tiles(q, plan)
    programs = min(tiles.total, current_device().sm_count)
    order = tile_order.table(tiles, programs, q.device) if causal else None
    staged = [1, GROUP_ROWS.value, min(size, _STAGED_COLUMNS)]
    _specialised_forward[(programs,)](
        rings.rows_of(q.contiguous(), GROUP_ROWS), rings.rows_of(k.contiguous(), plan.keys),
        values, rings.blocks_of(out.flatten(0, 1), staged),
        log_sums, head_scales, order, tiles.total, length, math.log2(math.e) / math.sqrt(size),
        causal, length % plan.keys != 0, heads // k.shape[1], plan,
        **rings.launch(plan.groups),
    )  # fmt: skip


def quickest(plans: Sequence[Plan], q: Tensor, causal: bool) -> Plan:
    """Larger tiles do more in a step, but fill the SMs, and the last rows, less evenly."""

    def time(plan: Plan) -> float:
        steps = tile_order.longest_program(_tiles(q, plan), current_device().sm_count, causal)
        return steps * _STEP_TIMES[plan.groups]

    return min(plans, key=time) if len(plans) > 1 else plans[0]


def tile_count(q: Tensor) -> int:
    return _tiles(q, Plan()).total


def _tiles(q: Tensor, plan: Plan) -> tile_order.Tiles:
    batch, heads, length, _ = q.shape
    # Lengths that make the same tiles and steps share one table.
    unit = math.gcd(plan.queries, plan.keys)
    whole = math.ceil(length / unit) * unit
    return tile_order.Tiles(batch * heads, whole, plan.queries, plan.keys)
