"""FP8, FP4 and INT4: fewer bytes, more products a clock where the GPU has a unit, and the cost."""

import functools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels.gemm import gemm
from perfsuite.kernels.quantized import four_bit, low_precision, quantise, scaled_fp8, tuned_fp8
from perfsuite.kernels.serving import gemv

pytestmark = pytest.mark.usefixtures("recent_triton")

over_fp8 = pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=["e4m3", "e5m2"]
)
# Each four-bit format: its quantiser in torch, its inverse, and its bytes a weight.
FOUR_BITS = {
    "mxfp4": (low_precision.to_mxfp4, low_precision.from_fp4, 1 / 2 + 1 / 32),
    "nvfp4": (low_precision.to_nvfp4, low_precision.from_fp4, 1 / 2 + 1 / 16),
    "int4": (low_precision.to_int4, low_precision.from_int4, 1 / 2 + 2 / 128),
}
SPANS = ["tensor", "row", "strip", "square"]


def premerge(*values):
    return pytest.param(*values, marks=pytest.mark.premerge)


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def on_meta(*shape):
    return torch.empty(shape, device="meta", dtype=torch.bfloat16)


def error_of(output, exact):
    return float((output.float() - exact.float()).norm() / exact.float().norm())


def measure_product(perf, card, name, fn, a, b):
    expect, work = gemm.matmul_ref(a, b), gemm.matmul_work(a, b)
    return perf.measure(fn, a, b, expect=expect, work=work, min_share=card.share(name), name=name)


@pytest.mark.requires_gpu("bf16", "fp8")
@pytest.mark.hopper
@over_fp8
@pytest.mark.parametrize("n", [4096, 8192])
def test_fp8(perf, card, n, dtype):
    """The same kernel on FP8 values runs at nearly twice its bf16 rate."""
    a, b = (torch.randn(n, n, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    # FP8 tensor cores want both operands dense along the depth, as a linear layer keeps them.
    a8, b8 = low_precision.to_fp8(a, dtype), low_precision.to_fp8(b, dtype).T
    bf16 = measure_product(perf, card, "bf16", gemm.matmul, a, b.T)
    tuned = measure_product(perf, card, "tuned", gemm.matmul, a8, b8)
    if dtype == torch.float8_e4m3fn:  # cuBLAS does not multiply two E5M2 matrices
        measure_product(perf, card, "cublas", gemm.cublas_for(a8), a8, b8)
    if current_device().has("tma"):  # the path of GPUs with FP8 but no TMA, such as the L4
        measure_product(perf, card, "pointer", gemm.matmul_pointer, a8, b8)
    tuned.assert_faster(bf16, card.bound(1.65, elsewhere=1))


def scaled(recipe, x, weights):
    return tuple(map(scaled_fp8.to_scaled, (x, weights), scaled_fp8.RECIPES[recipe]))


@pytest.mark.requires_gpu("bf16", "fp8")
@pytest.mark.hopper
@pytest.mark.parametrize("recipe", ["tensor", "channel", premerge("block")])
@pytest.mark.parametrize("n", [4096])
def test_scaled_fp8(perf, card, n, recipe):
    """Finer scales cost speed, and keep an outlier from flushing its neighbours to zero."""
    h100, h200 = (1.45, 1.45) if recipe == "block" else (1.6, 1.65)
    most_error = {"tensor": 0.14, "channel": 0.079, "block": 0.042}[recipe]
    x, weights = random(n, n), random(n, n)
    bf16 = measure_product(perf, card, "bf16", gemm.matmul, x, weights.T)
    operands = scaled(recipe, x, weights)
    expect, work = scaled_fp8.linear_ref(*operands), scaled_fp8.linear_work(*operands)

    def measure(name, fn):
        share = card.share(name)
        return perf.measure(fn, *operands, expect=expect, work=work, min_share=share, name=name)

    tuned = measure("tuned", tuned_fp8.linear)
    if recipe == "tensor" or current_device().has("wgmma"):  # elsewhere, torch may refuse
        measure("cublas", scaled_fp8.linear_cublas)
    # E4M3 spans five decades, so it takes the massive activations of a large model to hurt. The
    # weights ignore that channel, or it would drown the error of all the others.
    x[::4, 0], weights[:, 0] = 1e5, 0
    assert error_of(tuned_fp8.linear(*scaled(recipe, x, weights)), x @ weights.T) < most_error
    tuned.assert_faster(bf16, card.bound(h100, h200=h200, elsewhere=0.5))


def compare_quantisers(perf, card, kernel, in_torch, rtol=0):
    x = random(card.fit(card.past_l2(8192, 2 * 8192), 32 * 8192), 8192)
    expect = in_torch(x)
    work = quantise.quantise_work(x, expect)
    return [
        perf.measure(
            fn, x, expect=expect, rtol=rtol, work=work, min_share=card.share(name), name=name
        )
        for name, fn in (("tuned", kernel), ("eager", in_torch))
    ]


@pytest.mark.requires_gpu("bf16", "fp8")
@pytest.mark.hopper
@pytest.mark.parametrize("span", ["tensor", "row", premerge("strip"), "square"])
def test_quantise_fp8(perf, card, span):
    """One kernel finds the scales and rounds, in one pass. A scale for the tensor takes two."""
    kernel, in_torch = (
        functools.partial(module.to_scaled, span=span) for module in (quantise, scaled_fp8)
    )
    # Before Hopper, Triton goes to FP8 by way of float16, and so rounds twice.
    tuned, eager = compare_quantisers(perf, card, kernel, in_torch, card.bound(0, elsewhere=0.02))
    assert tuned.launches in (None, 3 if span == "tensor" else 1)
    tuned.assert_faster(eager, card.bound(6 if span == "tensor" else 11, elsewhere=2))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize("format", [premerge("mxfp4"), "nvfp4", "int4"])
def test_quantise_four_bits(perf, card, format):
    """One kernel scales, rounds and packs, to the same bits as torch's many passes."""
    kernel, in_torch = getattr(quantise, f"to_{format}"), FOUR_BITS[format][0]
    tuned, eager = compare_quantisers(perf, card, kernel, in_torch)
    h100, h200 = (64, 45) if format == "mxfp4" else (25, 24)
    tuned.assert_faster(eager, card.bound(h100, h200=h200, elsewhere=3))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize("tokens", [premerge(1), 8])
def test_four_bit_weights(perf, card, tokens):
    """Decoding only reads weights, so with a quarter of the bytes it must be far faster.

    An outlier coarsens its whole block, so the formats with smaller blocks lose less.
    """
    most_errors = {"mxfp4": 0.165, "nvfp4": 0.103, "int4": 0.275}
    depth = 8192  # with 28672 rows, the W1 of a model of 70 billion weights
    rows = card.fit(card.past_l2(28672, depth // 2), 32 * depth)
    x, weights = random(tokens, depth), random(rows, depth)
    weights.view(-1)[::509] *= 20
    exact, work = gemv.linear_ref(x, weights), gemv.linear_work(x, weights)
    bf16 = perf.measure(
        gemv.linear, x, weights, expect=exact, work=work, min_share=card.share("bf16"), name="bf16"
    )
    timings = []
    for name, (narrow, widen, bytes_a_weight) in FOUR_BITS.items():
        quantised = narrow(weights)
        packed = four_bit.pack(quantised)
        assert packed.codes.nbytes + packed.scales.nbytes == weights.numel() * bytes_a_weight
        timing = perf.measure(
            four_bit.linear,
            x,
            packed,
            expect=gemv.linear_ref(x.float(), widen(quantised)),
            work=four_bit.linear_work(x, packed),
            min_share=card.share(name),
            name=name,
        )
        timings.append(timing)
        assert error_of(four_bit.linear(x, packed), exact) < most_errors[name], name
    for timing in timings:
        timing.assert_faster(bf16, card.bound(2.85, h200=2.6, elsewhere=1.3))


def measure_fp4(perf, card, n, to_fp4, bytes_a_value):
    a, b = (to_fp4(torch.randn(n, n, device="cuda")) for _ in range(2))
    assert a.codes.nbytes + a.scales.nbytes == n * n * bytes_a_value
    perf.measure(
        low_precision.fp4_matmul,
        a,
        b,
        expect=low_precision.fp4_matmul_ref(a, b),
        work=low_precision.fp4_matmul_work(a, b),
        min_share=card.share(),
    )


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.perf_note("emulated on the bf16 units")
@pytest.mark.parametrize("n", [4096])
def test_mxfp4_emulated(perf, card, n):
    """With no FP4 unit, each tile is widened to bf16: it saves bytes, but no arithmetic."""
    if current_device().has("fp4"):
        pytest.skip("this GPU has an FP4 unit, so MXFP4 is not emulated")
    measure_fp4(perf, card, n, low_precision.to_mxfp4, 17 / 32)


@pytest.mark.requires_gpu("fp4")
@pytest.mark.blackwell
@pytest.mark.parametrize("n", [4096, 8192])
def test_mxfp4_native(perf, card, n):
    """The FP4 unit multiplies four-bit values and applies their block scales itself."""
    measure_fp4(perf, card, n, low_precision.to_mxfp4, 17 / 32)


@pytest.mark.requires_gpu("fp4")
@pytest.mark.blackwell
@pytest.mark.parametrize("n", [4096, 8192])
def test_nvfp4_native(perf, card, n):
    """NVFP4 spends a little more on its scales: one in FP8 for every 16 values."""
    measure_fp4(perf, card, n, low_precision.to_nvfp4, 9 / 16)


@over_fp8
@pytest.mark.parametrize("kernel", ["tuned", "pointer"])
def test_fp8_code(codegen, fp8_target, kernel, dtype):
    """FP8 values must reach the FP8 units, not be widened for the 16-bit ones."""
    a = torch.empty(8192, 8192, dtype=dtype, device="meta")
    fn = gemm.matmul if kernel == "tuned" else gemm.matmul_pointer
    code = codegen.compile(fn, a, a.T, target=fp8_target.name)
    assert code.uses("fp8")
    assert code.uses(fp8_target.mma)
    assert code.uses(fp8_target.copy if kernel == "tuned" else "cp_async")
    assert code.spill_bytes == 0


def compile_fp4(codegen, target, to_fp4):
    a = to_fp4(torch.empty(4096, 4096, device="meta"))
    return codegen.compile(low_precision.fp4_matmul, a, a, target=target.name)


def test_mxfp4_code(codegen, target):
    """MXFP4 is native on both Blackwells, and runs on the 16-bit tensor cores elsewhere."""
    code = compile_fp4(codegen, target, low_precision.to_mxfp4)
    assert code.uses("fp4") == target.fp4
    assert code.uses(target.mma)
    assert code.spill_bytes == 0


def test_nvfp4_code(codegen, fp4_target):
    """NVFP4 is native on both Blackwells."""
    code = compile_fp4(codegen, fp4_target, low_precision.to_nvfp4)
    assert code.uses("fp4")
    assert code.spill_bytes == 0


@pytest.mark.parametrize("recipe", scaled_fp8.RECIPES)
def test_scaled_fp8_code(codegen, fp8_target, recipe):
    """Scales must not push the product off the FP8 units, or its sums out of the registers."""
    operands = scaled(recipe, on_meta(4096, 4096), on_meta(4096, 4096))
    code = codegen.compile(tuned_fp8.linear, *operands, target=fp8_target.name)
    assert code.uses("fp8")
    assert code.uses(fp8_target.mma)
    assert code.uses(fp8_target.copy)
    assert code.spill_bytes == 0


@pytest.mark.parametrize("span", SPANS)
def test_quantise_fp8_code(codegen, fp8_target, span):
    """A span stays in registers between finding its scale and rounding it."""
    code = codegen.compile(quantise.to_scaled, on_meta(8192, 8192), span, target=fp8_target.name)
    assert (code.load_width, code.spill_bytes) == (16, 0)


@pytest.mark.parametrize("format", FOUR_BITS)
def test_quantise_four_bits_code(codegen, target, format):
    """Rounding is done on the bits, so it needs neither an FP4 nor an FP8 cast."""
    kernel = getattr(quantise, f"to_{format}")
    code = codegen.compile(kernel, on_meta(8192, 8192), target=target.name)
    assert (code.load_width, code.spill_bytes) == (16, 0)


@pytest.mark.parametrize("format", FOUR_BITS)
def test_four_bit_weights_code(codegen, target, format):
    """Weights are widened in registers, and the tensor cores do the sums."""
    packed = four_bit.pack(FOUR_BITS[format][0](on_meta(28672, 8192)))
    code = codegen.compile(four_bit.linear, on_meta(1, 8192), packed, target=target.name)
    assert code.uses("mma_sync")
    assert (code.load_width, code.spill_bytes) == (16, 0)
