"""Our kernels and their candidates beside FlashAttention-3 and DeepGEMM, on Hopper.

    pip install --no-deps fa3-fwd==0.0.3 sgl-deep-gemm==0.1.5.post1 apache-tvm-ffi==0.1.11
    CUDA_VISIBLE_DEVICES= perfsuite run benchmarks/best_peers.py -n auto -m "not requires_gpu"
    perfsuite run benchmarks/best_peers.py -m requires_gpu --perf-no-baselines --perf-json=best.json
    python -m benchmarks.ratios best.json

The case named `tuned` is what the suite runs. Both sides get the same values, each in the layout
that it prefers, and allocate their outputs. In FP8 that favours ours: it is given v transposed,
and the `interleaved` cases with its keys reordered too. FlashAttention-3 does both as it goes.
"""

from functools import partial

import pytest
import torch

from benchmarks.hopper_candidates import FP8_PLANS, NARROW_TILINGS, PLANS, WIDE_TILINGS, name
from benchmarks.tuning import Contest, attending, compile_contest, random, time_contest
from perfsuite.kernels.attention import attention, attention_fp8, tuned_attention
from perfsuite.kernels.attention.hopper_attention import specialised_attention
from perfsuite.kernels.attention.hopper_attention_fp8 import interleave, specialised_fp8_attention
from perfsuite.kernels.quantized import scaled_fp8
from perfsuite.kernels.quantized.hopper_scaled_fp8 import specialised_linear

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
    for plan in PLANS[size]:
        candidates[f"specialised-{name(plan)}"] = partial(specialised_attention, plan=plan)
    made = attending(heads_shape(length, size), causal, device, candidates, {})
    return made._replace(peers=lambda: {"fa3": flash_attention_3(*made.args)})


def forward_in_fp8(length, causal, device):
    q, k, v = attention_fp8.quantise_heads(
        *(random(device, *heads_shape(length, 128)) for _ in "qkv")
    )
    scales, interleaved = (q.scales, k.scales, v.scales), interleave(v)
    candidates = {
        "tuned": attention_fp8.fp8_attention,
        f"specialised-{name(FP8_PLANS[0])}": partial(specialised_fp8_attention, plan=FP8_PLANS[0]),
    }
    for plan in FP8_PLANS:
        attend = partial(specialised_fp8_attention, plan=plan)
        candidates[f"interleaved-{name(plan)}"] = attend, q, k, interleaved, causal
    return Contest(
        (q, k, v, causal),
        attention_fp8.fp8_attention_work(q, causal),
        lambda: attention.attention_ref(*attention_fp8.widened(q, k, v), causal),
        candidates,
        lambda: {"fa3": flash_attention_3(q.values, k.values, v.values.mT, causal, scales)},
        FP8_RTOL,
    )


def block_scaled(m, n, k, device):
    sides = random(device, m, k), random(device, n, k)
    args = tuple(map(scaled_fp8.to_scaled, sides, scaled_fp8.RECIPES["block"]))
    # The launcher's own choice is the first of these tilings, under one name for every shape.
    candidates = {"tuned": scaled_fp8.linear, "specialised": specialised_linear}
    for tiling in (NARROW_TILINGS if m <= 64 else WIDE_TILINGS)[1:]:
        candidates[f"specialised-{name(tiling)}"] = partial(specialised_linear, tiling=tiling)
    return Contest(
        args,
        scaled_fp8.linear_work(*args),
        partial(scaled_fp8.linear_ref, *args),
        candidates,
        lambda: {"deepgemm": deep_gemm(*args)},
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
