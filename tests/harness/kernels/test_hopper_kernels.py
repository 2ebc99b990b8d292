"""The kernels with specialised warps, against their references: on a Hopper GPU, or simulated."""

import math
import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from triton import knobs

from perfsuite import current_device
from perfsuite.codegen.launches import compile_launcher
from perfsuite.gpu import binary, triton_release
from perfsuite.hardware.targets import TARGETS
from perfsuite.timing.check.compare import mismatch

if reason := triton_release.too_old_for_tuned_kernels():
    pytest.skip(reason, allow_module_level=True)

import simulated_hopper

from perfsuite.kernels.attention import (
    attention,
    attention_backward,
    hopper_attention,
    hopper_attention_backward,
    hopper_attention_fp8,
    named_barriers,
    rings,
    running_softmax,
    tuned_attention,
)
from perfsuite.kernels.quantized import hopper_scaled_fp8

MODULES = (
    *(named_barriers, rings, running_softmax),
    *(hopper_attention, hopper_attention_backward, hopper_attention_fp8, hopper_scaled_fp8),
)
ON_HOPPER = current_device().has("wgmma")
few = settings(max_examples=5 if ON_HOPPER else 15)
halves = st.sampled_from([torch.bfloat16, torch.float16])
lengths = st.sampled_from([1, 64, 65, 128, 129, 384]) | st.integers(1, 700)
seeds = st.integers(0, 2**16)


@contextmanager
def hopper(seed, simulated=not ON_HOPPER):
    torch.manual_seed(seed)
    with pytest.MonkeyPatch.context() as patch, torch.device("cpu" if simulated else "cuda"):
        if simulated:  # so few SMs that each program walks several tiles
            simulated_hopper.Card(seed, sm_count=1 + seed % 3).take_over(patch, *MODULES)
        yield patch


def log_sums_ref(q, k, causal):
    scores = q.float() @ k.float().repeat_interleave(q.shape[1] // k.shape[1], 1).mT
    if causal:
        scores += torch.full(scores.shape[-2:], -math.inf).triu(1)
    return (scores / math.sqrt(q.shape[-1])).logsumexp(-1) / math.log(2)


def forward_mismatch(length, causal, size=128, group=1, dtype=torch.bfloat16, **options):
    q = torch.randn(1, 3 * group, length, size).to(dtype)
    k, v = torch.randn(2, 1, 3, length, size).to(dtype)
    log_sums = torch.full(q.shape[:-1], math.nan)
    out = hopper_attention.specialised_attention(q, k, v, causal, log_sums=log_sums, **options)
    expect = attention.attention_ref(q, k, v, causal), log_sums_ref(q, k, causal)
    return mismatch((out, log_sums), expect)


def backward_mismatch(length, causal, dtype=torch.bfloat16, shift=0, heads=2):
    q, k, v, d_out = torch.randn(4, 1, heads, length, 128).to(dtype)
    q[..., 0], k[..., 0] = shift, -shift
    out = attention.attention_ref(q, k, v, causal).to(dtype)
    log_sums = log_sums_ref(q, k, causal)
    found = hopper_attention_backward.specialised_backward(q, k, v, out, log_sums, d_out, causal)
    expect = attention_backward.gradients_ref((q, k, v), d_out, causal)
    if length == 1:  # a lone key's weight is 1 whatever its score, so q and k have no gradient
        return mismatch(torch.cat(found), torch.cat(expect))
    return mismatch([x[..., 1:] for x in found], [x[..., 1:] for x in expect])


@few
@given(seeds, lengths, st.booleans(), st.sampled_from([64, 128, 256]), st.integers(1, 2), halves)
@example(1, 640, True, 128, 1, torch.bfloat16)
@example(2, 1, False, 128, 1, torch.bfloat16)
def test_forward(seed, length, causal, size, group, dtype):
    with hopper(seed):
        assert forward_mismatch(length, causal, size, group, dtype) is None


@few
@given(seeds, lengths, st.booleans(), halves)
@example(1, 700, True, torch.bfloat16)
@example(2, 1, False, torch.bfloat16)
def test_backward(seed, length, causal, dtype):
    with hopper(seed):
        assert backward_mismatch(length, causal, dtype) is None


def test_backward_with_several_waves_of_heads():
    with hopper(0):
        assert backward_mismatch(130, causal=True, heads=6) is None


@pytest.mark.parametrize("causal", [False, True])
def test_keys_past_the_end_cannot_overflow_the_weights(causal):
    with hopper(0):  # their scores are 0, and every real one is about -140
        assert backward_mismatch(150, causal, shift=40) is None


@pytest.mark.parametrize(
    ("module", "name", "fault"),
    [
        (rings, "take", lambda ring, n: [rings.slot_of(buffer, n) for buffer in ring.buffers]),
        (rings, "release", simulated_hopper.nothing),
        (rings, "wait_for", lambda slots, n, lap=0: lap or simulated_hopper.pause()),
        (rings, "fence_async_shared", simulated_hopper.nothing),
        (hopper_attention_backward, "fence_async_shared", simulated_hopper.nothing),
        (hopper_attention_backward, "_EXCHANGES", simulated_hopper.Constant(2)),
        (hopper_attention_backward, "tma", SimpleNamespace(store_wait=simulated_hopper.nothing)),
    ],
)
def test_the_simulation_sees_a_missing_wait(module, name, fault):
    def goes_wrong(seed):
        with hopper(seed, simulated=True) as patch:
            patch.setattr(module, name, fault)
            try:
                return backward_mismatch(400, causal=False)
            except simulated_hopper.Hazard:
                return True

    assert any(map(goes_wrong, range(5)))


def compiled_forward(form, folder, shape, **options):
    """Return a file with one form of the kernel, such as its PTX. A fork compiles and writes it."""
    describe, file = binary.triton_code, folder / f"forward.{form}"

    def keeping(compiled, capability):
        code = compiled.asm[form]
        file.write_bytes(code.encode() if isinstance(code, str) else code)
        return describe(compiled, capability)

    q = torch.empty(shape, dtype=torch.bfloat16, device="meta")
    with mock.patch.object(binary, "triton_code", keeping):
        attend = hopper_attention.specialised_attention
        compile_launcher(attend, (q, q, q), options, TARGETS["sm_90"])
    return file


def test_the_softmax_overlaps_the_product_with_the_values(tmp_path):
    """The assembler is free to move the second wait up to the first, and does unless held back."""
    cubin = compiled_forward("cubin", tmp_path, (4, 16, 4096, 128))
    listing = subprocess.check_output([knobs.nvidia.nvdisasm.path, cubin], text=True)
    between = re.findall(r"DEPBAR.LE gsb0, 0x1(.*?)DEPBAR.LE gsb0, 0x0", listing, re.DOTALL)
    # Each warpgroup has a step within a tile and one between tiles. A thread has 64 weights.
    assert [stretch.count("MUFU.EX2") >= 64 for stretch in between] == [True] * 4


@pytest.mark.parametrize(
    ("shape", "causal", "target", "kernel"),
    [
        ((1, 16, 1024, 128), False, "sm_90", "_specialised_forward"),
        ((1, 16, 1024, 128), True, "sm_90", "_specialised_forward"),
        ((1, 16, 512, 128), False, "sm_90", "_flash_forward"),
        ((1, 16, 1024, 64), False, "sm_90", "_specialised_forward"),
        ((1, 16, 512, 256), False, "sm_90", "_specialised_forward"),
        ((1, 16, 1024, 32), False, "sm_90", "_flash_forward"),
        ((1, 16, 1024, 128), False, "sm_80", "_flash_forward"),
    ],
)
def test_the_specialised_kernel_is_chosen_where_it_fills_the_card(shape, causal, target, kernel):
    q = torch.empty(shape, dtype=torch.bfloat16, device="meta")
    compiled = compile_launcher(tuned_attention.forward, (q, q, q, causal), {}, TARGETS[target])
    assert [one.name for one in compiled.kernels] == [kernel]
