"""When the GPU rests."""

from types import SimpleNamespace

import pytest

from perfsuite.model.records import Method
from perfsuite.timing.call import Call
from perfsuite.timing.survey import time_host
from perfsuite.timing.timers import HostTimer, Pace


@pytest.fixture
def round_of(monkeypatch):
    """Take a round, and list its calls and the lengths of its rests, in order."""
    steps = []
    clock = SimpleNamespace(perf_counter=lambda: 0, sleep=steps.append)
    monkeypatch.setattr("perfsuite.timing.timers.time", clock)
    monkeypatch.setattr("torch.cuda.synchronize", lambda: None)

    def take(gpu_s):
        call = Call(lambda: steps.append("call"), (), {}, None)
        HostTimer(call, Method("host", "warm", False, False), Pace(0.002, gpu_s), None).take_round()
        return steps

    return take


@pytest.mark.parametrize("gpu_s", [1e-5, 4e-4, 4e-3])
def test_brief_calls_follow_one_another_and_then_the_card_has_all_its_rest(round_of, gpu_s):
    *calls, rest_s = round_of(gpu_s)
    assert set(calls) == {"call"}
    assert rest_s == pytest.approx(4 * gpu_s * len(calls))


def test_a_heavy_call_rests_before_each_sample(round_of):
    assert round_of(0.02) == [pytest.approx(0.08), "call"] * 3


def test_cpu_code_never_rests(round_of):
    assert set(round_of(0)) == {"call"}


@pytest.mark.parametrize(
    ("host_s", "gpu_s", "count"),
    [(1e-4, 1e-5, 4), (1e-4, 0.002, 4), (1e-4, 0.0025, 3), (1e-4, 0.01, 2), (0.02, 0.02, 1)],
)
def test_timing_the_host_keeps_a_heavy_call_from_a_long_burst(monkeypatch, host_s, gpu_s, count):
    monkeypatch.setattr("torch.cuda.synchronize", lambda: None)
    _, last = time_host(Call(iter(range(1, 99)).__next__, (), {}, None), Pace(host_s, gpu_s))
    assert last == count
