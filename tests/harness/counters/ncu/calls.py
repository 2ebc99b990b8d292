"""Calls whose traffic is known, and which are awkward to profile. They need a GPU."""

import pytest
import torch

from perfsuite import Work

pytestmark = pytest.mark.requires_gpu
VALUES = 2**26  # 256 MiB of float32, far past L2


@pytest.fixture
def x():
    return torch.rand(VALUES, device="cuda")


def test_in_place(perf, x):
    """Neither the setup's kernel nor the restoring of the input is the call's."""
    other = torch.empty_like(x)
    perf.measure(
        torch.Tensor.neg_, x, setup=other.normal_, expect=-x, work=Work(bytes=2 * x.nbytes)
    )


def test_three_kernels(perf, x):
    measured = perf.measure(lambda x: x.neg().abs().sqrt(), x, work=Work(bytes=2 * x.nbytes))
    assert measured.launches == 3  # under Nsight Compute too
    perf.measure(lambda x: x[::8] + 1, x, work=Work(bytes=x.nbytes / 4), name="strided")


def test_backward(perf, x):
    """Autograd launches from a thread of its own."""
    y = x.requires_grad_().sigmoid()
    perf.measure(
        lambda seed: torch.autograd.grad(y, x, seed, retain_graph=True),
        torch.ones_like(y),
        work=Work(bytes=3 * x.nbytes),
    )


def test_graph(perf, x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.neg_().neg_()
    perf.measure(graph.replay, work=Work(bytes=2 * x.nbytes))


def test_copy(perf, x):
    perf.measure(torch.clone, x)
