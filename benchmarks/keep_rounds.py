"""A pytest plugin that keeps the rounds of a run of unchanged code, for replaying.

    python -m perfsuite run -p benchmarks.keep_rounds -m requires_gpu

The gate sees only the rounds that it asked for, so the verdicts are those of an ordinary run. More
are then taken, since a replay may ask for more, until the case's time is known precisely.
"""

import time

from msgspec.structs import replace

from benchmarks import recorded_rounds
from perfsuite.model import statistics
from perfsuite.timing import measuring

PRECISE = 0.002  # the standard error at which further rounds would tell a replay little
STARTED = time.strftime("%Y%m%d%H%M%S", time.gmtime())

_measure = measuring.measure


def measure(request, needs_more, *batch):
    judged = None

    def more(record):
        nonlocal judged
        if judged is None and not needs_more(record):
            judged = record.rounds
        return judged is None or statistics.estimate(record.times_us).error > PRECISE

    record, device = _measure(request, more, *batch)
    recorded_rounds.keep(record, STARTED)
    return replace(record, rounds=judged or record.rounds), device


measuring.measure = measure
