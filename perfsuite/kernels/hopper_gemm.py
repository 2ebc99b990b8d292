"""A matrix product with specialised warps, for Hopper.

One warp loads, and runs on into the next tile while two warpgroups, each with 64 rows, finish and
store this one.
"""

from typing import NamedTuple

import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma, warpgroup_mma_wait

from perfsuite.gpu.query import current_device
from perfsuite.kernels import gemm, rings
from perfsuite.kernels.rings import GROUP_ROWS, WORKER_REGISTERS, WORKER_WARPS

_ROWS = gl.constexpr(128)
_STORED = gl.constexpr(128)  # the columns that a warpgroup stores at once
_DEPTH_BYTES = 128


class Pipeline(NamedTuple):
    columns: int = 256  # or 128
    stages: int = 4
    group: int = 8  # rows of tiles that are walked together


_swizzled_tile = gluon.jit(gemm.swizzled_tile.fn)


@gluon.jit
def _corner(tile, c, COLUMNS: gl.constexpr, GROUP: gl.constexpr):  # type: ignore[no-untyped-def]
    down, across = _swizzled_tile(
        tile, gl.cdiv(c.shape[0], _ROWS), gl.cdiv(c.shape[1], COLUMNS), GROUP
    )
    return down * _ROWS, across * COLUMNS


@gluon.jit
def _load(  # type: ignore[no-untyped-def]
    ring, a, b, c, tiles, steps,
    COLUMNS: gl.constexpr, GROUP: gl.constexpr, B_BY_COLUMNS: gl.constexpr,
):  # fmt: skip
    done = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = _corner(tile, c, COLUMNS, GROUP)
        for step in range(steps):
            depth = step * a.block_shape[1]
            in_b = (column, depth) if B_BY_COLUMNS else (depth, column)
            rings.fill(ring, done, (a, b), ((row, depth), in_b))
            done += 1


@gluon.jit
def _multiply(  # type: ignore[no-untyped-def]
    ring, staging, c, tiles, steps,
    HALF: gl.constexpr, COLUMNS: gl.constexpr, GROUP: gl.constexpr, B_BY_COLUMNS: gl.constexpr,
):  # fmt: skip
    DEPTH: gl.constexpr = ring.buffers[0].shape[2] // 4
    done = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        total = rings.zeros(COLUMNS, DEPTH)
        for step in range(steps):
            a, b = rings.take(ring, done)
            right = b.permute((1, 0)) if B_BY_COLUMNS else b
            coming = warpgroup_mma(rings.own_rows(a, HALF), right, total, is_async=True)
            total = warpgroup_mma_wait(1, deps=(coming,))  # which ends the step before, not this
            rings.release(ring, done - 1, step > 0)
            done += 1
        result = warpgroup_mma_wait(0, deps=(total,))
        rings.release(ring, done - 1)
        row, column = _corner(tile, c, COLUMNS, GROUP)
        row += HALF * GROUP_ROWS
        if COLUMNS == _STORED:
            rings.store_through(staging.index(HALF), c, (row, column), result)
        else:
            left, right = result.reshape(GROUP_ROWS, 2, _STORED).permute(0, 2, 1).split()
            rings.store_through(staging.index(HALF), c, (row, column), left)
            rings.store_through(staging.index(HALF), c, (row, column + _STORED), right)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles", "steps"])
def _specialised_gemm(  # type: ignore[no-untyped-def]
    a, b, c, tiles, steps,
    B_BY_COLUMNS: gl.constexpr, COLUMNS: gl.constexpr, STAGES: gl.constexpr, GROUP: gl.constexpr,
):  # fmt: skip
    ring, staging = rings.ring_for((a, b), STAGES, 2), rings.buffers_for(c, 2)
    gl.warp_specialize(
        [
            (_multiply, (ring, staging, c, tiles, steps, 0, COLUMNS, GROUP, B_BY_COLUMNS)),
            (_multiply, (ring, staging, c, tiles, steps, 1, COLUMNS, GROUP, B_BY_COLUMNS)),
            (_load, (ring, a, b, c, tiles, steps, COLUMNS, GROUP, B_BY_COLUMNS)),
        ],
        WORKER_WARPS,
        WORKER_REGISTERS,
    )


def specialised_matmul(a: Tensor, b: Tensor, pipeline: Pipeline | None = None) -> Tensor:
    """Multiply 16-bit or FP8 matrices as `gemm.matmul_tma` does."""
    c, (m, n, k) = gemm.output_for(a, b, aligned=True)
    by_columns = b.stride(1) != 1
    if c.element_size() != 2 or not gemm.both_suit_tma(a, b):
        raise ValueError("This needs 16-bit or FP8 values in dense rows, on 16-byte boundaries.")
    if a.element_size() == 1 and not by_columns:
        raise ValueError("FP8 operands must both be dense along the depth.")
    sm_count, depth = current_device().sm_count, _DEPTH_BYTES // a.element_size()
    if pipeline is None:
        narrow = gemm.wide_tiles_leave_sms_idle(m, n, sm_count)
        pipeline = Pipeline(128, stages=6) if narrow else Pipeline()
    tiles = triton.cdiv(m, _ROWS.value) * triton.cdiv(n, pipeline.columns)
    _specialised_gemm[(min(sm_count, tiles),)](
        rings.blocks_of(a, [_ROWS.value, depth]),
        rings.blocks_of(b.T, [pipeline.columns, depth])
        if by_columns
        else rings.blocks_of(b, [depth, pipeline.columns]),
        rings.blocks_of(c, [GROUP_ROWS.value, _STORED.value]),
        tiles, triton.cdiv(k, depth), by_columns, *pipeline, **rings.LAUNCH,
    )  # fmt: skip
    return c
