"""Each plan and tiling with specialised warps against its reference: on Hopper, or simulated."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

# First, since it skips this module too under a Triton with no Gluon.
from test_hopper_kernels import (
    ON_HOPPER,
    compiled_forward,
    forward_mismatch,
    hopper,
    log_sums_ref,
    simulated_hopper,
)

from perfsuite.codegen.launches import compile_launcher
from perfsuite.hardware.targets import TARGETS
from perfsuite.kernels.attention import (
    attention,
    attention_fp8,
    hopper_attention,
    hopper_attention_fp8,
    named_barriers,
    rings,
    running_softmax,
    tuned_attention,
)
from perfsuite.kernels.attention.hopper_attention import Plan, specialised_attention
from perfsuite.kernels.attention.hopper_attention_fp8 import specialised_fp8_attention
from perfsuite.kernels.quantized import hopper_scaled_fp8, scaled_fp8, tuned_fp8
from perfsuite.kernels.quantized.hopper_scaled_fp8 import specialised_linear
from perfsuite.timing.check.compare import mismatch

over_masks = pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
# All are ragged, so that a GPU compiles once.
LENGTHS = (1, 65, 330, 2001) if ON_HOPPER else (330,)
PRODUCTS = ((1, 128, 128), (67, 384, 1792), (300, 640, 384), *[(2501, 4224, 1792)] * ON_HOPPER)


@contextmanager
def few_sms(seed):
    """Make each program walk several tiles on a GPU too."""
    with hopper(seed) as patch:
        for module in (hopper_attention, hopper_scaled_fp8):
            patch.setattr(module, "current_device", lambda: SimpleNamespace(sm_count=1 + seed % 3))
        yield


def fp8_mismatch(length, causal, size=128, plan=None):
    q = torch.randn(1, 4, length, size) * torch.tensor([1, 2, 0.5, 1])[:, None, None]
    k, v = torch.randn(2, 1, 2, length, size) * torch.tensor([1, 0.3])[:, None, None]
    heads = [attention_fp8.quantise(x) for x in (q, k, 3 * v)]
    out = specialised_fp8_attention(*heads, causal, plan=plan)
    return mismatch(out, attention.attention_ref(*map(attention_fp8.widen, heads), causal), 0.04)


def drifting_mismatch(rise):
    """Every score is `rise` higher a block later, in the kernel's order. A few rows' fall."""
    q, k, v = torch.randn(3, 1, 2, 600, 128).half()
    q[..., 0] = torch.where(torch.arange(600) % 37 == 0, -(128**0.5), 128**0.5)
    k[..., 0] = rise * (2 - torch.arange(600) // 128)
    log_sums = torch.empty(q.shape[:-1])
    out = specialised_attention(q, k, v, log_sums=log_sums)
    return mismatch((out, log_sums), (attention.attention_ref(q, k, v), log_sums_ref(q, k, False)))


def block_scaled(m, n, k):
    """Each row and each block of the depth has a size of its own, so that every scale matters."""
    sizes = torch.rand(m, k // 128), torch.rand(n // 128, k // 128).repeat_interleave(128, 0)
    sides = ((0.2 + size).repeat_interleave(128, 1) * torch.randn(len(size), k) for size in sizes)
    return tuple(map(scaled_fp8.to_scaled, sides, scaled_fp8.RECIPES["block"]))


def product_mismatch(shape, tiling):
    sides = block_scaled(*shape)
    return mismatch(specialised_linear(*sides, tiling=tiling), scaled_fp8.linear_ref(*sides))


@over_masks
@pytest.mark.parametrize(
    ("size", "plan"), [(size, plan) for size, own in hopper_attention.PLANS.items() for plan in own]
)
def test_forward(size, plan, causal):
    for seed, length in enumerate(LENGTHS):
        with few_sms(seed + size):
            assert forward_mismatch(length, causal, size, group=2, plan=plan) is None


@over_masks
def test_warpgroups_with_no_queries(causal):
    with few_sms(0):
        assert forward_mismatch(1, causal, 64, group=2, plan=Plan(groups=3)) is None
        assert fp8_mismatch(1, causal, plan=hopper_attention_fp8.PLANS[-1]) is None


@over_masks
def test_three_warpgroups_with_whole_blocks_and_shared_heads(causal):
    with few_sms(1):
        assert forward_mismatch(256, causal, 64, 2, plan=Plan(groups=3)) is None


@pytest.mark.parametrize("rise", [2, 5, 12, 90])
def test_scores_that_rise_or_fall_from_block_to_block(rise):
    with few_sms(rise):
        assert drifting_mismatch(rise) is None


@over_masks
@pytest.mark.parametrize("plan", hopper_attention_fp8.PLANS)
def test_fp8_attention(plan, causal):
    for seed, length in enumerate(LENGTHS):
        with few_sms(seed):
            assert fp8_mismatch(length, causal, plan=plan) is None


def test_fp8_attention_with_whole_blocks_and_heads_of_64():
    with few_sms(0):
        assert fp8_mismatch(256, causal=False, size=64) is None


@pytest.mark.parametrize("tiling", hopper_scaled_fp8.TILINGS, ids=str)
def test_block_scaled_product(tiling):
    for seed, shape in enumerate(PRODUCTS):
        with few_sms(seed + tiling.pieces):
            assert product_mismatch(shape, tiling) is None


def test_a_product_of_some_of_the_tokens():
    with few_sms(0):
        x, weights = block_scaled(8, 128, 128)
        some = scaled_fp8.Scaled(x.values[1:5], x.scales[1:5], x.span)
        expect = scaled_fp8.linear_ref(x, weights)[1:5]
        assert mismatch(specialised_linear(some, weights), expect) is None


def releasing_at_once(ring, count, held=True):
    named_barriers.arrive(ring.free + (count + 1) % ring.full.shape[0], ring.threads, held)


def releasing_unseen(shared, step, *constants):
    rings.release(shared.k, step)
    rings.release(shared.v, step)


def a_product():
    return product_mismatch((130, 256, 1280), next(iter(hopper_scaled_fp8.TILINGS)))


def three_warpgroups():
    return forward_mismatch(400, True, 64, plan=Plan(groups=3))


@pytest.mark.parametrize(
    ("module", "name", "fault", "case"),
    [
        (rings, "release", releasing_at_once, a_product),
        (hopper_scaled_fp8, "warpgroup_mma_wait", lambda left, deps: deps[0], a_product),
        (hopper_scaled_fp8, "_SCALES_IN_A_WORD", 1, a_product),
        (hopper_attention, "_skip_block", releasing_unseen, three_warpgroups),
        (hopper_attention, "_pass_turn", simulated_hopper.nothing, three_warpgroups),
        (running_softmax, "_LAG", 20, lambda: drifting_mismatch(12)),
        (running_softmax, "faded", lambda total, *_: total, lambda: drifting_mismatch(2)),
    ],
)
def test_the_simulation_sees_a_fault(module, name, fault, case):
    def goes_wrong(seed):
        with hopper(seed, simulated=True) as patch:
            patch.setattr(module, name, fault)
            try:
                return case()
            except simulated_hopper.Hazard:
                return True

    assert any(map(goes_wrong, range(5)))


def on_meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def compiled(launcher, *args):
    code = compile_launcher(launcher, args, {}, TARGETS["sm_90"]).kernels[-1]
    assert code.spill_bytes == 0
    assert code.shared_bytes <= code.shared_limit
    assert code.wgmma_waits <= code.families["wgmma"] / 4  # or the assembler has serialised them
    return code


@pytest.mark.parametrize(("m", "programs"), [(4096, 132), (256, 112), (128, 112), (64, 112)])
def test_the_products_tiles_fill_the_sms(m, programs):
    sides = map(scaled_fp8.to_scaled, (on_meta(m, 512), on_meta(7168, 512)), ("strip", "square"))
    assert compiled(tuned_fp8.linear, *sides).launch.blocks == programs


@pytest.mark.parametrize(
    ("shape", "causal", "groups"),
    [
        ((2, 32, 8192, 64), True, 3),
        ((1, 16, 1152, 64), False, 3),  # one wave, and not two
        ((1, 16, 1024, 64), False, 2),  # one wave either way
        ((64, 16, 256, 64), False, 2),  # a third of the larger tiles' rows would be empty
    ],
)
def test_three_warpgroups_are_chosen_where_they_were_measured_to_be_quicker(shape, causal, groups):
    code = compiled(specialised_attention, *[on_meta(*shape)] * 3, causal)
    assert code.threads == 128 * (groups + 1)


def test_both_products_of_fp8_attention_are_in_fp8():
    q, k, v = [attention_fp8.quantise(on_meta(4, 16, 999, 128))] * 3
    code = compiled(tuned_attention.forward_in_fp8, q, k, v, True)
    assert code.families["fp8"] == code.families["wgmma"]


def test_triton_uses_none_of_our_named_barriers(tmp_path):
    ptx = compiled_forward("ptx", tmp_path, (4, 16, 999, 64), plan=Plan(groups=3))
    # Ours are given in registers.
    numbers = re.findall(r"\bbar(?:rier)?\.(?:cta\.)?sync\S*\s+(\d+)", ptx.read_text())
    assert max(map(int, numbers)) == named_barriers.FIRST.value - 1


def test_operands_that_are_refused():
    by_row = scaled_fp8.to_scaled(torch.ones(128, 128), "row")
    q, k, v = map(attention_fp8.quantise, torch.ones(3, 1, 1, 20, 64))
    small = map(attention_fp8.quantise, torch.ones(3, 1, 1, 20, 32))
    wide, empty = v._replace(values=v.values.bfloat16()), v._replace(values=v.values[:, :, :0])
    x, weights = block_scaled(8, 128, 128)
    for said, call in {
        "scaled by row": lambda: specialised_linear(by_row, by_row),
        "into torch.float32": lambda: specialised_linear(*block_scaled(1, 128, 128), torch.float32),
        "64 or 128, not 32": lambda: specialised_fp8_attention(*small),
        "not torch.bfloat16": lambda: specialised_fp8_attention(q, k, wide),
        "no queries": lambda: specialised_fp8_attention(empty, empty, empty, True),
        "16-byte words": lambda: specialised_linear(x, weights._replace(values=weights.values[:4])),
        "q's shape": lambda: specialised_fp8_attention(q, k, v._replace(values=v.values[:, :, 1:])),
    }.items():
        with pytest.raises(ValueError, match=said):
            call()
