"""Each round finds the call's memory in a new place."""

import functools

import pytest
import torch
from timed import record_of

from perfsuite import Work
from perfsuite.kernels.probes import probes
from perfsuite.timing.placement import local_memory, workspaces

pytestmark = pytest.mark.requires_gpu


def test_each_round_has_new_addresses():
    x, seen = torch.randn(2**22, device="cuda"), set()
    home = x.data_ptr()
    record = record_of(lambda x: (seen.add(x.data_ptr()), x + 1), x)
    assert len(seen) > len(record.rounds)
    assert x.data_ptr() == home


def test_large_tensors_do_not_keep_their_distance():
    x, y = (torch.randn(2**22, device="cuda") for _ in range(2))
    torch.cuda.empty_cache()
    distances = set()
    record_of(lambda x, y: (distances.add(y.data_ptr() - x.data_ptr()), x + y), x, y, count=20)
    assert len(distances) > 4


def displaced_places(monkeypatch, module):
    """The addresses from which a module displaced its memory, a tuple for each time."""
    places, displace = [], module.displace

    def watched():
        fillers = displace()
        places.append(tuple(filler.data_ptr() for filler in fillers))
        return fillers

    monkeypatch.setattr(module, "displace", watched)
    return places


@pytest.fixture
def workspace_places(monkeypatch):
    return displaced_places(monkeypatch, workspaces)


@pytest.fixture
def stack_places(monkeypatch):
    return displaced_places(monkeypatch, local_memory)


def summed_square(x):
    return (x @ x).sum()  # a large sum zeroes its semaphores, whichever product cuBLAS picks


def test_each_round_has_a_new_cublas_workspace(workspace_places):
    x = torch.randn(2048, 2048, device="cuda")
    record = record_of(summed_square, x, expect=summed_square(x))
    assert record.fault is None
    assert all(workspace_places)
    assert len(set(workspace_places)) >= len(record.rounds)


def test_the_workspace_stays_for_a_graph_or_unmoved_tensors(workspace_places):
    x = torch.randn(2048, 2048, device="cuda")
    record_of(summed_square, x, move=False)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = summed_square(x)
    record_of(summed_square, x)
    assert workspace_places == []
    graph.replay()
    torch.testing.assert_close(total, summed_square(x), rtol=1e-3, atol=1)


def test_tensors_stay_where_they_are_when_memory_is_short(monkeypatch):
    monkeypatch.setattr("perfsuite.timing.memory.room_bytes", lambda device: 0)
    x = torch.randn(2**20, device="cuda")
    before = x.clone()
    record = record_of(lambda x: x.add_(1), x, expect=x + 1, work=Work(bytes=2 * x.nbytes))
    assert record.fault is None
    assert record.notes == ("too little memory to move the inputs",)
    assert torch.equal(x, before)


def rings(spill):
    x = torch.randn(probes.RING, 2**16, device="cuda")
    return functools.partial(probes.smooth_rings, steps=8, spill=spill), x


@pytest.fixture
def stack_size():
    """Sets a stack size, as a user of recursive kernels would, and returns its reader."""
    from cuda.bindings import driver

    torch.cuda.synchronize()
    stack = driver.CUlimit.CU_LIMIT_STACK_SIZE
    _, before = driver.cuCtxGetLimit(stack)
    driver.cuCtxSetLimit(stack, 2048)
    yield lambda: driver.cuCtxGetLimit(stack)[1]
    driver.cuCtxSetLimit(stack, before)


def test_each_round_displaces_local_memory_and_keeps_the_stack_size(stack_places, stack_size):
    fn, x = rings(spill=True)
    record = record_of(fn, x, expect=probes.smooth_rings_ref(x, 8))
    assert record.fault is None
    assert all(stack_places)
    assert len(stack_places) >= len(record.rounds)
    assert stack_size() == 2048


def test_local_memory_stays_without_spills_or_with_unmoved_tensors(stack_places):
    record_of(*rings(spill=False))
    record_of(*rings(spill=True), move=False)
    assert stack_places == []


def test_a_graph_that_spills_follows_local_memory_and_leaves_its_old_place_alone():
    fn, x = rings(spill=True)
    expected, graph = fn(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fn(x)
    graph.replay()
    (filler,) = local_memory.displace()
    filler.zero_()
    out.zero_()
    graph.replay()
    assert torch.equal(out, expected)
    assert not filler.any()
