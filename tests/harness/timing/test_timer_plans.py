"""How many samples a round takes."""

import pytest

from perfsuite.model.records import Method
from perfsuite.timing.timers import TIMERS, Pace, Samples


@pytest.mark.parametrize(
    ("timer", "gpu_us", "count"),
    [
        ("device", 10, 15),
        ("device", 140, 10),
        ("device", 290, 8),
        ("device", 500, 8),
        ("device", 990, 6),
        ("device", 5000, 3),
        ("device", 20_000, 2),
        ("events", 290, 15),  # its samples are noisier
    ],
)
def test_a_longer_call_gets_fewer_samples(monkeypatch, timer, gpu_us, count):
    monkeypatch.setattr(TIMERS[timer], "time_calls", lambda _, count: Samples([1.0] * count, []))
    method = Method(timer, "cold", sustained=False, move=True)
    taken = TIMERS[timer](None, method, Pace(1e-5, gpu_us / 1e6), None).take_round()
    assert len(taken.times_us) == count
