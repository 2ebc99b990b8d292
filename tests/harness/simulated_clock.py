"""A clock on which only `time.sleep` costs time, so that no verdict depends on the host's load."""

import random
from types import SimpleNamespace


def install(monkeypatch):
    clock = SimpleNamespace(now=0.0, noise=random.Random(0))

    def sleep(seconds):
        clock.now += seconds * clock.noise.lognormvariate(0, 0.001)

    def read():
        clock.now += 1e-9
        return clock.now

    stand_in = SimpleNamespace(perf_counter=read, monotonic=read, sleep=sleep)
    for module in ("timing.timers", "timing.survey", "timing.controls", "plugin.cliffs.searching"):
        monkeypatch.setattr(f"perfsuite.{module}.time", stand_in)
    monkeypatch.setattr("perfsuite.gpu.query.has_gpu", lambda: False)
    monkeypatch.setattr("time.sleep", sleep)
