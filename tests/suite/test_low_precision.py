"""FP8 and FP4 products: fewer bits a value, and more products a clock where the card has a unit."""

import functools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels import gemm, low_precision


def measure_product(perf, card, name, fn, a, b):
    expect, work = gemm.matmul_ref(a, b), gemm.matmul_work(a, b)
    return perf.measure(fn, a, b, expect=expect, work=work, min_share=card.share(name), name=name)


@pytest.mark.requires_gpu("bf16", "fp8")
@pytest.mark.hopper
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=["e4m3", "e5m2"])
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


def measure_mxfp4(perf, card, n):
    a, b = (low_precision.to_mxfp4(torch.randn(n, n, device="cuda")) for _ in range(2))
    assert a.codes.nbytes + a.scales.nbytes == n * n * 17 / 32
    perf.measure(
        low_precision.mxfp4_matmul,
        a,
        b,
        expect=low_precision.mxfp4_matmul_ref(a, b),
        work=low_precision.mxfp4_matmul_work(a, b),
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
    measure_mxfp4(perf, card, n)


@pytest.mark.requires_gpu("fp4")
@pytest.mark.blackwell
@pytest.mark.parametrize("n", [4096, 8192])
def test_mxfp4_native(perf, card, n):
    """The FP4 unit multiplies four-bit values and applies their block scales itself."""
    measure_mxfp4(perf, card, n)
