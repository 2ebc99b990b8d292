"""FP8 and FP4 products: fewer bits a value, and more products a clock where the card has a unit."""

import functools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels import gemm, low_precision

over_fp8 = pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=["e4m3", "e5m2"]
)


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
        one = torch.ones((), device="cuda")
        cublas = functools.partial(
            torch._scaled_mm,
            scale_a=one,
            scale_b=one,
            out_dtype=torch.bfloat16,
            use_fast_accum=current_device().has("wgmma"),  # as Triton accumulates there
        )
        measure_product(perf, card, "cublas", cublas, a8, b8)
    if current_device().has("tma"):  # the path of cards with FP8 but no TMA, such as the L4
        measure_product(perf, card, "pointer", gemm.matmul_pointer, a8, b8)
    tuned.assert_faster(bf16, card.bound(1.65, elsewhere=1))


def measure_fp4(perf, card, n, quantise, bytes_a_value):
    a, b = (quantise(torch.randn(n, n, device="cuda")) for _ in range(2))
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
        pytest.skip("this card has an FP4 unit, so MXFP4 is not emulated")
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


def compile_fp4(codegen, target, quantise):
    a = quantise(torch.empty(4096, 4096, device="meta"))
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
