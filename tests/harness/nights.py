"""Histories of made-up nights."""

import random
from datetime import timedelta

from made_up import code, record

from benchmarks.history_detection import FIRST_NIGHT, night_of
from perfsuite.history.changes import history_of
from perfsuite.history.log import Log, RunId
from perfsuite.judge import gate
from perfsuite.model.records import CodeRecord
from perfsuite.model.runs import Run


def timed(night, time_us=100.0, baseline=None, *, jitter=0.002, **fields):
    time_us *= random.Random(night).lognormvariate(0, jitter)
    return gate.decide(record(time_us, seed=night, **fields), baseline, gate.Policy())


def compiled(baseline=None, compiler="triton 3.6", **facts):
    subject = {"module": "m", "test": "test_code", "name": None, "device": "sm_90", "inputs": ""}
    versions = dict([compiler.split()])
    made = CodeRecord(**subject, compiler=compiler, versions=versions, kernels=(code(**facts),))
    return gate.decide(made, baseline, gate.Policy())


def history(count, tonight, tolerance=None, commit="{:07}".format):
    """`tonight` gives a night's case, its run, or a list of its runs."""
    log = Log()
    for night in range(count):
        made = tonight(night)
        for index, run in enumerate(made if isinstance(made, list) else [made]):
            stamp = RunId(FIRST_NIGHT + timedelta(night, index), "", commit(night), False)
            log.add(stamp, run if isinstance(run, Run) else Run((run,)))
    return history_of(log, tolerance)


def of_times(times, **fields):
    return history(len(times), lambda night: timed(night, times[night], **fields))


def changes(found):
    return [
        (one.kind, one.judgement.verdict, night_of(one.first), one.state)
        for trend in found.trends
        for one in trend.changes
    ]
