"""The scaled and four-bit kernels against their references.

With no GPU, `test_serving_kernels.py` runs the Triton ones under the interpreter.
"""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from test_kernel_properties import INTERPRETED, layouts, loops, random, runnable, sizes
from test_serving_kernels import HAS_FP8, few

from perfsuite import current_device
from perfsuite.kernels.quantized import four_bit, low_precision, quantise, scaled_fp8
from perfsuite.timing.check.compare import mismatch

needs_fp8 = pytest.mark.skipif(not HAS_FP8, reason="needs fp8")
over_formats = pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "int4"])
magnitudes = st.sampled_from([2.0**-40, 1.0, 3e4, 2.0**40])


def uneven(shape, magnitude, layout="dense"):
    """Rows of very different sizes, a run of zeros, and few enough bits that ties are common."""
    x = random(shape, torch.bfloat16, layout).float()
    x *= magnitude * 2.0 ** -(torch.arange(len(x), device=x.device)[:, None] % 20)
    x[-1, -128:] = 0
    return x if INTERPRETED else x.bfloat16()


@runnable
@over_formats
@few
@given(rows=sizes(40), blocks=sizes(5), magnitude=magnitudes, layout=layouts)
@example(rows=1, blocks=1, magnitude=1.0, layout="dense")  # nothing but zeros
def test_four_bit_quantisers_match_torch_to_the_bit(name, rows, blocks, magnitude, layout):
    x = uneven((rows, 128 * blocks), magnitude, layout)
    ours, in_torch = (getattr(module, f"to_{name}")(x) for module in (quantise, low_precision))
    assert mismatch(ours, in_torch, rtol=0) is None


@runnable
@needs_fp8
@pytest.mark.parametrize("span", ["tensor", "row", "strip", "square"])
@few
@given(rows=sizes(200), depth=sizes(5000), magnitude=magnitudes, layout=layouts)
def test_fp8_quantiser(span, rows, depth, magnitude, layout):
    depth = depth if span in ("tensor", "row") else 128 * (1 + depth % 3)
    rows = 128 * (1 + rows % 2) if span == "square" else 1 + rows % 40
    x = uneven((rows, depth), magnitude, layout)
    ours, in_torch = quantise.to_scaled(x, span), scaled_fp8.to_scaled(x, span)
    assert torch.equal(ours.scales, in_torch.scales)
    # Hopper's cast rounds as torch does. Elsewhere Triton rounds twice, or in a way of its own.
    exact = not INTERPRETED and current_device().has("wgmma")
    assert mismatch(ours.values, in_torch.values, rtol=0 if exact else 0.15) is None


@runnable
@loops
@needs_fp8
@pytest.mark.parametrize("recipe", scaled_fp8.RECIPES)
@few
@given(m=sizes(200), n=sizes(40), k=sizes(20))
def test_scaled_product(recipe, m, n, k):
    n, k = (128 * (1 + n % 3), 128 * (1 + k % 3)) if recipe == "block" else (8 * n, 16 * k)
    sides = (random((rows, k), torch.float32) for rows in (m, n))
    # Each row and each block of the depth has a size of its own, so that every scale matters.
    sides = (side * side[:, :1] * side[0, ::128].repeat_interleave(128)[:k] / 4 for side in sides)
    x, weights = map(scaled_fp8.to_scaled, sides, scaled_fp8.RECIPES[recipe])
    ours = scaled_fp8.linear(x, weights, torch.float16)
    assert mismatch(ours, scaled_fp8.linear_ref(x, weights)) is None


@pytest.mark.requires_gpu("bf16")
@over_formats
@given(tokens=sizes(8), panels=sizes(5), steps=sizes(19), magnitude=magnitudes, layout=layouts)
def test_four_bit_weights(name, tokens, panels, steps, magnitude, layout):
    x = random((tokens, 128 * steps), torch.bfloat16, layout)
    weights = getattr(low_precision, f"to_{name}")(uneven((32 * panels, 128 * steps), magnitude))
    widened = (low_precision.from_int4 if name == "int4" else low_precision.from_fp4)(weights)
    # Each row by its own size, or the large ones would hide the rest.
    size = widened.abs().amax(1).clamp(min=1e-30)
    ours = four_bit.linear(x, four_bit.pack(weights))
    assert mismatch(ours / size, x.float() @ widened.T / size, rtol=1e-2) is None


def test_shapes_that_do_not_fit_are_refused():
    ones = torch.ones
    packed = four_bit.pack(low_precision.to_int4(ones(32, 128)))
    by_row, by_tensor = (scaled_fp8.to_scaled(ones(8, 24), span) for span in ("row", "tensor"))
    for said, call in {
        "whole tiles": lambda: four_bit.pack(low_precision.to_mxfp4(ones(33, 128))),
        "1 to 8, 128": lambda: four_bit.linear(ones(9, 128).bfloat16(), packed),
        "multiple of 16": lambda: quantise.to_nvfp4(ones(2, 24)),
        "whole spans": lambda: quantise.to_scaled(ones(100, 128), "square"),
        "must be one of": lambda: quantise.to_scaled(ones(128, 128), "column"),
        "scaled by row and": lambda: scaled_fp8.linear(by_row, by_tensor),
        "16-byte words": lambda: scaled_fp8.linear(by_row, by_row),
    }.items():
        with pytest.raises(ValueError, match=said):
            call()
