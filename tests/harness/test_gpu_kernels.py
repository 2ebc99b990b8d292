"""The kernels at the ragged shapes that the suite's round ones never reach."""

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels import attention, elementwise, gemm, low_precision, probes
from perfsuite.timing.check import mismatch

pytestmark = pytest.mark.requires_gpu


def random(*shape, dtype=torch.float16):
    torch.manual_seed(sum(shape))
    return torch.randn(shape, device="cuda").to(dtype)


@pytest.mark.parametrize("shape", [(1, 1), (7, 1000)])
def test_elementwise(shape):
    x, weight = random(*shape), random(shape[1])
    ids = torch.randint(shape[0], (2, 5), device="cuda")
    for name, args in (
        ("relu_scale_bias", (x, 1.5, 0.25)),
        ("softmax", (x,)),
        ("rms_norm", (x, weight)),
        ("embedding", (ids, x)),
    ):
        ours, reference = getattr(elementwise, name), getattr(elementwise, f"{name}_ref")
        assert mismatch(ours(*args), reference(*args)) is None, name


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (1300, 520, 200), (129, 257, 65)])
def test_gemm(m, n, k, by_columns):
    a, b = random(m, k), random(n, k).T if by_columns else random(k, n)
    assert mismatch(gemm.matmul(a, b), a.float() @ b.float()) is None


@pytest.mark.requires_gpu("cp_async")
@pytest.mark.parametrize("tma", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("length", [3, 333])
def test_attention(length, causal, tma):
    if tma and not current_device().has("tma"):
        pytest.skip("needs tma")
    q, k, v = random(3, 2, 3, length, 64)
    ours = attention.flash_attention(q, k, v, causal, tma=tma)
    assert mismatch(ours, attention.attention_ref(q, k, v, causal)) is None


@pytest.mark.requires_gpu("bf16")
def test_mxfp4():
    a, b = low_precision.to_mxfp4(random(130, 256)), low_precision.to_mxfp4(random(70, 256))
    assert mismatch(low_precision.mxfp4_matmul(a, b), low_precision.mxfp4_matmul_ref(a, b)) is None


@pytest.mark.parametrize("twin", [False, True])
def test_probes(twin):
    x = random(probes.RING, 1001, dtype=torch.float32)
    assert mismatch(probes.smooth_rings(x, 5, spill=twin), probes.smooth_rings_ref(x, 5)) is None
    assert torch.equal(probes.transpose(x, padded=twin), x.T)
