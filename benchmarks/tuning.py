"""The search behind the suite's fixed configurations: each candidate beside the vendor's kernel.

    CUDA_VISIBLE_DEVICES= perfsuite run benchmarks/tuning.py -n auto -m "not requires_gpu"
    perfsuite run benchmarks/tuning.py -m requires_gpu --perf-json=tuning.json
    python -m benchmarks.ratios tuning.json

The first compiles them all, on every core, and shows which spill. Add `-k forward` or the like for
one family. It needs Hopper.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch.nn.attention import SDPBackend

from benchmarks import rms_norm_candidates
from perfsuite import Work
from perfsuite.kernels import elementwise, shapes
from perfsuite.kernels.attention import (
    attention,
    attention_backward,
    attention_fp8,
    hopper_attention_fp8,
    tuned_attention,
)
from perfsuite.kernels.attention.attention import Blocking
from perfsuite.kernels.attention.attention_backward import Walk
from perfsuite.kernels.attention.hopper_attention import PLANS, specialised_attention
from perfsuite.kernels.attention.hopper_attention_backward import specialised_backward
from perfsuite.kernels.gemm import gemm
from perfsuite.kernels.gemm.alignment import realigned
from perfsuite.kernels.gemm.gemm import Tiling
from perfsuite.kernels.quantized import scaled_fp8
from perfsuite.kernels.quantized.hopper_scaled_fp8 import TILINGS, specialised_linear

CUDNN = partial(attention.torch_attention, backend=SDPBackend.CUDNN_ATTENTION)
FLASH = partial(attention.torch_attention, backend=SDPBackend.FLASH_ATTENTION)
# Two shapes that fill one wave, each with its ragged neighbours.
DEEP_PRODUCTS = [
    *((1024, 1024, 6144), (1024, 1023, 6143), (1024, 1025, 6144), (1025, 1025, 6145)),
    *((1024, 2048, 6144), (1024, 2049, 6144), (1025, 2049, 6145)),
]


class Contest(NamedTuple):
    args: tuple
    work: Work
    expect: Callable[[], object]
    candidates: dict[str, Callable | tuple]  # a function of `args`, or one with its own arguments
    peers: Callable[[], dict[str, tuple]]  # each a function and its arguments
    rtol: float | None = None

    def calls(self):
        named = self.candidates.items()
        return {name: (one, *self.args) if callable(one) else one for name, one in named}


def each(kind, fn, keyword, settings):
    """Name a candidate for each setting, as in tma-128-256-64-8-3-8."""
    return {"-".join(map(str, (kind, *one))): partial(fn, **{keyword: one}) for one in settings}


def random(device, *shape):
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def product(shape, dtype, device):
    m, n, k = shape
    a, b = random(device, m, k).to(dtype), random(device, n, k).to(dtype).T
    depth = 128 // dtype.itemsize
    if m * n <= 2**21:  # too few wide tiles for the SMs
        tilings = [Tiling(128, 128, depth, 8, 5), Tiling(128, 64, depth, 8, 6)]
    else:
        tilings = [Tiling(128, 256, depth, 8, 4, 16), Tiling(256, 128, depth, 8, 3, 8)]
    tilings.append(Tiling(128, 256, depth, 8, 3, 8))
    candidates = {"tuned": gemm.matmul, **each("tma", gemm.matmul_tma, "tiling", tilings)}
    expect, work = partial(gemm.matmul_ref, a, b), gemm.matmul_work(a, b)
    return Contest((a, b), work, expect, candidates, lambda: {"cublas": (gemm.cublas_for(a), a, b)})


def ragged_product(side, device):
    made = product((side, side, side), torch.bfloat16, device)
    return made._replace(candidates={"tuned": gemm.matmul, "pointer": gemm.matmul_pointer})


def product_by_rows(m, n, k, device, candidates):
    a, b = random(device, m, k), random(device, k, n)
    expect, work = partial(gemm.matmul_ref, a, b), gemm.matmul_work(a, b)
    return Contest((a, b), work, expect, candidates, lambda: {"cublas": (gemm.cublas_matmul, a, b)})


def small_and_deep(m, n, k, device):
    """Here a copy of the operands, and one more wave of tiles, each cost the most."""
    return product_by_rows(m, n, k, device, {"tuned": gemm.matmul})


def widths(n, device):
    """Whole waves of each width give the step times of `waves.py`."""
    made = product((16 * 128, n, 8192), torch.bfloat16, device)
    settings = [(256, 64, 8, 4), (128, 64, 8, 5), (64, 64, 4, 8), (64, 64, 8, 6)]
    tilings = [Tiling(128, *one, 16) for one in settings]
    candidates = {"tuned": gemm.matmul, **each("tma", gemm.matmul_tma, "tiling", tilings)}
    return made._replace(candidates=candidates)


def half_aligned(m, device):
    """Rows of b on 16-byte boundaries alone: from how many rows of a does a copy repay?"""
    candidates = {
        "as-it-lies": gemm.matmul_tma,
        "copied": lambda a, b: gemm.matmul_tma(a, realigned(a, b, 32)[1][:, : b.shape[1]]),
    }
    return product_by_rows(m, 4104, 4096, device, candidates)


def block_scaled(m, n, k, device):
    """Whole waves of each tiling give the step times of `hopper_scaled_fp8.py`."""
    sides = random(device, m, k), random(device, n, k)
    args = tuple(map(scaled_fp8.to_scaled, sides, scaled_fp8.RECIPES["block"]))
    return Contest(
        args,
        scaled_fp8.linear_work(*args),
        partial(scaled_fp8.linear_ref, *args),
        each("specialised", specialised_linear, "tiling", TILINGS),
        lambda: {"cublas": (scaled_fp8.linear_cublas, *args)},
    )


def attending(shape, causal, device, candidates, peers):
    args = (*(random(device, *shape) for _ in "qkv"), causal)
    expect, work = (
        partial(attention.attention_ref, *args),
        attention.attention_work(args[0], causal),
    )
    given = {name: (peer, *args) for name, peer in peers.items()}
    return Contest(args, work, expect, candidates, lambda: given)


def forward(shape, causal, device):
    candidates = {"plain": attention.flash_attention, "specialised": specialised_attention}
    return attending(shape, causal, device, candidates, {"cudnn": CUDNN})


def part_filled(shape, causal, device):
    """Where these cross sets the choices of `tuned_attention.forward` and of `quickest`."""
    small_tiles = partial(attention.flash_attention, blocking=tuned_attention.SMALL_TILES)
    candidates = {"small-tiles": small_tiles}
    for plan in PLANS[shape[3]]:
        candidates[f"{plan.groups}-warpgroups"] = partial(specialised_attention, plan=plan)
    return attending(shape, causal, device, candidates, {"cudnn": CUDNN})


def ampere_style(device):
    twin = partial(attention.flash_attention, tma=False, mma_sync=True)
    settings = [(64, 64, 4, 2), (128, 32, 4, 3), (128, 64, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2)]
    candidates = each("ampere", twin, "blocking", [Blocking(*one) for one in settings])
    return attending(shapes.ATTENTION[4096], False, device, candidates, {"flash": FLASH})


def forward_in_fp8(device):
    q, k, v = (random(device, *shapes.ATTENTION[4096]) for _ in "qkv")
    args = attention_fp8.quantise_heads(q, k, v)
    settings = [(128, 128, 8, 2), (128, 64, 4, 2), (128, 64, 8, 3), (64, 128, 4, 2), (64, 64, 4, 3)]
    return Contest(
        args,
        attention_fp8.fp8_attention_work(args[0]),
        lambda: attention.attention_ref(*attention_fp8.widened(*args)),
        each("fp8", attention_fp8.fp8_attention, "blocking", [Blocking(*one) for one in settings]),
        lambda: {"cudnn": (CUDNN, q, k, v, False)},
        rtol=0.08,  # cuDNN's inputs are not rounded to FP8, and the reference's are
    )


def specialised_in_fp8(length, causal, device):
    """`quickest` chooses between these too."""
    q, k, v = (random(device, 1, 16, length, 128) for _ in "qkv")
    args = tuple(map(attention_fp8.quantise, (q, k, v)))
    attend = hopper_attention_fp8.specialised_fp8_attention
    return Contest(
        (*args, causal),
        attention_fp8.fp8_attention_work(args[0], causal),
        lambda: attention.attention_ref(*map(attention_fp8.widen, args), causal),
        {
            f"{one.groups}-warpgroups": partial(attend, plan=one)
            for one in hopper_attention_fp8.PLANS
        },
        lambda: {"cudnn": (CUDNN, q, k, v, causal)},
        rtol=0.08,
    )


def backward(shape, causal, device):
    q, k, v, d_out = (random(device, *shape) for _ in range(4))
    log_sums = q.new_empty(shape[:-1], dtype=torch.float32)
    out = attention.flash_attention(q, k, v, causal, log_sums=log_sums) if device == "cuda" else q

    def peer(attend):
        inputs = [x.clone().requires_grad_() for x in (q, k, v)]
        return partial(attention_backward.gradients, out=attend(*inputs, causal)), inputs, d_out

    wide = Walk(128, 64, warps=8, stages=2), Walk(128, 64, warps=8, stages=3)
    return Contest(
        (q, k, v, out, log_sums, d_out, causal),
        attention_backward.gradients_work(q, causal, recomputed=True),
        partial(attention_backward.gradients_ref, (q, k, v), d_out, causal),
        {
            "plain": attention_backward.flash_backward,
            "plain-wide": partial(attention_backward.flash_backward, walks=wide),
            "specialised": specialised_backward,
        },
        lambda: {"cudnn": peer(CUDNN), "flash": peer(FLASH)},
    )


def rms_norm(width, dtype, device):
    x, weight = random(device, 2**27 // width, width).to(dtype), random(device, width).to(dtype)
    return Contest(
        (x, weight),
        elementwise.rms_norm_work(x, weight),
        partial(elementwise.rms_norm_ref, x, weight),
        {"tuned": elementwise.rms_norm, **rms_norm_candidates.CANDIDATES},
        lambda: {"compiled": (torch.compile(elementwise.rms_norm_ref, dynamic=False), x, weight)},
    )


CONTESTS = {
    **{
        f"{family}:{name}": partial(product, shape, dtype)
        for family, dtype in (("gemm_bf16", torch.bfloat16), ("gemm_e4m3", torch.float8_e4m3fn))
        for name, shape in shapes.PRODUCTS.items()
    },
    **{
        f"{family.__name__}:{length}-{mask}": partial(family, shape, mask == "causal")
        for family in (forward, backward)
        for length, shape in shapes.ATTENTION.items()
        for mask in ("full", "causal")
    },
    **{f"gemm_ragged:{side}": partial(ragged_product, side) for side in (513, 1025, 4097)},
    **{f"gemm_deep:{m}-{n}-{k}": partial(small_and_deep, m, n, k) for m, n, k in DEEP_PRODUCTS},
    **{f"gemm_widths:{n}": partial(widths, n) for n in (33 * 256, 35 * 256)},
    **{f"gemm_block:{m}": partial(block_scaled, m, 7168, 16384) for m in (64, 128, 256, 384)},
    **{f"gemm_half_aligned:{m}": partial(half_aligned, m) for m in (1024, 2048, 4096)},
    **{
        f"fill_{size}_{mask}:{length}": partial(
            part_filled, (1, 16, length, size), mask == "causal"
        )
        for size in (64, 128)
        for mask in ("full", "causal")
        for length in (512, 1024, 1025, 2049)
    },
    **{
        f"rms_norm_{name}:{width}": partial(rms_norm, width, dtype)
        for name, dtype in (("bf16", torch.bfloat16), ("fp16", torch.float16))
        for width in (4096, 8192)
    },
    **{
        f"fill_fp8_{mask}:{length}": partial(specialised_in_fp8, length, mask == "causal")
        for mask in ("full", "causal")
        for length in (1024, 1152, 16384)
    },
    "ampere_style:4096": ampere_style,
    "fp8_attention:4096": forward_in_fp8,
}


def time_contest(perf, make):
    torch.manual_seed(0)
    made = make("cuda")
    peers = made.peers()  # first, since a missing one skips the contest
    measure = partial(perf.measure, expect=made.expect(), work=made.work, rtol=made.rtol)
    for name, call in (peers | made.calls()).items():
        measure(*call, name=name)


def compile_contest(codegen, make):
    for name, call in make("meta").calls().items():
        codegen.compile(*call, target="sm_90", name=name)


@pytest.mark.requires_gpu("wgmma")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script_method")  # in torch.compile
@pytest.mark.parametrize("contest", CONTESTS)
def test_speed(perf, contest):
    time_contest(perf, CONTESTS[contest])


@pytest.mark.parametrize("contest", CONTESTS)
def test_code(codegen, contest):
    compile_contest(codegen, CONTESTS[contest])
