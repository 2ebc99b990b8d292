"""From a trace to the operator and the line behind each kernel, with CPU operators as kernels."""

import json

import pytest
import torch

from perfsuite.timing import sources
from perfsuite.timing.origins import origins_in

X = torch.ones(8, 8)


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8, bias=False)

    def forward(self, x):
        y = self.linear(x)
        return y.tanh()


def line(offset, function=Gated.forward):
    return f"test_origins.py:{function.__code__.co_firstlineno + offset}"


@pytest.fixture
def origins_of(tmp_path):
    """Trace a call, and let each of some operators launch a kernel of its own name."""

    def traced(call, *names):
        call()
        with torch.autograd.profiler.profile(use_kineto=True) as profile:
            sources.run_marked(call)
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        for number, op in enumerate([one for one in events if one["name"] in names]):
            launch = op | {"ts": op["ts"] + 0.002, "dur": 0.001, "args": {"correlation": number}}
            events.append(launch | {"cat": "cuda_runtime", "name": "cudaLaunchKernel"})
            events.append(launch | {"cat": "kernel", "dur": 10})
        return {(one.op, one.source, one.count) for one in origins_in(events, names)}

    return traced


def test_a_backward_kernel_belongs_to_the_line_of_its_forward_one(origins_of):
    model = Gated()
    found = origins_of(
        lambda: model(X).backward(X), "aten::mm", "aten::tanh", "aten::tanh_backward"
    )
    assert found == {
        ("aten::mm", f"Linear in Gated, {line(1)}", 2),
        ("aten::tanh", f"Gated, {line(2)}", 1),
        ("aten::tanh_backward", f"Gated, {line(2)}", 1),
    }


def test_one_kernel_from_two_lines_has_two_origins(origins_of):
    def step():
        y = X.neg()
        return [y.neg() for _ in range(3)]

    assert origins_of(step, "aten::neg") == {
        ("aten::neg", line(1, step), 1),
        ("aten::neg", line(2, step), 3),
    }


def test_marking_makes_torch_compile_nothing_more(origins_of):
    graphs = []
    compiled = torch.compile(Gated(), backend=lambda graph, _: graphs.append(graph) or graph)
    frames = torch._dynamo.utils.counters["frames"]
    compiled(X)
    before = dict(frames)
    assert {op for op, *_ in origins_of(lambda: compiled(X), "aten::tanh")} == {"aten::tanh"}
    assert (len(graphs), dict(frames)) == (1, before)
