"""What is recorded of a step's kernels, its host time and its autotuners."""

import time

import pytest
import torch
import triton
import triton.language as tl
from timed import record_of

from perfsuite.model.steps import Choice
from perfsuite.timing import instruments

pytestmark = pytest.mark.requires_gpu


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(1024, 1024, bias=False, device="cuda")

    def forward(self, x):
        y = self.linear(x)
        return y.tanh()


def test_each_kernel_has_its_time_its_operator_and_its_line():
    model, x = Gated(), torch.randn(4096, 1024, device="cuda")
    record = record_of(lambda: model(x).backward(x))
    first_line = Gated.forward.__code__.co_firstlineno
    assert {(one.op, one.source) for one in record.facts.origins} >= {
        ("aten::mm", f"Linear in Gated, test_gpu_steps.py:{first_line + 1}"),
        ("aten::tanh", f"Gated, test_gpu_steps.py:{first_line + 2}"),
        ("aten::tanh_backward", f"Gated, test_gpu_steps.py:{first_line + 2}"),
    }
    for one in record.rounds:
        assert sum(one.kernels_us) == pytest.approx(one.time_us, rel=0.05)
    assert record.estimated_work.flops == 2 * 2 * 4096 * 1024 * 1024
    assert record.roofline is None


def test_host_time_is_the_pythons_and_not_the_gpus():
    def launcher():
        end = time.perf_counter() + 300e-6
        while time.perf_counter() < end:
            pass
        instruments.spin(3000)

    assert 300 < record_of(launcher).host_us < 1500


def test_host_time_does_not_follow_the_length_of_the_kernel():
    short, long = (record_of(instruments.spin, length).host_us for length in (5, 5000))
    assert long < 2 * short + 10


@triton.jit
def _double(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))


@pytest.mark.parametrize("offered", [[32, 2048], [2048, 4096]])
def test_the_baselines_choice_is_timed_beside_the_new_one(offered):
    kernel = triton.autotune([triton.Config({"BLOCK": n}) for n in offered], ["count"])(_double)

    def double(x):
        out = torch.empty_like(x)
        kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, out, len(x))
        return out

    x = torch.randn(2**24, device="cuda")
    first = record_of(double, x, expect=2 * x)
    ((label, choice),) = first.facts.choices.items()
    assert record_of(double, x, choices=first.facts.choices).baseline_choice is None
    old = Choice("triton", "_double", choice.settings | {"BLOCK": 32})
    record = record_of(double, x, expect=2 * x, choices={label: old})
    assert min(record.baseline_choice.rounds_us) > 2 * record.time_us
    assert record.baseline_choice.withdrawn == (() if 32 in offered else (label,))


def test_inductor_is_held_to_the_baselines_choice_on_unchanged_code():
    x = torch.randn(2**24, device="cuda")

    def measured(fn, choices):
        torch.compiler.reset()
        return record_of(torch.compile(fn), x, expect=fn(x), choices=choices).facts

    ((label, choice),) = measured(lambda x: x.sin() + 1, {}).choices.items()
    old = {label: Choice("inductor", "", choice.settings | {"XBLOCK": 256})}
    held = measured(lambda x: x.sin() + 1, old)
    assert (held.choices, held.kernels[0].grid[0]) == (old, 2**24 // 256)
    assert label not in measured(lambda x: x.sin() + 2, old).choices
