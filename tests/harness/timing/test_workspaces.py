"""When cuBLAS's workspace may move. `test_gpu_timers.py` holds that it does."""

import gc

import pytest
import torch

from perfsuite.model.records import Facts, Kernel
from perfsuite.timing.placement import workspaces

ZEROING = Facts(kernels=(Kernel("Memset (Device)"), Kernel("nvjet_sm90")))


@pytest.fixture
def graph_class(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", type("CUDAGraph", (), {}))
    return torch.cuda.CUDAGraph


def test_it_moves_only_for_a_call_that_zeroes_memory(graph_class):
    assert workspaces.should_move(ZEROING)
    assert not workspaces.should_move(Facts(kernels=(Kernel("nvjet_sm90"),)))
    assert not workspaces.should_move(Facts())


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_it_stays_while_a_graph_of_any_subclass_lives(graph_class, depth):
    for _ in range(depth):
        graph_class = type("Own", (graph_class,), {})
    graph = graph_class()
    assert not workspaces.should_move(ZEROING)
    graph.cycle = graph
    del graph
    assert workspaces.should_move(ZEROING)


def test_it_stays_when_frozen_objects_could_hide_a_graph(graph_class):
    gc.freeze()
    try:
        assert not workspaces.should_move(ZEROING)
    finally:
        gc.unfreeze()
    assert workspaces.should_move(ZEROING)


def test_torchs_own_class_is_not_taken_for_frozen():
    gc.collect()
    assert workspaces.should_move(ZEROING)
