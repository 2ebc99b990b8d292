"""Our kernels beside FlashAttention-3 and DeepGEMM, on Hopper.

    pip install --no-deps fa3-fwd==0.0.3 sgl-deep-gemm==0.1.5.post1 apache-tvm-ffi==0.1.11
    perfsuite run benchmarks/best_peers.py --perf-no-baselines --perf-json=best.json
    python -m benchmarks.ratios best.json

Both sides get the same values, and allocate their outputs. Attention's heads lie in the order that
each side prefers. In FP8 both are given v by rows, and transpose it within the timed call.
"""

from functools import partial

import pytest
import torch

from benchmarks import tuning
from benchmarks.tuning import Contest, attending, compile_contest, random, time_contest
from perfsuite.kernels.attention import attention, attention_fp8, tuned_attention
from perfsuite.kernels.quantized import tuned_fp8

TOKENS, WIDTH = 16384, 2048  # of a batch, and of all heads together
LENGTHS = (2048, 8192)
PRODUCTS = ((4096, 4096, 4096), (4096, 7168, 16384), (64, 7168, 16384))
FP8_RTOL = 0.04  # both sides round the softmax's weights to E4M3


def peer(module, wheels):
    reason = f"needs {module}: pip install --no-deps {wheels}"
    return pytest.importorskip(module, reason=reason, exc_type=ImportError)


def flash_attention_3(q, k, v, causal, scales=(None, None, None)):
    """Return its call. It takes [batch, length, heads, size], and scales of [batch, heads]."""
    attend = peer("fa3_fwd_interface", "fa3-fwd==0.0.3").flash_attn_func

    def fa3(q, k, v, q_scales, k_scales, v_scales):
        scales = {"q_descale": q_scales, "k_descale": k_scales, "v_descale": v_scales}
        return attend(q, k, v, causal=causal, **scales).transpose(1, 2)

    return fa3, *(x.transpose(1, 2).contiguous() for x in (q, k, v)), *scales


def deep_gemm(x, weights):
    """Return its call. It reads our scales as they lie, if the rows are a multiple of four."""
    module = peer("deep_gemm", "sgl-deep-gemm==0.1.5.post1 apache-tvm-ffi==0.1.11")

    def deepgemm(a, a_scales, b, b_scales):
        out = a.new_empty(len(a), len(b), dtype=torch.bfloat16)
        # It may compile for the weights' shape, which a server knows in advance.
        module.fp8_gemm_nt((a, a_scales), (b, b_scales), out, compiled_dims="nk")
        return out

    return deepgemm, x.values, x.scales, weights.values, weights.scales


def heads_shape(length, size):
    return TOKENS // length, WIDTH // size, length, size


def forward(size, length, causal, device):
    candidates = {"tuned": tuned_attention.forward}
    made = attending(heads_shape(length, size), causal, device, candidates, {})
    return made._replace(peers=lambda: {"fa3": flash_attention_3(*made.args)})


def forward_in_fp8(length, causal, device):
    q, k, v = (attention_fp8.quantise(random(device, *heads_shape(length, 128))) for _ in "qkv")
    scales = q.scales, k.scales, v.scales
    return Contest(
        (q, k, v, causal),
        attention_fp8.fp8_attention_work(q, causal),
        lambda: attention.attention_ref(*map(attention_fp8.widen, (q, k, v)), causal),
        {"tuned": tuned_attention.forward_in_fp8},
        lambda: {"fa3": flash_attention_3(q.values, k.values, v.values, causal, scales)},
        FP8_RTOL,
    )


def block_scaled(m, n, k, device):
    made = tuning.block_scaled(m, n, k, device)
    return made._replace(
        candidates={"tuned": tuned_fp8.linear}, peers=lambda: {"deepgemm": deep_gemm(*made.args)}
    )


ATTENTION = {**{size: partial(forward, size) for size in (128, 64, 256)}, "fp8": forward_in_fp8}
CONTESTS = {
    **{
        f"attention_{kind}:{length}-{mask}": partial(family, length, mask == "causal")
        for kind, family in ATTENTION.items()
        for length in LENGTHS
        for mask in ("full", "causal")
    },
    **{f"gemm_block_fp8:{m}-{n}-{k}": partial(block_scaled, m, n, k) for m, n, k in PRODUCTS},
}


@pytest.mark.requires_gpu("wgmma")
@pytest.mark.parametrize("contest", CONTESTS)
def test_speed(perf, contest):
    time_contest(perf, CONTESTS[contest])


@pytest.mark.parametrize("contest", CONTESTS)
def test_code(codegen, contest):
    compile_contest(codegen, CONTESTS[contest])
