"""Each tuning candidate with specialised warps against its reference: on Hopper, or simulated."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

# First, since it skips this module too under a Triton with no Gluon.
from test_hopper_kernels import ON_HOPPER, forward_mismatch, hopper, simulated_hopper

from benchmarks import hopper_candidates as candidates
from perfsuite.codegen.launches import compile_launcher
from perfsuite.hardware.targets import TARGETS
from perfsuite.kernels.attention import attention, attention_fp8, hopper_attention, rings
from perfsuite.kernels.attention.hopper_attention import Plan
from perfsuite.kernels.attention.hopper_attention_fp8 import interleave, specialised_fp8_attention
from perfsuite.kernels.quantized import hopper_scaled_fp8, scaled_fp8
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


def named(value):
    return candidates.name(value) if isinstance(value, Plan | tuple) else None


def fp8_mismatch(length, causal, interleaved, size=128, **options):
    q = torch.randn(1, 4, length, size) * torch.tensor([1, 2, 0.5, 1])[:, None, None]
    k, v = torch.randn(2, 1, 2, length, size) * torch.tensor([1, 0.3])[:, None, None]
    q, k, v = attention_fp8.quantise_heads(q, k, 3 * v)
    out = specialised_fp8_attention(q, k, interleave(v) if interleaved else v, causal, **options)
    return mismatch(out, attention.attention_ref(*attention_fp8.widened(q, k, v), causal), 0.04)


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
    ("size", "plan"),
    [(size, plan) for size, plans in candidates.PLANS.items() for plan in plans],
    ids=named,
)
def test_forward(size, plan, causal):
    for seed, length in enumerate(LENGTHS):
        with few_sms(seed + plan.groups):
            assert forward_mismatch(length, causal, size, plan=plan) is None


@over_masks
def test_warpgroups_with_no_queries(causal):
    with few_sms(0):
        assert forward_mismatch(1, causal, 64, plan=Plan(groups=3)) is None
        assert fp8_mismatch(1, causal, True, plan=candidates.FP8_PLANS[0]) is None


@over_masks
def test_three_warpgroups_with_whole_blocks_shared_heads_and_no_turns(causal):
    with few_sms(1):
        assert forward_mismatch(256, causal, 64, 2, plan=Plan(groups=3), turns=False) is None


@over_masks
@pytest.mark.parametrize(
    ("plan", "interleaved"),
    [(candidates.FP8_PLANS[0], False), *((plan, True) for plan in candidates.FP8_PLANS)],
    ids=named,
)
def test_fp8_attention(plan, interleaved, causal):
    for seed, length in enumerate(LENGTHS):
        with few_sms(seed + plan.groups):
            assert fp8_mismatch(length, causal, interleaved, plan=plan) is None


def test_fp8_attention_with_whole_blocks_and_heads_of_64():
    with few_sms(0):
        assert fp8_mismatch(256, causal=False, interleaved=True, size=64) is None


@pytest.mark.parametrize("tiling", candidates.WIDE_TILINGS + candidates.NARROW_TILINGS, ids=named)
def test_block_scaled_product(tiling):
    for seed, shape in enumerate(PRODUCTS):
        with few_sms(seed + tiling.pieces):
            assert product_mismatch(shape, tiling) is None


def releasing_at_once(ring, count, held=True):
    simulated_hopper.arrive(rings.slot_of(ring.free, count + 1), held)


def releasing_unseen(shared, step, turn, *constants):
    rings.release(shared.k, step)
    rings.release(shared.v, step)


def a_product():
    return product_mismatch((130, 256, 1280), hopper_scaled_fp8.WIDE)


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
    (code,) = compile_launcher(launcher, args, {}, TARGETS["sm_90"]).kernels
    assert code.spill_bytes == 0
    assert code.shared_bytes <= code.shared_limit
    assert code.wgmma_waits <= code.families["wgmma"] / 4  # or the assembler has serialised them
    return code


@pytest.mark.parametrize(("m", "programs"), [(4096, 132), (64, 112)])
def test_the_products_tiles_fill_the_sms(m, programs):
    sides = map(scaled_fp8.to_scaled, (on_meta(m, 512), on_meta(7168, 512)), ("strip", "square"))
    assert compiled(specialised_linear, *sides).launch.blocks == programs


def test_both_products_of_fp8_attention_are_in_fp8():
    q, k, v = attention_fp8.quantise_heads(*[on_meta(1, 4, 999, 128)] * 3)
    code = compiled(specialised_fp8_attention, q, k, interleave(v), True)
    assert code.families["fp8"] == code.families["wgmma"]


def test_operands_that_are_refused():
    by_row = scaled_fp8.to_scaled(torch.ones(128, 128), "row")
    q, k, v = attention_fp8.quantise_heads(*torch.ones(3, 1, 1, 20, 64))
    small = attention_fp8.quantise_heads(*torch.ones(3, 1, 1, 20, 32))
    for said, call in {
        "scaled by row": lambda: specialised_linear(by_row, by_row),
        "into torch.float32": lambda: specialised_linear(*block_scaled(1, 128, 128), torch.float32),
        "64 or 128, not 32": lambda: specialised_fp8_attention(*small),
        "q's shape": lambda: specialised_fp8_attention(q, k, interleave(v)._replace(length=19)),
    }.items():
        with pytest.raises(ValueError, match=said):
            call()
