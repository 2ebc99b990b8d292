"""A host-timed call on a shared CPU whose speed has drifted. The times are made up."""

import pytest
from made_up import METHOD, baseline, record
from msgspec.structs import replace

from perfsuite.judge import gate
from perfsuite.model.baselines import with_card
from perfsuite.model.records import GpuState

HOST = replace(METHOD, timer="host")
STRICT = gate.Policy(strict=True)


def state(cpu, disturbance=None):
    return GpuState(disturbance=disturbance, controls_us={"CPU": 400 * cpu})


def decided(time_us, cpu, policy=STRICT, old=None, disturbance=None, **new):
    timed = record(time_us, method=HOST, state=state(cpu, disturbance), **new)
    return gate.decide(timed, baseline(method=HOST, state=state(1), **old or {}), policy)


@pytest.mark.parametrize(
    ("time_us", "cpu", "verdict"),
    [
        (134, 1.05, "slower"),
        (127, 1.3, "inconclusive"),
        (100, 1.3, "same"),
        (78, 1.3, "faster"),
        (145, 1.3, "inconclusive"),
        (166, 1.3, "slower"),
        (155, 1.55, "inconclusive"),
        (100, 0.6, "same"),
        (60, 0.6, "same"),
        (130, 0.6, "slower"),
    ],
)
def test_a_call_may_follow_the_cpu_or_not(time_us, cpu, verdict):
    judgement = decided(time_us, cpu).judgement
    assert (judgement.verdict, judgement.tolerance) == (verdict, 0.25)


def test_a_changed_version_gets_no_allowance():
    old, new = {"versions": {"python": "3.11"}}, {"versions": {"python": "3.12"}}
    assert decided(130, 1.3, old=old, **new).judgement.verdict == "slower"


def test_a_disturbed_case_stays_in_doubt():
    assert decided(130, 1.3, disturbance="a neighbour").judgement.verdict == "inconclusive"


def test_a_slow_cpu_adds_no_card_to_a_baseline():
    update = gate.Policy(update=frozenset({"new", "slower"}))
    case = decided(136, 1.3, update, card="card-b")
    assert (case.judgement.verdict, case.recorded) == ("inconclusive", False)


@pytest.mark.parametrize(
    ("cpus", "time_us", "code"),
    [((0.7, 1.4), 100, "unchanged"), ((0.7, 1.4), 135, "slower"), ((1, 1), 100, "too_noisy")],
)
def test_runners_that_differ_as_their_cpus_do_cast_no_doubt_on_another(cpus, time_us, code):
    old = None
    for card, old_us, cpu in zip("bc", (70, 140), cpus, strict=True):
        old = with_card(old, baseline(old_us, method=HOST, state=state(cpu), card=card))
    timed = record(time_us, method=HOST, state=state(1))
    assert gate.decide(timed, old, STRICT).judgement.code == code
