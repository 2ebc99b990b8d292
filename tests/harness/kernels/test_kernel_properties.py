"""Each kernel against its reference, over shapes, strides and dtypes.

These run on a GPU where there is one. Elsewhere they run under Triton's interpreter, in a process
of their own, since the interpreter must be chosen before any kernel is defined.
"""

import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.version import Version
from triton.runtime import interpreter

from perfsuite import current_device
from perfsuite.hardware.targets import TARGETS
from perfsuite.kernels import elementwise
from perfsuite.kernels.attention import (
    attention,
    attention_backward,
    attention_fp8,
    tuned_attention,
)
from perfsuite.kernels.gemm import gemm, waves
from perfsuite.kernels.probes import hierarchy, occupancy, probes
from perfsuite.kernels.quantized import low_precision
from perfsuite.timing.check.compare import TF32_RTOL, mismatch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
PLACE = "cpu" if INTERPRETED else "cuda"

runnable = pytest.mark.skipif(not (INTERPRETED or current_device()), reason="needs a GPU")
loops = pytest.mark.skipif(
    INTERPRETED and Version(triton.__version__) < Version("3.7") and np.__version__ >= "2.4",
    reason="this interpreter cannot loop to a run-time bound with this NumPy",
)
descriptors = pytest.mark.skipif(
    INTERPRETED and Version(triton.__version__) < Version("3.6"),
    reason="this interpreter takes a descriptor's strides for bytes",
)
# On a GPU, most examples compile another specialisation.
few = settings(max_examples=25 if INTERPRETED else 6)
fewer = settings(max_examples=6)  # for the kernels that the interpreter is slowest on
# The interpreter's bfloat16 results are wrong.
HALVES = [torch.float16, *[torch.bfloat16] * (not INTERPRETED and current_device().has("bf16"))]
halves, floats = st.sampled_from(HALVES), st.sampled_from([*HALVES, torch.float32])
layouts = st.sampled_from(["dense", "transposed", "sliced"])
HAS_TMA = INTERPRETED or current_device().has("tma")


def sizes(largest):
    edges = [size for size in (1, 16, 127, 128, 129) if size <= largest]
    return st.sampled_from(edges) | st.integers(1, largest)


def random(shape, dtype, layout="dense"):
    *outer, rows, columns = shape
    torch.manual_seed(rows * 1000 + columns)
    if layout == "transposed":
        return torch.randn(*outer, columns, rows, device=PLACE).to(dtype).mT
    if layout == "sliced":
        return torch.randn(*outer, rows, 2 * columns + 1, device=PLACE).to(dtype)[..., 1::2]
    return torch.randn(shape, device=PLACE).to(dtype)


@pytest.mark.skipif(INTERPRETED or bool(current_device()), reason="they run in this process")
def test_under_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout


@runnable
@pytest.mark.parametrize("kernel", ["relu_scale_bias", "softmax", "rms_norm", "embedding"])
@few
@given(shape=st.tuples(sizes(9), sizes(3000)), dtype=floats, layout=layouts)
@example(shape=(1, 1), dtype=torch.float16, layout="dense")
def test_elementwise(kernel, shape, dtype, layout):
    x = random(shape, dtype, layout)
    args = {
        "relu_scale_bias": (x, 1.5, 0.25),
        "softmax": (x,),
        "rms_norm": (x, x[0].flip(0)),
        "embedding": (torch.randint(len(x), (3, 2), device=PLACE).T, x),
    }[kernel]
    ours, reference = getattr(elementwise, kernel), getattr(elementwise, f"{kernel}_ref")
    assert mismatch(ours(*args), reference(*args)) is None


def product_mismatch(ours, a, b):
    return mismatch(ours, a.double() @ b.double(), least_rtol=TF32_RTOL)


@runnable
@loops
@few
@given(st.tuples(sizes(300), sizes(300), sizes(200)), floats, layouts, layouts)
@example((1, 1, 1), torch.float16, "dense", "dense")
@example((1300, 257, 65), torch.float16, "dense", "transposed")
def test_pointer_gemm(shape, dtype, a_layout, b_layout):
    m, n, k = shape
    a, b = random((m, k), dtype, a_layout), random((k, n), dtype, b_layout)
    assert product_mismatch(gemm.matmul_pointer(a, b), a, b) is None


@runnable
@descriptors
@loops
@pytest.mark.skipif(not HAS_TMA, reason="needs tma")
@few
@given(
    st.tuples(sizes(300), sizes(40), sizes(25)), halves, st.sampled_from(["dense", "transposed"])
)
@example((1300, 600, 9), torch.float16, "transposed")
def test_tma_gemm(shape, dtype, b_layout):
    m, n, k = shape[0], 8 * shape[1], 8 * shape[2]  # TMA needs rows of whole 16-byte words
    a, b = random((m, k), dtype), random((k, n), dtype, b_layout)
    assert product_mismatch(gemm.matmul_tma(a, b), a, b) is None


@runnable
@descriptors
@loops
@pytest.mark.skipif(not HAS_TMA, reason="needs tma")
@fewer
@given(st.tuples(sizes(300), sizes(300), sizes(200)), halves, layouts, layouts)
@example((1, 1, 1), torch.float16, "dense", "dense")
@example((129, 257, 65), torch.float16, "sliced", "transposed")
@example((2048, 24, 16), torch.float16, "dense", "dense")  # rows enough to repay a copy of b
def test_realigned_gemm(shape, dtype, a_layout, b_layout):
    m, n, k = shape
    a, b = random((m, k), dtype, a_layout), random((k, n), dtype, b_layout)
    assert product_mismatch(gemm.matmul_realigned(a, b), a, b) is None


@runnable
@descriptors
@loops
@pytest.mark.skipif(not (INTERPRETED or current_device().has("wgmma")), reason="needs Hopper")
@pytest.mark.parametrize(
    ("m", "n", "sm_count", "widths"),
    [(300, 700, 4, [256, 64]), (250, 1000, 5, [256]), (600, 450, 4, [256, 128]), (99, 70, 4, [64])],
)
@pytest.mark.parametrize("b_layout", ["dense", "transposed"])
def test_gemm_with_a_last_wave_in_parts(monkeypatch, m, n, sm_count, widths, b_layout):
    small_card = replace(TARGETS["sm_90"], sm_count=sm_count)
    monkeypatch.setattr(gemm, "current_device", lambda: small_card)
    a, b = random((m, 2000), torch.float16), random((2000, n), torch.float16, b_layout)
    assert [one.width for one in waves.plan(m, n, 32, sm_count)] == widths
    assert product_mismatch(gemm.matmul(a, b), a, b) is None


@runnable
@loops
@pytest.mark.skipif(not HAS_TMA, reason="needs tma")
@pytest.mark.parametrize("b_layout", ["dense", "transposed"])
def test_realigned_gemm_of_bytes(b_layout):
    a, b = random((70, 33), torch.float32), random((33, 19), torch.float32, b_layout)
    a, b = (20 * a).to(torch.int8), (20 * b).to(torch.int8)
    assert torch.equal(gemm.matmul_realigned(a, b), gemm.matmul_ref(a, b))


@runnable
@loops
def test_pointer_gemm_past_32_bit_offsets():
    # A 32-bit offset would wrap round into the first half, and so read a zero and not crash.
    memory = torch.empty(2**32 + 2**27, dtype=torch.int8, device=PLACE)
    a = memory.as_strided((32, 32), (1, 2**26 + 2**22), 2**31).fill_(1)
    memory[a.storage_offset() + 31 * a.stride(1) - 2**32 :][:32] = 0
    ones = torch.ones(32, 32, dtype=torch.int8, device=PLACE)
    for product in (gemm.matmul_pointer(a, ones), gemm.matmul_pointer(ones, a.T)):
        assert product.unique().tolist() == [32]


@pytest.mark.parametrize(
    ("kernel", "shapes", "message"),
    [
        (gemm.matmul, [(0, 64), (64, 64)], "empty"),
        (gemm.matmul_tma, [(64, 0), (0, 64)], "empty"),
        (tuned_attention.forward, [(0, 2, 64, 64)] * 3, "no queries"),
        (elementwise.rms_norm, [(2, 64), (8,)], "as many weights"),
    ],
)
def test_operands_that_are_refused(kernel, shapes, message):
    with pytest.raises(ValueError, match=message):
        kernel(*map(torch.empty, shapes))


@given(sizes(20_000), sizes(20_000), sizes(300), st.integers(1, 200))
def test_a_plan_covers_each_tile_once(m, n, steps, sm_count):
    stretches = waves.plan(m, n, steps, sm_count)
    (width,) = {one.width * one.parts for one in stretches}
    walked = [tile for one in stretches for tile in range(one.first, one.first + one.tiles)]
    assert walked == list(range(triton.cdiv(m, waves.ROWS) * triton.cdiv(n, width)))


def test_many_waves_take_wide_tiles():
    # At the pace of a first wave, seven of half the width would seem quicker than these four.
    assert [one.width for one in waves.plan(4301, 3454, 53, 132)] == [waves.WIDEST]


@pytest.mark.requires_gpu("fp8")
@few
@given(
    st.tuples(sizes(300), sizes(300), sizes(20)),
    st.sampled_from([torch.float8_e4m3fn, torch.float8_e5m2]),
)
def test_fp8_gemm(shape, dtype):
    m, n, k = shape[0], shape[1], 16 * shape[2]
    a, b = random((m, k), dtype), random((k, n), dtype, "transposed")
    assert product_mismatch(gemm.matmul(a, b), a, b) is None


@runnable
@loops
@pytest.mark.parametrize("tma", [False, True][: 1 + HAS_TMA], ids=lambda tma: f"tma={tma}")
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@few
@given(length=sizes(400), size=st.sampled_from([16, 32, 64, 128]), dtype=halves, layout=layouts)
@example(length=1, size=64, dtype=torch.float16, layout="dense")
@example(length=333, size=128, dtype=torch.float16, layout="dense")
def test_attention(length, size, dtype, layout, causal, tma):
    q, k, v = random((3, 1, 2, length, size), dtype, layout)
    ours = attention.flash_attention(q, k, v, causal, tma=tma)
    assert mismatch(ours, attention.attention_ref(q, k, v, causal)) is None


@runnable
@loops
@pytest.mark.parametrize("tma", [False, True][: 1 + HAS_TMA], ids=lambda tma: f"tma={tma}")
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
def test_attention_with_heads_of_256(causal, tma):
    q, k, v = random((3, 1, 4, 77, 256), HALVES[-1])
    args = q, k[:, :2], v[:, :2], causal
    ours = attention.flash_attention(*args, tma=tma)
    assert mismatch(ours, attention.attention_ref(*args)) is None


@runnable
@loops
@fewer
@given(sizes(200), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.booleans())
def test_grouped_queries(length, shared_heads, group, causal, mma_sync):
    q = random((2, shared_heads * group, length, 32), torch.float16)
    k, v = random((2, 2, shared_heads, length, 32), torch.float16).flip(-1)
    ours = attention.flash_attention(q, k, v, causal, mma_sync=mma_sync)
    assert mismatch(ours, attention.attention_ref(q, k, v, causal)) is None


@runnable
@loops
@fewer
@given(sizes(300).filter(lambda n: n > 1), st.sampled_from([16, 64, 128]), layouts, st.booleans())
@example(333, 128, "dense", True)
@example(256, 64, "dense", False)
def test_attention_backward(length, size, layout, causal):
    *inputs, d_out = random((4, 1, 2, length, size), torch.float16, layout)
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = tuned_attention.trainable(*inputs, causal)
    ours = attention_backward.gradients(inputs, d_out, out=out)
    assert mismatch(ours, attention_backward.gradients_ref(inputs, d_out, causal)) is None


def rounding_to_e4m3_as_torch_does():
    """The interpreter's own cast can lose the carry into the exponent, and so give 32 for 63."""
    convert = interpreter._convert_float

    def mended(values, source, target, rounding):
        if target != tl.float8e4nv:
            return convert(values, source, target, rounding)
        return torch.tensor(values).to(torch.float8_e4m3fn).view(torch.uint8).numpy()

    return patch.object(interpreter, "_convert_float", mended)


@runnable
@descriptors
@loops
@pytest.mark.skipif(not (INTERPRETED or current_device().has("fp8")), reason="needs fp8")
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@settings(max_examples=3)
@given(sizes(300), st.sampled_from([32, 64, 128]), st.integers(1, 2), st.sampled_from([0.01, 1, 3]))
@example(1, 64, 1, 1)
@example(128, 128, 1, 3)
@example(203, 128, 2, 1)
def test_fp8_attention(causal, length, size, group, scale):
    q = random((1, 2 * group, length, size), torch.float32) * scale
    k, v = random((2, 1, 2, length, size), torch.float32).flip(-1) * scale
    v[:, 1] *= 4  # so that each head's scale matters
    quantised = attention_fp8.quantise_heads(q, k, v)
    expect = attention.attention_ref(*attention_fp8.widened(*quantised), causal)
    with rounding_to_e4m3_as_torch_does():
        ours = attention_fp8.fp8_attention(*quantised, causal, dtype=HALVES[-1])
    assert mismatch(ours, expect, 0.04) is None


@runnable
@descriptors
@loops
@fewer
@given(st.tuples(sizes(300), sizes(300), sizes(20)), st.sampled_from([torch.int8, torch.float32]))
@example((300, 264, 9), torch.int8)
@example((300, 264, 9), torch.float32)
def test_products_with_four_byte_outputs(shape, dtype):
    m, n, k = shape[0], shape[1], 16 * shape[2]
    a, b = ((20 * random((rows, k), torch.float32)).to(dtype) for rows in (m, n))
    products = [gemm.matmul, *[gemm.matmul_tma] * (HAS_TMA and n % 4 == 0)]
    for product in products:
        assert mismatch(product(a, b.T), gemm.matmul_ref(a, b.T), least_rtol=TF32_RTOL) is None


@pytest.mark.requires_gpu
@given(sizes(300_000), sizes(33), st.sampled_from(["free", "bounded", "capped"]))
def test_hierarchy_and_occupancy(count, small, limit):
    words = torch.randint(2**31, (4 * count,), device=PLACE, dtype=torch.int32)
    assert torch.equal(hierarchy.sum_words(words, small), hierarchy.sum_words_ref(words, small))
    x = random((count, small), torch.float32)
    column = occupancy.gather(x)
    assert torch.equal(column, occupancy.gather_ref(x))
    repaired = occupancy.repair(column, small, limit=limit)
    assert mismatch(repaired, occupancy.repair_ref(column, small)) is None
    rows = random((small, occupancy.MIRRORED), torch.float32)
    shared_bytes = max(4096, current_device().shared_limit * small // 33)
    mirrored = occupancy.mirror(rows, shared_bytes=shared_bytes)
    assert torch.equal(mirrored, occupancy.mirror_ref(rows))


# Not under the interpreter, where the product's bfloat16 output is wrong.
@pytest.mark.parametrize(
    "quantise",
    [
        pytest.param(low_precision.to_mxfp4, marks=pytest.mark.requires_gpu("bf16")),
        pytest.param(low_precision.to_nvfp4, marks=pytest.mark.requires_gpu("fp4")),
    ],
)
@few
@given(m=sizes(300), n=sizes(300), tiles=st.integers(1, 3))
def test_fp4_gemm(quantise, m, n, tiles):
    a, b = (quantise(random((rows, 128 * tiles), torch.float32)) for rows in (m, n))
    assert mismatch(low_precision.fp4_matmul(a, b), low_precision.fp4_matmul_ref(a, b)) is None


@pytest.mark.requires_gpu
@given(sizes(300), sizes(300), st.integers(0, 33), st.booleans())
def test_probes(rows, columns, count, twin):
    x = random((rows, columns), torch.float32)
    assert torch.equal(probes.transpose(x, padded=twin), probes.transpose_ref(x))
    rings = random((probes.RING, columns), torch.float32)
    smoothed = probes.smooth_rings(rings, count, spill=twin)
    assert mismatch(smoothed, probes.smooth_rings_ref(rings, count)) is None
    args = (torch.randint(1000, (probes.TABLE,), device=PLACE, dtype=torch.int32), count, 3, rows)
    assert torch.equal(probes.strided_sum(*args), probes.strided_sum_ref(*args))


@triton.jit
def walk_tiles(out_ptr, tiles_m, tiles_n, GROUP: tl.constexpr):
    row, column = gemm.swizzled_tile(tl.program_id(0), tiles_m, tiles_n, GROUP)
    tl.store(out_ptr + 2 * tl.program_id(0), row)
    tl.store(out_ptr + 2 * tl.program_id(0) + 1, column)


@runnable
@settings(max_examples=25)
@given(sizes(19), sizes(7), st.sampled_from([1, 3, 8]))
def test_a_swizzle_visits_each_tile_once_a_band_at_a_time(tiles_m, tiles_n, group):
    out = torch.empty(tiles_m * tiles_n, 2, dtype=torch.int32, device=PLACE)
    walk_tiles[(len(out),)](out, tiles_m, tiles_n, group)
    visited = out.tolist()
    assert sorted(visited) == [[row, column] for row in range(tiles_m) for column in range(tiles_n)]
    assert visited == sorted(visited, key=lambda tile: (tile[0] // group, tile[1]))
