"""Records with chosen times, for testing the judgement with no clock."""

import random

from perfsuite.judge.timing import judge
from perfsuite.model.baselines import baseline_from, records_for
from perfsuite.model.code import Code
from perfsuite.model.records import GpuState, Method, Record, Round

METHOD = Method("device", "cold", sustained=False, move=True)


def record(
    time_us=100.0, *, rounds=10, noise=0.002, seed=0, disturbance=None, state=None, **fields
):
    draw = random.Random(seed)
    state = state or GpuState(disturbance=disturbance)
    times = [time_us * draw.lognormvariate(0, noise) for _ in range(rounds)]
    defaults = {
        "module": "m",
        "test": "test_it",
        "name": None,
        "device": "gpu",
        "card": "card-a",
        "method": METHOD,
        "inputs": "float32[8]",
        "rounds": tuple(Round(time, (time,), state=state) for time in times),
    }
    return Record(**defaults | fields)


def baseline(time_us=100.0, *, shipped=False, seed=1, **fields):
    return baseline_from(record(time_us, seed=seed, **fields), shipped=shipped)


def against(new, old, tolerance=None):
    """Judge one record against a baseline, as a run does."""
    return judge(records_for(old, new) if old else [], [new], tolerance)


def code(**fields):
    defaults = {
        "name": "kernel",
        "threads": 128,
        "registers": 64,
        "shared_limit": 99 * 1024,
        "blocks_per_sm": 8,
        "occupancy": 0.5,
        "limited_by": "registers",
        "instructions": 100,
    }
    return Code(**defaults | fields)
