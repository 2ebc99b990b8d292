"""torch.compile's recompile limit, and tracers such as coverage."""

import sys

import pytest
import torch
from timed import record_of


@pytest.fixture
def compiling():
    """Compile with a backend that notes each run of its code."""
    runs = []

    def backend(graph, _):
        return lambda *args: runs.append(1) or graph(*args)

    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=2):
        yield lambda fn: torch.compile(fn, backend=backend, dynamic=False), runs
    torch.compiler.reset()


def wave(x):
    return x.sin() + 1


@pytest.mark.parametrize("earlier", [2, 3])
def test_a_case_past_the_recompile_limit_is_still_timed_compiled(compiling, earlier):
    compiled, runs = compiling
    for size in range(earlier):
        compiled(wave)(torch.ones(size + 2))
    eager = record_of(wave, torch.ones(9), timer="host", count=2)
    assert not any("recompile" in note for note in eager.notes)
    runs.clear()
    record = record_of(compiled(wave), torch.ones(9), timer="host", count=2)
    assert record.fault is None
    assert "recompile limit" in record.notes[0]
    assert len(runs) > 10


def test_a_call_that_passes_the_limit_by_itself_is_invalid(compiling):
    fn = compiling[0](wave)
    record = record_of(lambda: [fn(torch.ones(n)) for n in (2, 3, 4)], timer="host", count=2)
    assert "wave is past torch.compile's recompile limit" in record.fault


def test_a_tracer_sees_neither_the_timed_calls_nor_the_cpu_control():
    traced, calls = [], []

    def tracer(frame, event, argument):
        traced.append(frame.f_code.co_name)

    def counted():
        calls.append(1)

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        record_of(counted, timer="host", count=2)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert 0 < traced.count("counted") < 10 < len(calls)
    assert "cpu_control_us" not in traced
