"""The plain attention kernels' largest cases fit each target."""

import pytest
import torch

from perfsuite.codegen.launches import compile_launcher
from perfsuite.gpu import triton_release
from perfsuite.hardware.targets import TARGETS
from perfsuite.kernels.attention import attention, attention_backward, attention_fp8

if reason := triton_release.too_old_for_tuned_kernels():
    pytest.skip(reason, allow_module_level=True)


def ragged_and_grouped(size):
    q, k = (torch.empty(1, n, 999, size, dtype=torch.bfloat16, device="meta") for n in (4, 2))
    return q, k, k


def assert_fits(kernel, args, target):
    (code,) = compile_launcher(kernel, args, {}, TARGETS[target]).kernels
    assert code.shared_bytes <= code.shared_limit
    assert code.spill_bytes == 0


@pytest.mark.parametrize("target", TARGETS)
def test_heads_of_256(target):
    assert_fits(attention.flash_attention, (*ragged_and_grouped(256), True), target)


@pytest.mark.parametrize("target", [name for name, gpu in TARGETS.items() if gpu.has("fp8")])
def test_causal_fp8(target):
    quantised = attention_fp8.quantise_heads(*ragged_and_grouped(128))
    assert_fits(attention_fp8.fp8_attention, (*quantised, True), target)


def test_the_backward_pass_refuses_heads_of_256():
    q, _, _ = ragged_and_grouped(256)
    with pytest.raises(ValueError, match="up to 128, not 256"):
        attention_backward.flash_backward(q, q, q, q, q[..., 0].float(), q)
