"""An autotuner's other choice, and inputs whose values changed."""

import pytest
from llama import GEMM, NORM, scaled, steps, with_facts
from made_up import record
from msgspec.structs import replace

from perfsuite.judge import gate
from perfsuite.judge.timing import judge
from perfsuite.model.baselines import baseline_from
from perfsuite.model.records import Facts
from perfsuite.model.steps import BaselineChoice, Choice, InputValues
from perfsuite.report.causes import cause_texts
from perfsuite.report.reasons import sentence


def choices(block, tuner="triton", kernel="gemm"):
    return {f"{kernel}(64)": Choice(tuner, kernel, {"BLOCK": block})}


def tuned(time_us, block, **fields):
    return record(time_us, noise=0, facts=Facts(choices=choices(block)), **fields)


def retimed(time_us, block=64, **fields):
    second = BaselineChoice((time_us,) * 10 if time_us else (), choices=choices(block), **fields)
    return tuned(110, 128, baseline_choice=second)


@pytest.mark.parametrize(
    ("new", "verdict", "said"),
    [
        (retimed(100.5), "same", "is still on offer and no slower than it was (100 µs)"),
        (retimed(115.0), "slower", "is itself slower now (115 µs)"),
        (retimed(100.0, withdrawn=("gemm(64)",)), "slower", "is no longer on offer (100 µs)"),
        (retimed(None, error="OutOfResources"), "slower", "no longer runs"),
    ],
)
def test_the_baselines_choice_is_timed_too(new, verdict, said):
    found = judge([tuned(100, 64)], [new])
    assert found.verdict == verdict
    assert cause_texts(found)[0] == (
        f"an autotuner chose otherwise (110 µs), and the baseline's choice {said}"
    )
    assert found.accepted_by == ("slower" if verdict == "slower" else None)


def test_a_second_timing_of_another_choice_excuses_nothing():
    assert judge([tuned(100, 64)], [retimed(100.0, block=32)]).code == "choice_may_explain"


def test_with_no_second_timing_only_more_processes_or_an_upgrade_fail_it():
    old, new = tuned(100, 64, versions={"triton": "3.6"}), tuned(110, 128)
    found = judge([old], [new])
    assert sentence(found).startswith("is inconclusive: it reads slower, but an autotuner chose")
    assert judge([old] * 3, [new] * 3).verdict == "slower"
    assert judge([old], [replace(new, versions={"triton": "3.7"})]).verdict == "slower"
    assert judge([old], [tuned(110, 64)]).verdict == "slower"


def test_inductors_other_choice_fails_nothing_however_often_it_is_repeated():
    old, new = (
        record(time_us, facts=Facts(choices=choices(block, "inductor")))
        for time_us, block in ((125, 64), (134, 128))
    )
    assert judge([old] * 5, [new] * 5).code == "choice_may_explain"


@pytest.mark.parametrize(("slowed", "verdict"), [(NORM, "inconclusive"), (GEMM, "slower")])
def test_a_slowdown_in_another_kernel_is_not_the_autotuners(slowed, verdict):
    old, new = (
        with_facts(step, choices=choices(block, kernel=NORM))
        for step, block in zip(steps(), (64, 128), strict=False)
    )
    assert judge([old], [scaled(new, slowed, 1.3)]).verdict == verdict


def with_values(time_us, **values):
    return record(time_us, facts=Facts(input_values={"argument 1": InputValues(**values)}))


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"zeros": 1, "constant": True}, "100% zeros"),
        ({"zeros": 0.5}, "50% zeros"),
        ({"constant": True}, "constant"),
        ({"not_finite": 1}, "100% not finite"),
    ],
)
def test_a_gain_on_plainer_inputs_is_named_and_not_recorded(values, said):
    policy = gate.Policy(update=frozenset({"new", "faster"}))
    case = gate.decide(with_values(84, **values), baseline_from(with_values(100)), policy)
    assert (case.judgement.verdict, case.recorded) == ("inconclusive", False)
    assert f"values of argument 1: varied → {said}" in sentence(case.judgement)


def test_other_values_alone_change_no_verdict():
    assert judge([with_values(100)], [with_values(100, zeros=1)]).verdict == "same"
    assert judge([with_values(100)], [with_values(84, zeros=0.1)]).verdict == "faster"
    found = judge([with_values(84, zeros=1)], [with_values(100)])
    assert (found.verdict, found.causes[0].kind) == ("slower", "input_values")
