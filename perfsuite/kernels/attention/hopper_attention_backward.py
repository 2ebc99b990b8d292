"""Attention's backward pass with specialised warps, for Hopper.

A program owns 128 keys, half in each warpgroup, and walks the queries. So it recomputes each score
once, at the price of adding its share of the queries' gradient atomically, in float32. All else is
transposed, keys by queries.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from perfsuite.kernels.attention import rings
from perfsuite.kernels.attention.rings import GROUP_ROWS

_KEYS, _STEP, _SIZE = gl.constexpr(128), gl.constexpr(64), gl.constexpr(128)
_SHARE = gl.constexpr(_STEP * _SIZE // 2)  # the values of d_q that a warpgroup adds to in a step
_STAGES = gl.constexpr(3)
# A warpgroup writes a step's d_scores while the other may still read those of two steps before.
# So three would do, but dividing by four takes fewer registers.
_EXCHANGES = gl.constexpr(4)
_WAVE = 128  # programs: about one an SM


class _Shared(NamedTuple):
    own: Any  # the keys and the values
    queries: Any  # with their log-sum-exps
    d_outs: Any  # with their products with the outputs
    exchange: Any  # both warpgroups' d_scores
    exchanged: Any


@triton.jit
def _rows_of_step(length):  # type: ignore[no-untyped-def]
    """Return this program's rows among those of all heads, and which lie within their head."""
    steps = tl.cdiv(length, _STEP)
    head, step = tl.program_id(0) // steps, tl.program_id(0) % steps
    rows = step * _STEP + tl.arange(0, _STEP)
    return tl.cast(head, tl.int64) * length + rows, rows < length


@triton.jit
def _sums_of_step(sums):  # type: ignore[no-untyped-def]
    return sums + tl.cast(tl.program_id(0), tl.int64) * 2 * _SHARE + tl.arange(0, 2 * _SHARE)


@triton.jit
def _prepare_steps(outs, d_outs, log_sums, padded_log_sums, dots, sums, length):  # type: ignore[no-untyped-def]
    """Lay out each query's two numbers in whole steps, and clear the sums of d_q."""
    rows, inside = _rows_of_step(length)
    offsets = rows[:, None] * _SIZE + tl.arange(0, _SIZE)[None, :]
    out = tl.load(outs + offsets, mask=inside[:, None], other=0.0).to(tl.float32)
    d_out = tl.load(d_outs + offsets, mask=inside[:, None], other=0.0).to(tl.float32)
    padded = tl.program_id(0) * _STEP + tl.arange(0, _STEP)
    tl.store(dots + padded, tl.sum(out * d_out, 1))
    tl.store(padded_log_sums + padded, tl.load(log_sums + rows, mask=inside, other=0.0))
    tl.store(_sums_of_step(sums), 0.0)


@gluon.jit
def _add_share(sums, step, share):  # type: ignore[no-untyped-def]
    """The sums lie in the registers' own order, so that a warp adds to 512 bytes in a row."""
    # A row is (warp, register, lane), and a column is (register, lane, register).
    flat = share.reshape(4, 2, 8, 8, 4, 2).permute(3, 0, 2, 4, 1, 5).reshape(_SHARE)
    FOUR_A_THREAD: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    flat = gl.convert_layout(flat, FOUR_A_THREAD, assert_trivial=True)
    if step >= 0:
        pointers = sums + step * 2 * _SHARE + gl.arange(0, _SHARE, FOUR_A_THREAD)
        gl.atomic_add(pointers, flat, sem="relaxed")


@triton.jit
def _unscramble_sums(sums, d_queries, length, scale):  # type: ignore[no-untyped-def]
    rows, inside = _rows_of_step(length)
    d_q = (tl.load(_sums_of_step(sums)) * scale).to(d_queries.dtype.element_ty)
    d_q = d_q.reshape(2, 8, 4, 8, 4, 2, 2).permute(2, 5, 3, 0, 1, 4, 6).reshape(_STEP, _SIZE)
    offsets = rows[:, None] * _SIZE + tl.arange(0, _SIZE)[None, :]
    tl.store(d_queries + offsets, d_q, mask=inside[:, None])


@gluon.jit
def _locate(CAUSAL: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return this program's head, its first key, and the first query that sees it."""
    first = gl.program_id(1) * _KEYS
    return gl.program_id(2) * gl.num_programs(0) + gl.program_id(0), first, first if CAUSAL else 0


@gluon.jit
def _load(shared, own, queries, d_outs, length, CAUSAL: gl.constexpr):  # type: ignore[no-untyped-def]
    head, first, begin = _locate(CAUSAL)
    rings.fill(shared.own, 0, own, ((head, first, 0), (head, first, 0)))
    for step in range(gl.cdiv(length - begin, _STEP)):
        start = begin + step * _STEP
        places = (head, start, 0), (head * gl.cdiv(length, _STEP) * _STEP + start,)
        rings.fill(shared.queries, step, queries, places)
        rings.fill(shared.d_outs, step, d_outs, places)


@gluon.jit
def _start_share(shared, k, step, HALF: gl.constexpr):  # type: ignore[no-untyped-def]
    """Each warpgroup takes half of the columns of d_q, over the keys of both."""
    d_scores = rings.slot_of(shared.exchange, step).permute((1, 0))
    return rings.start_product(d_scores, k.slice(HALF * _SIZE // 2, _SIZE // 2, 1))


@gluon.jit
def _masked(weights, step, keys_left, HALF: gl.constexpr, CAUSAL: gl.constexpr):  # type: ignore[no-untyped-def]
    """Queries past the end need no mask, since the gradients of their outputs read as zero."""
    if step < _KEYS // _STEP if CAUSAL else keys_left < _KEYS:
        keys = gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, weights.type.layout))[:, None]
        queries = gl.arange(0, _STEP, gl.SliceLayout(0, weights.type.layout))[None, :]
        keys += HALF * GROUP_ROWS
        # Only these two bits of a column differ between threads. Apart, the rest are constants.
        causal = keys - (queries & 6) - step * _STEP <= queries & ~6
        weights = gl.where(causal if CAUSAL else keys < keys_left, weights, 0.0)
    return weights


@gluon.jit
def _differentiate(  # type: ignore[no-untyped-def]
    shared, gradients, length, scale, log_scale,
    HALF: gl.constexpr, CAUSAL: gl.constexpr,
):  # fmt: skip
    BY_QUERY: gl.constexpr = gl.SliceLayout(0, rings.product_layout(_STEP))
    d_keys, d_values, sums = gradients
    head, first, begin = _locate(CAUSAL)
    steps = gl.cdiv(length - begin, _STEP)
    sums += (
        (gl.cast(head, gl.int64) * gl.cdiv(length, _STEP) + begin // _STEP) * 2 + HALF
    ) * _SHARE
    d_k, d_v = rings.zeros(_SIZE), rings.zeros(_SIZE)
    own_k = rings.take(shared.own, 0)[0]

    for step in range(steps):
        zero = rings.hidden_zero(step)
        k, v = [rings.matrix(buffer.index(zero)) for buffer in shared.own.buffers]
        q, log_sums = rings.take(shared.queries, step)
        coming_scores = rings.start_product(
            rings.own_rows(k, HALF), rings.matrix(q).permute((1, 0))
        )
        d_out, dots = rings.take(shared.d_outs, step)
        coming_d_weights = rings.start_product(
            rings.own_rows(v, HALF), rings.matrix(d_out).permute((1, 0))
        )

        scores = warpgroup_mma_wait(1, deps=(coming_scores,))
        weights = gl.exp2(scores * log_scale - log_sums.load(BY_QUERY)[None, :])
        weights = _masked(weights, step, length - first, HALF, CAUSAL)
        rings.wait_for(shared.exchanged, step + _EXCHANGES - 1, -1)  # of the step before, if any
        d_weights = warpgroup_mma_wait(0, deps=(coming_d_weights,))
        d_scores = (weights * (d_weights - dots.load(BY_QUERY)[None, :])).to(q.dtype)
        rings.own_rows(rings.slot_of(shared.exchange, step), HALF).store(d_scores)
        left = rings.as_operand(weights.to(q.dtype), d_v), rings.as_operand(d_scores, d_k)

        # d_q lags by a step, so that neither warpgroup waits for the other's softmax.
        # The first step's share is of nothing, and is dropped.
        coming_share = _start_share(shared, k, step + _EXCHANGES - 1, HALF)
        coming_d_v = warpgroup_mma(left[0], rings.matrix(d_out), d_v, is_async=True)
        coming_d_k = warpgroup_mma(left[1], rings.matrix(q), d_k, is_async=True)
        fence_async_shared()
        mbarrier.arrive(rings.slot_of(shared.exchanged, step))
        _add_share(sums, step - 1, warpgroup_mma_wait(2, deps=(coming_share,)))
        done = warpgroup_mma_wait(0, deps=(coming_d_v, coming_d_k, left[0], left[1]))
        d_v, d_k = done[0], done[1]
        rings.release(shared.queries, step)
        rings.release(shared.d_outs, step)

    # Both warpgroups have finished with the slot that the next step would have used.
    staging = rings.slot_of((shared.d_outs if HALF else shared.queries).buffers[0], steps)
    place = head, first + HALF * GROUP_ROWS, 0
    rings.store_through(staging, d_values, place, d_v)
    rings.wait_for(shared.exchanged, steps - 1)
    last_share = _start_share(shared, rings.matrix(own_k), steps - 1, HALF)
    _add_share(sums, steps - 1, warpgroup_mma_wait(0, deps=(last_share,)))
    rings.store_through(staging, d_keys, place, d_k * scale)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["length"])
def _specialised_backward(  # type: ignore[no-untyped-def]
    keys, values, queries, log_sums, d_outs, dots, d_keys, d_values, sums, length, scale, log_scale,
    CAUSAL: gl.constexpr,
):  # fmt: skip
    own, queries, d_outs = (keys, values), (queries, log_sums), (d_outs, dots)
    SWIZZLED: gl.constexpr = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16)
    shared = _Shared(
        rings.ring_for(own, 1, 2, 0),
        rings.ring_for(queries, _STAGES, 2, 1),
        rings.ring_for(d_outs, _STAGES, 2, 1 + _STAGES),
        gl.allocate_shared_memory(keys.dtype, [_EXCHANGES, _KEYS, _STEP], SWIZZLED),
        rings.barriers(_EXCHANGES, 2),
    )
    gradients = d_keys, d_values, sums
    gl.warp_specialize(
        [
            (_differentiate, (shared, gradients, length, scale, log_scale, 0, CAUSAL)),
            (_differentiate, (shared, gradients, length, scale, log_scale, 1, CAUSAL)),
            (_load, (shared, own, queries, d_outs, length, CAUSAL)),
        ],
        rings.worker_warps(2),
        rings.worker_registers(2),
    )


def specialised_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_sums: Tensor,
    d_out: Tensor,
    causal: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of q, k and v, as `flash_backward` does."""
    if not q.shape == k.shape == v.shape == out.shape == d_out.shape or q.shape[3] != _SIZE.value:
        raise ValueError("q, k, v and the output must share one shape, with a head size of 128.")
    batch, heads, length, size = q.shape
    q, k, v, out, d_out = (x.contiguous() for x in (q, k, v, out, d_out))
    d_q, d_k, d_v = (q.new_empty(q.shape) for _ in range(3))
    steps, scale = batch * heads * triton.cdiv(length, _STEP.value), 1 / math.sqrt(size)
    padded_log_sums, dots = log_sums.new_empty(2, steps * _STEP.value)
    sums = log_sums.new_empty(steps * _STEP.value * size)
    _prepare_steps[(steps,)](out, d_out, log_sums, padded_log_sums, dots, sums, length, num_warps=8)
    blocks = triton.cdiv(length, _KEYS.value)
    # Heads start a wave at a time, longest programs first, so that no long one is left for last.
    together = math.gcd(batch * heads, triton.next_power_of_2(triton.cdiv(_WAVE, blocks)))
    _specialised_backward[(together, blocks, batch * heads // together)](
        rings.rows_of(k, _KEYS), rings.rows_of(v, _KEYS),
        rings.rows_of(q, _STEP), rings.blocks_of(padded_log_sums, [_STEP.value]),
        rings.rows_of(d_out, _STEP), rings.blocks_of(dots, [_STEP.value]),
        rings.rows_of(d_k, GROUP_ROWS), rings.rows_of(d_v, GROUP_ROWS),
        sums, length, scale, scale * math.log2(math.e), causal,
        **rings.launch(2),
    )  # fmt: skip
    _unscramble_sums[(steps,)](sums, d_q, length, scale, num_warps=8)
    return d_q, d_k, d_v
