"""Wrong calls, uneven calls and hidden work that only a GPU can show."""

import itertools
import time
from pathlib import Path

import pytest
import torch
from timed import record_of

from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.model.records import GRAPH_HIDES_WORK
from perfsuite.timing import instruments

pytestmark = pytest.mark.requires_gpu
over_timers = pytest.mark.parametrize("timer", ["device", "events", "host"])


def square(size=1024):
    return torch.randn(size, size, device="cuda", dtype=torch.float16)


def graph_of(work):
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


@over_timers
@pytest.mark.parametrize("move", [False, True])
@pytest.mark.parametrize("rows", [1, 512, 1024])
def test_a_graph_must_write_the_whole_of_an_output_that_held_the_answer(timer, move, rows):
    x = square()
    out = x @ x
    graph = graph_of(lambda: torch.mm(x[:rows], x, out=out[:rows]))
    record = record_of(
        lambda x, out: graph.replay() or out, x, out, expect=x @ x, timer=timer, move=move
    )
    assert record.fault is None if rows == 1024 else "already held the answer" in record.fault


@over_timers
def test_a_call_that_begins_to_skip_work_is_caught_in_recycled_memory(timer):
    x, calls = square(), itertools.count()

    def product(x):
        out, rows = torch.empty_like(x), 1024 if next(calls) < 40 else 256
        torch.mm(x[:rows], x, out=out[:rows])
        return out

    assert "while it was timed" in record_of(product, x, expect=x @ x, timer=timer).fault


def test_a_graph_whose_input_has_moved_is_no_kept_result():
    x = square()
    out = torch.empty_like(x)
    graph = graph_of(lambda: torch.mm(x, x, out=out))
    assert record_of(lambda x: graph.replay() or out.clone(), x, expect=x @ x).fault is None


def test_results_that_the_test_keeps_are_not_left_spoilt():
    x, kept = square(64), []
    assert record_of(lambda x: kept.append(x.abs()) or kept[-1], x, expect=x.abs()).fault is None
    assert all((one >= 0).all() for one in kept)


def test_a_kept_result_is_invalid():
    x, kept = square(), {}

    def product(x):
        key = x[0, :8].sum().item()
        return (kept[key] if key in kept else kept.setdefault(key, x @ x)).clone()

    assert "kept from before" in record_of(product, x, expect=x @ x).fault


@pytest.mark.parametrize("same_kernel", [False, True])
def test_an_uneven_call_reads_its_average(same_kernel):
    calls = itertools.count()

    def batched():
        heavy = next(calls) % 8 == 0
        instruments.spin(50 + 800 * (heavy and same_kernel))
        if heavy and not same_kernel:
            instruments.spin(800)

    assert 150 <= record_of(batched).time_us <= 160


def test_a_wait_through_the_driver_api_is_counted():
    from cuda.bindings import driver

    stream = torch.cuda.current_stream().cuda_stream
    event = torch.cuda.Event()
    waits = {
        0: lambda: event.record() or event.query(),
        1: lambda: driver.cuStreamSynchronize(stream),
        2: lambda: (driver.cuCtxSynchronize(), torch.cuda.synchronize()),
    }
    counted = {
        n: record_of(lambda w=w: (instruments.spin(10), w())).facts.syncs for n, w in waits.items()
    }
    assert counted == {0: 0, 1: 1, 2: 2}


def while_graph(turns):
    from cuda.bindings import driver as cu

    def ok(returned):
        assert not returned[0], returned[0]
        return returned[1] if len(returned) > 1 else None

    count, stream = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.cuda.Stream()
    graph, context = ok(cu.cuGraphCreate(0)), ok(cu.cuCtxGetCurrent())
    handle = ok(cu.cuGraphConditionalHandleCreate(graph, context, 1, 1))
    node = cu.CUgraphNodeParams()
    node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node.conditional.handle, node.conditional.ctx, node.conditional.size = handle, context, 1
    node.conditional.type = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    ok(cu.cuGraphAddNode(graph, None, None, 0, node))
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    kernel = CudaKernel(Path(__file__).with_name("while_graph.cu"), "turn")
    from perfsuite.gpu.cuda_source import _function

    _function(kernel, 0)
    body = node.conditional.phGraph_out[0]
    ok(cu.cuStreamBeginCaptureToGraph(stream.cuda_stream, body, None, None, 0, relaxed))
    with torch.cuda.stream(stream):
        kernel.launch((1,), (1,), int(handle), count, turns)
    ok(cu.cuStreamEndCapture(stream.cuda_stream))
    runnable = ok(cu.cuGraphInstantiate(graph, 0))
    return lambda: (count, ok(cu.cuGraphLaunch(runnable, torch.cuda.current_stream().cuda_stream)))[
        1
    ]


@pytest.mark.parametrize(
    "beside", [lambda: None, lambda: instruments.spin(5), torch.cuda.synchronize]
)
def test_a_while_node_is_timed_for_all_its_turns(beside):
    graph = while_graph(50)
    record = record_of(lambda: (graph(), beside()))
    assert record.time_us > 50 * 20
    assert record.fallback in (None, GRAPH_HIDES_WORK)


@pytest.mark.parametrize("kernels", [1, 200])
def test_a_plain_graph_keeps_the_device_timer(kernels):
    graph = graph_of(lambda: [instruments.spin(2) for _ in range(kernels)])
    assert record_of(graph.replay).fallback is None
    assert record_of(lambda: (graph.replay(), torch.cuda.synchronize())).fallback is None


def test_a_slow_host_is_not_taken_for_work_that_the_profiler_missed(monkeypatch):
    def slowed(fn):
        return lambda *args: (time.sleep(2e-4), fn(*args))[1]

    x, graph = torch.randn(2**20, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.neg()
    monkeypatch.setattr(torch.cuda.Event, "record", slowed(torch.cuda.Event.record))
    monkeypatch.setattr(torch.cuda, "synchronize", slowed(torch.cuda.synchronize))
    assert "launched nothing on the GPU" in str(record_of(len, x).fault)
    assert record_of(graph.replay).fallback is None
