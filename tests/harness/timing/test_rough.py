"""The one sample that a benchmark gets of a timing that is not selected."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from perfsuite.timing import memory, profiler, rough
from perfsuite.timing.activity import IncompleteTraceError

LOST, REFUSED = "the profiler lost records", "another profiler is running"


@pytest.mark.parametrize(
    ("traces", "seconds", "calls"),
    [
        ([28.0], 28e-6, 1),
        ([LOST, 28.0], 28e-6, 2),
        ([0.0], 1.0, 1),  # it launched nothing
        ([LOST] * 3, 1.0, 3),
        ([REFUSED] * 3, 1.0, 1),
    ],
)
def test_it_is_the_gpus_time_where_there_is_one(monkeypatch, traces, seconds, calls):
    outcomes, ticks, made = iter(traces), iter(range(100)), iter(range(1, 100))

    def trace(run, count):
        if (outcome := next(outcomes)) != REFUSED:
            run()
        if isinstance(outcome, str):
            raise IncompleteTraceError(outcome)
        return [SimpleNamespace(busy_us=outcome)]

    monkeypatch.setattr(profiler, "trace", trace)
    monkeypatch.setattr(rough, "instruments", Mock())
    monkeypatch.setattr(rough, "time", SimpleNamespace(perf_counter=ticks.__next__))
    monkeypatch.setattr(memory, "wait_for_gpu", Mock())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", Mock())
    setup = Mock()
    assert rough.comparable_time(made.__next__, "cold", setup) == (pytest.approx(seconds), calls)
    assert setup.call_count == calls
