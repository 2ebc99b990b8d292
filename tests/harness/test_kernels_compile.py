"""The suite's kernels compile for the cards that the project cannot run, and fit them."""

from pathlib import Path

import pytest
import torch
import triton
from cards import A100, B200, H100, L4, RTX_5090
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import perfsuite
from perfsuite.gpu.cuda_source import compile_cubin
from perfsuite.kernels import attention, elementwise, gemm, low_precision


@pytest.fixture(params=[A100, L4, H100, B200, RTX_5090], ids=lambda card: f"sm_{card.capability}")
def target(request):
    return request.param


@pytest.fixture
def ptx_of(target, monkeypatch):
    """Call a launcher as if on the target, compiling its kernel instead of launching it."""

    class Driver:
        def get_current_target(self):
            return GPUTarget("cuda", target.capability, 32)

        def get_current_device(self):
            return target.name  # Triton caches kernels by this, so a real GPU's stay apart

        def get_current_stream(self, device):
            return 0

    compiled, run = [], JITFunction.run

    def compile_only(self, *args, warmup, **kwargs):
        compiled.append(run(self, *args, warmup=True, **kwargs))

    monkeypatch.setattr(triton.runtime.driver, "_active", Driver())
    monkeypatch.setattr(JITFunction, "run", compile_only)
    for module in (attention, gemm):
        monkeypatch.setattr(module, "current_device", lambda: target)

    def ptx_of(launcher, *args, **kwargs):
        launcher(*args, **kwargs)
        kernel = compiled.pop()
        assert kernel.metadata.shared <= target.shared_limit
        return kernel.asm["ptx"]

    return ptx_of


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_elementwise_kernels_load_16_bytes_at_a_time(ptx_of):
    x = meta(4096, 8192)
    for launcher, args in (
        (elementwise.relu_scale_bias, (x, 1.5, 0.25)),
        (elementwise.softmax, (x,)),
        (elementwise.rms_norm, (x, meta(8192))),
        (elementwise.embedding, (meta(64, dtype=torch.int64), x)),
    ):
        ptx = ptx_of(launcher, *args)
        assert "ld.global.v4" in ptx or "ld.global.v8" in ptx


def test_gemm_takes_tma_only_where_the_card_has_it(ptx_of, target):
    ptx = ptx_of(gemm.matmul, meta(4096, 4096), meta(4096, 4096))
    assert ("cp.async.bulk.tensor" in ptx) == target.has("tma")
    assert ("wgmma" in ptx) == target.has("wgmma")


def test_pointer_gemm_is_pipelined(ptx_of):
    assert "cp.async.cg" in ptx_of(gemm.matmul_pointer, meta(4096, 4096), meta(4096, 4096))


def test_fp8_gemm_multiplies_in_fp8(ptx_of, target):
    if not target.has("fp8"):
        pytest.skip("the target has no FP8")
    a = meta(4096, 4096, dtype=torch.float8_e4m3fn)
    ptx = ptx_of(gemm.matmul, a, a.T)
    assert "e4m3.e4m3" in ptx or "kind::f8f6f4" in ptx


@pytest.mark.parametrize(("head_size", "causal"), [(64, False), (128, True)])
def test_attention_takes_tma_only_where_the_card_has_it(ptx_of, target, head_size, causal):
    q = meta(4, 16, 4096, head_size)
    ptx = ptx_of(attention.flash_attention, q, q, q, causal)
    assert ("cp.async.bulk.tensor" in ptx) == target.has("tma")


def test_mxfp4_is_native_exactly_where_the_suite_says_so(ptx_of, target):
    a = low_precision.MXFP4(meta(4096, 2048, dtype=torch.uint8), meta(4096, 128, dtype=torch.uint8))
    assert ("block_scale" in ptx_of(low_precision.mxfp4_matmul, a, a)) == target.has("fp4")


def test_cuda_sources_compile(target):
    sources = list(Path(perfsuite.__file__).parent.rglob("*.cu"))
    assert len(sources) >= 2
    for source in sources:
        assert compile_cubin(source, target.capability).startswith(b"\x7fELF")


def test_a_compile_error_shows_the_compilers_words(tmp_path):
    source = tmp_path / "broken.cu"
    source.write_text("__global__ void broken() { missing(); }")
    with pytest.raises(RuntimeError, match=r'(?s)broken.cu does not compile.*"missing"'):
        compile_cubin(source, 90)
