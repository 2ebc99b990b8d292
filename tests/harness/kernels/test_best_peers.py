"""The peers' calls, against stand-ins that compute what each peer's interface says it does."""

import sys
from types import SimpleNamespace

import pytest

from perfsuite.gpu import triton_release
from perfsuite.kernels.attention.attention import attention_ref
from perfsuite.timing.check.compare import mismatch

if reason := triton_release.too_old_for_tuned_kernels():
    pytest.skip(reason, allow_module_level=True)

from benchmarks import best_peers, ratios


def flash_attn_func(q, k, v, *, causal, q_descale, k_descale, v_descale):
    assert all(x.stride(-1) == 1 for x in (q, k, v))
    wide = (
        x.float().transpose(1, 2) * (1 if scales is None else scales[..., None, None])
        for x, scales in ((q, q_descale), (k, k_descale), (v, v_descale))
    )
    return attention_ref(*wide, causal).transpose(1, 2).bfloat16()


def fp8_gemm_nt(a, b, d, compiled_dims):
    (a, a_scales), (b, b_scales) = a, b
    assert a_scales.stride() == (1, len(a))  # or else the call would transpose them
    assert b_scales.is_contiguous()
    b_scales = b_scales.repeat_interleave(128, 0)
    a, b = (x.float() * s.repeat_interleave(128, 1) for x, s in ((a, a_scales), (b, b_scales)))
    d.copy_(a @ b.T)


@pytest.fixture(
    params=[
        lambda: best_peers.forward(64, 48, True, "cpu"),
        lambda: best_peers.forward_in_fp8(48, True, "cpu"),
        lambda: best_peers.block_scaled(8, 256, 384, "cpu"),
    ],
    ids=["attention", "fp8", "gemm"],
)
def contest(request, monkeypatch):
    monkeypatch.setattr(best_peers, "TOKENS", 96)
    return request.param()


def test_a_peer_is_given_the_same_problem(contest, monkeypatch):
    stand_in = SimpleNamespace(flash_attn_func=flash_attn_func, fp8_gemm_nt=fp8_gemm_nt)
    for module in ("fa3_fwd_interface", "deep_gemm"):
        monkeypatch.setitem(sys.modules, module, stand_in)
    ((name, (fn, *args)),) = contest.peers().items()
    assert name in ratios.PEERS
    assert mismatch(fn(*args), contest.expect()) is None


def test_a_missing_peer_skips_and_names_its_wheel(contest, monkeypatch):
    for module in ("fa3_fwd_interface", "deep_gemm"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(pytest.skip.Exception, match=r"pip install --no-deps \S+=="):
        contest.peers()
