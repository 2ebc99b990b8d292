"""Times. These need a GPU."""

import pytest
import torch
from tinyops import add_scaled_, eccentric_anomaly, swiglu

from perfsuite import Work

pytestmark = pytest.mark.requires_gpu("bf16")
SHAPE = (8192, 4096)


def activations(count):
    torch.manual_seed(0)
    return [torch.randn(SHAPE, device="cuda", dtype=torch.bfloat16) for _ in range(count)]


def test_in_place(perf):
    x, update = activations(2)
    work = Work(bytes=3 * x.nbytes)  # two reads and a write
    # perfsuite restores x before each call. The call returns nothing, so `expect` is about x.
    perf.measure(add_scaled_, x, update, 0.5, expect=x + 0.5 * update, work=work)


def test_backward(perf):
    gate, up, grad = activations(3)
    inputs = gate.requires_grad_(), up.requires_grad_()
    expected = torch.autograd.grad(torch.nn.functional.silu(gate) * up, inputs, grad)
    work = Work(bytes=5 * grad.nbytes)  # three reads and two writes
    perf.measure(
        torch.autograd.grad,
        swiglu(gate, up),
        inputs,
        grad,
        kwargs={"retain_graph": True},
        expect=expected,
        work=work,
    )


def test_extension(perf):
    torch.manual_seed(0)
    anomaly, eccentricity = (most * torch.rand(SHAPE, device="cuda") for most in (3, 0.7))
    mean = anomaly - eccentricity * anomaly.sin()
    perf.measure(eccentric_anomaly, mean, eccentricity, expect=anomaly)
