"""Quantising stays within each format's error, and saturates."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from perfsuite.kernels.quantized.low_precision import (
    from_fp4,
    from_int4,
    to_fp8,
    to_int4,
    to_mxfp4,
    to_nvfp4,
)
from perfsuite.kernels.quantized.scaled_fp8 import from_scaled, to_scaled

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
matrices = arrays(
    "float32", (2, 64), elements=st.floats(-(2.0**40), 2.0**40, width=32, allow_subnormal=False)
).map(torch.from_numpy)


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float8_e4m3fn, 3), (torch.float8_e5m2, 2)])
@given(value=st.floats(allow_nan=False, width=32) | st.floats(-500, 500, width=32))
def test_fp8_is_within_half_a_step_or_saturates(dtype, bits, value):
    limits = torch.finfo(dtype)
    rounded = to_fp8(torch.tensor(value), dtype).item()
    if abs(value) >= limits.max:
        assert rounded == math.copysign(limits.max, value)
    else:
        assert abs(rounded - value) <= max(abs(value), limits.tiny) * 2 ** -(bits + 1)


@given(matrices)
def test_mxfp4_takes_the_nearest_value_and_saturates_at_six_scales(x):
    quantised = to_mxfp4(x)
    scales = torch.exp2(quantised.scales.double() - 127).repeat_interleave(32, 1)
    error = (from_fp4(quantised).double() - x).abs()
    least = (x[..., None] - scales[..., None] * E2M1).abs().amin(-1)
    assert torch.equal(error, least)
    # The scale puts a block's largest value in [4, 8), so saturating loses under a quarter of it.
    largest = x.view(2, 2, 32).abs().amax(-1).repeat_interleave(32, 1)
    assert (error <= largest / 4 + 2.0**-127).all()


@given(matrices)
def test_nvfp4_is_within_half_its_widest_step(x):
    quantised = to_nvfp4(x)
    scales = (quantised.scales.float() * quantised.tensor_scale).repeat_interleave(16, 1)
    assert ((from_fp4(quantised) - x).abs() <= scales * 1.0001).all()
    # The tensor's largest value lands on the top of both formats.
    largest = from_fp4(quantised).abs().max().item()
    assert largest == pytest.approx(x.abs().max().item(), rel=1e-5, abs=1e-20)


def test_the_first_value_sits_in_the_low_nibble():
    quantised = to_mxfp4(torch.cat([E2M1, E2M1])[None] * 8)
    assert quantised.codes[0, :4].tolist() == [0x10, 0x32, 0x54, 0x76]
    assert quantised.codes[0, 7] == 0xFE
    assert quantised.scales.tolist() == [[127 + 3]]


def test_a_tie_goes_to_the_even_code():
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6]).repeat(1, 4)
    assert from_fp4(to_mxfp4(ties))[0, :8].tolist() == [0, 1, 1, 2, 2, 4, 4, 6]


@given(matrices)
def test_int4_is_within_half_a_step(x):
    x = x.view(1, 128)
    quantised = to_int4(x)
    step = quantised.scales.item()
    assert step == pytest.approx(x.abs().max().item() / 7, rel=2**-8, abs=1e-29)
    assert ((from_int4(quantised) - x).abs() <= step * 0.5001).all()


@pytest.mark.parametrize(
    ("span", "spoilt"),
    [("tensor", 256 * 384), ("row", 384), ("square", 128 * 128), ("strip", 128)],
)
def test_an_outlier_flushes_only_the_values_that_share_its_scale(span, spoilt):
    x = 1 + torch.rand(256, 384, generator=torch.Generator().manual_seed(0))
    x[130, 260] = 1e7
    widened = from_scaled(to_scaled(x, span))
    kept = widened != 0
    assert (~kept).sum() == spoilt - 1
    assert torch.allclose(widened[kept], x[kept], rtol=2**-4)
