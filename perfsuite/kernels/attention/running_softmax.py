"""The softmax of rows that arrive a block at a time, in a warpgroup's registers.

Weights are taken relative to a peak, which cancels in the end. It need not be the largest score,
only near enough that no weight overflows. So it is seldom raised, and the total seldom rescaled.
FP8 has no such range to spare, and keeps the largest.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from perfsuite.kernels.attention.attention_fp8 import WEIGHT_EXPONENT

_LAG = gl.constexpr(8.0)  # how far the peak may lie under the largest score, in powers of two


@gluon.jit
def _for_rows(values, x):  # type: ignore[no-untyped-def]
    """Make a column of values that can be combined with the rows of `x`."""
    return gl.convert_layout(values, gl.SliceLayout(1, x.type.layout), assert_trivial=True)[:, None]


@gluon.jit
def _threads_sums(weights):  # type: ignore[no-untyped-def]
    """Four threads share a row. Each sums its own columns, and they meet only at the end."""
    pairs = weights.reshape([weights.shape[0], weights.shape[1] // 8, 4, 2])
    return gl.sum(pairs.permute((0, 2, 1, 3)).reshape([pairs.shape[0], 4, 2 * pairs.shape[1]]), 2)


@gluon.jit
def _peak_of(scores, scale, FP8: gl.constexpr):  # type: ignore[no-untyped-def]
    peak = gl.max(scores, 1) * scale
    return peak - WEIGHT_EXPONENT if FP8 else peak


@gluon.jit
def begin(scores, scale, FP8: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return a first block's weights, the peak, and the parts of the weights' sum."""
    peak = _peak_of(scores, scale, FP8)
    weights = gl.exp2(scores * scale - peak[:, None])
    return weights, peak, _threads_sums(weights)


@gluon.jit
def extend(scores, scale, peak, sums, FP8: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return the same for a further block, and the factor by which the earlier weights shrink."""
    new_peak = _peak_of(scores, scale, FP8)
    if FP8:
        new_peak = gl.maximum(new_peak, peak)
    else:
        new_peak = gl.where(new_peak - peak > _LAG, new_peak, peak)
    fade = gl.exp2(peak - new_peak)
    weights = gl.exp2(scores * scale - new_peak[:, None])
    return weights, new_peak, sums * _for_rows(fade, sums) + _threads_sums(weights), fade


@gluon.constexpr_function
def _fading_ptx(count):  # type: ignore[no-untyped-def]
    """Its operands are `count` each of results, values, factors and flags."""
    products = (f"mul.f32 ${i}, ${i}, ${2 * count + i};" for i in range(count))
    skip = f"setp.eq.s32 p, ${3 * count}, 0; @p bra.uni kept;"
    return f"{{ .reg .pred p; {skip} {' '.join(products)} kept: }}"


@gluon.constexpr_function
def _fading_constraints(count):  # type: ignore[no-untyped-def]
    return ",".join(["=f"] * count + list(map(str, range(count))) + ["f"] * count + ["r"] * count)


@gluon.jit
def faded(total, fade, FP8: gl.constexpr):  # type: ignore[no-untyped-def]
    """Return the total times each row's factor. A warp with only ones skips the work.

    Gluon itself can branch only for a whole warpgroup, whose warps would have to confer.
    """
    if FP8:
        total *= _for_rows(fade, total)
    else:
        COUNT: gl.constexpr = total.shape[1] // 2  # a thread's values, which lie in two rows
        needed = gl.inline_asm_elementwise(
            "{ .reg .pred p; setp.neu.f32 p, $2, 1.0; setp.neu.or.f32 p, $3, 1.0, p;"
            "vote.sync.any.pred p, p, -1; selp.s32 $0, 1, 0, p; mov.s32 $1, $0; }",
            "=r,=r,f,f", [fade], gl.int32, False, 2,
        )  # fmt: skip
        total = gl.inline_asm_elementwise(
            _fading_ptx(COUNT), _fading_constraints(COUNT),
            [total, _for_rows(fade, total), _for_rows(needed, total)], gl.float32, False, COUNT,
        )  # fmt: skip
    return total


@gluon.jit
def finish(total, peak, sums, factor):  # type: ignore[no-untyped-def]
    """Return the weighted mean of the values times `factor`, and the log-sum-exp in base 2."""
    weight_sum = gl.convert_layout(gl.sum(sums, 1), peak.type.layout, assert_trivial=True)
    return total * _for_rows(factor / weight_sum, total), peak + gl.log2(weight_sum)
