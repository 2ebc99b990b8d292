"""The all-reduce's ranks, over gloo."""

import functools
import subprocess
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from perfsuite.kernels.probes import overlap, overlap_ranks
from perfsuite.model.records import Method
from perfsuite.timing import measuring
from perfsuite.timing.request import Request

HOST = Method("host", "warm", sustained=False, move=True)


@pytest.fixture
def operands():
    draw = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=draw) for shape in ((1000,), (8, 16), (16, 4)))


@pytest.fixture
def started(monkeypatch):
    processes = []

    def start(*arguments, **options):
        processes.append(subprocess.Popen(*arguments, **options))
        return processes[-1]

    spy = SimpleNamespace(**vars(subprocess) | {"Popen": start})
    monkeypatch.setattr(overlap_ranks, "subprocess", spy)
    return processes


def test_three_ranks_follow_the_timer_and_then_leave(operands, started):
    gradient, a, b = operands
    with overlap_ranks.ranks(3, *operands) as ranks:
        expect = ranks.step_ref(*operands)
        torch.testing.assert_close(expect, (6 * gradient, a @ b))
        for overlapped in (False, True):
            step = functools.partial(ranks.step, overlapped=overlapped)
            request = Request("m", "t", step, HOST, operands, expect=expect)
            record, _ = measuring.measure(request, lambda record: False)
            assert (record.fault, len(record.rounds)) == (None, 5)
        # After all those steps, every rank still starts from its own gradient.
        torch.testing.assert_close(step(gradient.clone(), a, b), expect)
    assert [process.returncode for process in started] == [0, 0]
    assert not dist.is_initialized()


def test_a_test_that_raises_leaves_no_rank_behind(operands, started):
    with pytest.raises(KeyError), overlap_ranks.ranks(2, *operands):
        raise KeyError
    assert started[0].returncode is not None
    assert not dist.is_initialized()


def test_a_rank_that_cannot_start_is_an_error_and_no_hang(operands, monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    failure = pytest.raises(RuntimeError, match="Rank 1 ended with status 1")
    with failure, overlap_ranks.ranks(2, *operands):
        pass


@pytest.mark.parametrize("overlapped", [False, True])
def test_only_the_overlapped_step_multiplies_before_it_waits(monkeypatch, overlapped):
    steps = []

    class Factor:
        is_cuda = False

        def __matmul__(self, other):
            steps.append("multiply")

    def all_reduce(gradient, async_op):
        steps.append("start")
        return SimpleNamespace(wait=lambda: steps.append("wait"))

    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    overlap.reduce_and_multiply(None, Factor(), None, overlapped=overlapped)
    assert steps[:2] == ["start", "multiply" if overlapped else "wait"]
    assert steps[-1] == "wait"
