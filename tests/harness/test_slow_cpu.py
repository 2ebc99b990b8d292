"""A host-timed call on a shared CPU whose speed has drifted. The times are made up."""

import pytest
from made_up import METHOD, baseline, record
from msgspec.structs import replace

from perfsuite.core import gate
from perfsuite.core.records import CardState, Facts, Kernel
from perfsuite.core.roofline import Bound
from perfsuite.core.runs import Run
from perfsuite.core.verdicts import Judgement, judge
from perfsuite.report import text
from perfsuite.report.tables import labelled_verdict

HOST = replace(METHOD, timer="host")
STRICT = gate.Policy(strict=True)


def state(cpu, disturbance=None):
    return CardState(disturbance=disturbance, controls_us={"CPU": 400 * cpu})


def decided(time_us, cpu, policy=STRICT, old=None, disturbance=None, **new):
    timed = record(time_us, method=HOST, state=state(cpu, disturbance), **new)
    return gate.decide(timed, baseline(method=HOST, state=state(1), **old or {}), policy)


@pytest.mark.parametrize(
    ("time_us", "cpu", "verdict", "tolerance"),
    [
        (127, 1.05, "slower", 0.25),
        (127, 1.3, "same", 0.4),
        (100, 1.3, "same", 0.25),
        (78, 1.3, "faster", 0.25),
        (145, 1.3, "inconclusive", 0.25),
        (166, 1.3, "slower", 0.25),
        (148, 1.55, "same", 0.5),
        (155, 1.55, "inconclusive", 0.25),
    ],
)
def test_a_call_may_slow_as_much_as_the_cpu_has(time_us, cpu, verdict, tolerance):
    judgement = decided(time_us, cpu).judgement
    assert judgement.verdict == verdict
    assert judgement.tolerance == pytest.approx(tolerance, abs=1e-4)  # noise adds a hair
    assert judgement.detectable >= tolerance


@pytest.mark.parametrize("asked", [0.02, 0.1, 0.25, 0.75])
@pytest.mark.parametrize("cpu", [1.11, 1.2, 1.4, 1.7, 2.5])
def test_only_an_inconclusive_case_is_ever_cleared(asked, cpu):
    old = baseline(method=HOST, state=state(1))
    for time_us in range(90, 500, 3):
        case = decided(time_us, cpu, tolerance=asked)
        change = judge(case.record, old).verdict, case.judgement.verdict
        assert change[0] == change[1] or change == ("inconclusive", "same")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"versions": {"torch": "2.11"}}, {"versions": {"torch": "2.12"}}),
        ({"facts": Facts(kernels=(Kernel("a"),))}, {"facts": Facts(kernels=(Kernel("b"),))}),
    ],
)
def test_a_changed_version_or_kernel_gets_no_allowance(old, new):
    assert decided(130, 1.3, old=old, **new).judgement.verdict == "slower"


@pytest.mark.parametrize(("min_share", "verdict"), [(0.5, "same"), (0.7, "inconclusive")])
def test_a_missed_share_stays_in_doubt(min_share, verdict):
    case = decided(130, 1.3, roofline=Bound(80, "hbm"), min_share=min_share)
    assert case.judgement.verdict == verdict


def test_a_disturbed_case_stays_in_doubt():
    assert decided(130, 1.3, disturbance="a neighbour").judgement.verdict == "inconclusive"


def test_a_slow_cpu_adds_no_card_to_a_baseline():
    update = gate.Policy(update=frozenset({"new", "slower"}))
    case = decided(136, 1.3, update, card="card-b")
    assert (case.judgement.verdict, case.recorded) == ("same", False)


@pytest.mark.parametrize(
    ("time_us", "row"),
    [(130, "same (host timer, slow CPU: tolerance 40%)"), (110, "same (host timer)")],
)
def test_the_report_says_when_the_allowance_was_needed(time_us, row):
    case = decided(time_us, 1.3)
    assert labelled_verdict(case, False) == row
    said = " ".join(line.text for line in text.remarks(Run((case,))))
    assert ("slowed only as much as the CPU" in said) == (time_us == 130)


def test_a_missed_speedup_is_not_reported_as_passed():
    timed, old = decided(130, 1.3).record, baseline(method=HOST, state=state(1))
    case = gate.decide(timed, old, STRICT, claim=Judgement("slower", "is 1.1× as fast, not 2×"))
    assert case.outcome == "failed"
    assert list(text.slow_host_remarks([case])) == []
