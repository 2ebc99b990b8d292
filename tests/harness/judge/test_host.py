"""The time that a call keeps the host."""

import random

import pytest
from made_up import against, record
from msgspec.structs import replace

from perfsuite.judge import gate
from perfsuite.judge.timing import judge
from perfsuite.model.baselines import baseline_from
from perfsuite.model.records import Facts, Method
from perfsuite.report.causes import cause_texts
from perfsuite.report.reasons import sentence
from perfsuite.report.tables import labelled_verdict


def launcher(host_us, time_us=20, *, control_us=270, cpu="xeon", syncs=0, calls=10, **fields):
    made = record(time_us, cpu=cpu, facts=Facts(1, syncs, python_calls=calls), **fields)
    times_us = host_us if isinstance(host_us, list) else [host_us] * len(made.rounds)
    rounds = (
        replace(one, host_us=us, cpu_control_us=control_us)
        for one, us in zip(made.rounds, times_us, strict=True)
    )
    return replace(made, rounds=tuple(rounds))


def judged(old, new):
    return against(new, baseline_from(old))


@pytest.mark.parametrize(
    ("old_us", "new_us", "verdict"),
    [(12, 312, "slower"), (12, 55, "same"), (400, 760, "same"), (400, 840, "slower")],
)
def test_doubled_and_50_us_more_is_slower(old_us, new_us, verdict):
    assert judged(launcher(old_us), launcher(new_us)).verdict == verdict


def test_a_slower_host_says_so_and_gives_the_python_calls():
    found = judged(launcher(12), launcher(312, calls=2500, card="other"))
    assert sentence(found).startswith("is slower on the host: host time 12.0 → 312 µs; the call")
    assert cause_texts(found) == ["host time 12.0 → 312 µs", "Python calls 10 → 2500"]


def test_python_calls_are_never_a_verdict():
    assert judged(launcher(12), launcher(13, calls=2500)).code == "unchanged"
    on_cpu = {"method": Method("host", "cold", sustained=False, move=True), "card": "cpu"}
    old, new = (record(us, facts=Facts(python_calls=us), **on_cpu) for us in (100, 200))
    assert cause_texts(judge([old], [new])) == ["Python calls 100 → 200"]


def test_the_cpu_control_explains_its_own_ratio_and_no_more():
    assert judged(launcher(100), launcher(300, control_us=270 * 1.7)).verdict == "same"
    assert judged(launcher(100), launcher(400, control_us=270 * 1.7)).verdict == "slower"


def test_on_another_model_of_cpu_it_only_informs():
    case = gate.decide(launcher(500, cpu="epyc"), baseline_from(launcher(100)), gate.Policy())
    assert labelled_verdict(case, False) == "same (host time 100 → 500 µs on another model of CPU)"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (launcher(1020, 1000, syncs=1), launcher(3020, 3000, syncs=1), "slower"),
        (launcher(20, 1000), launcher(1030, 1000, syncs=1), "added_cost"),
    ],
    ids=["slower GPU", "new sync"],
)
def test_waiting_for_the_gpu_is_not_blamed_on_the_host(old, new, code):
    found = judged(old, new)
    assert [reason.code for reason in found.reasons] == [code]
    assert not any("host time" in text for text in cause_texts(found))


def test_a_faster_kernel_does_not_pay_for_a_slower_host():
    assert judged(launcher(12, 20), launcher(312, 15)).code == "slower_host"


def test_a_busy_host_raises_no_alarm():
    draw = random.Random(0)
    for _ in range(100):
        bursts = [100 * draw.uniform(3, 30) for _ in range(draw.randrange(11))]
        quiet = [100 * draw.lognormvariate(0, 0.15) for _ in range(15 - len(bursts))]
        assert judged(launcher(100), launcher(bursts + quiet, rounds=15)).verdict == "same"


def test_more_rounds_are_taken_before_the_host_fails_a_case():
    settled = [judged(launcher(12), launcher(312, rounds=count)).settled for count in (5, 15)]
    assert settled == [False, True]
