"""The wrong verdicts of the rules that the two models replaced. The times are made up."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import METHOD, record
from msgspec.structs import replace

from perfsuite.hardware.roofline import Bound
from perfsuite.judge.timing import judge
from perfsuite.model.records import Facts, GpuState, Round
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case
from perfsuite.report.causes import cause_texts
from perfsuite.report.explanation import explanations
from perfsuite.report.reasons import sentence
from perfsuite.report.rows import json_report

OLD = [record(seed=1)]


def state(**ratios):
    times = {"compute": 200, "memory": 300, "CPU": 400}
    return GpuState(controls_us={name: us * ratios.get(name, 1) for name, us in times.items()})


@pytest.mark.parametrize(
    ("time_us", "code", "accepted_by"),
    [(101, "unchanged", "new"), (103, "unproven", "slower"), (106, "slower", "slower")],
)
def test_a_new_gpu_hides_no_slowdown(time_us, code, accepted_by):
    judgement = judge(OLD, [record(time_us, card="card-b")])
    assert (judgement.code, judgement.accepted_by, judgement.tolerance) == (code, accepted_by, 0.02)
    assert ("unproven" in sentence(judgement)) == (code == "unproven")


def test_processes_weigh_the_same_whatever_their_rounds():
    old = [record(noise=0)] * 5
    new = [record(t, noise=0, rounds=5 if t == 100 else 40) for t in (100, 106, 100, 106, 100)]
    judgement = judge(old, new)
    assert judgement.ratio == pytest.approx(1.06**0.4)
    assert (judgement.verdict, judgement.code) == ("inconclusive", "too_noisy")


@pytest.mark.parametrize(
    ("roofline", "control", "code"),
    [
        (Bound(90, "hbm"), "compute", "slower"),
        (Bound(90, "compute"), "memory", "slower"),
        (Bound(90, "hbm"), "memory", "slow_machine"),
        (None, "compute", "machine_may_explain"),
        (None, "CPU", "slower"),
    ],
)
def test_only_a_resource_that_the_call_uses_excuses_it(roofline, control, code):
    new = record(106, state=state(**{control: 1.06}), roofline=roofline)
    assert judge([record(state=state())], [new]).code == code


@pytest.mark.parametrize("cost", [{"launches": 3}, {"syncs": 1}])
def test_a_disturbance_hides_no_added_cost(cost):
    facts = Facts(launches=1, syncs=0)
    new = record(facts=replace(facts, **cost), disturbance="another process is using the GPU")
    judgement = judge([record(facts=facts)], [new])
    assert (judgement.verdict, judgement.code, judgement.accepted_by) == (
        "slower",
        "added_cost",
        None,
    )


@pytest.mark.parametrize("cpu", [1.64, 1.9, 2.22])
@pytest.mark.parametrize("follows", [0.8, 1, 1.2, 1.35])
def test_a_host_timed_case_on_a_loaded_host_is_inconclusive(cpu, follows):
    host = replace(METHOD, timer="host")
    new = record(100 * cpu * follows, method=host, state=state(CPU=cpu))
    judgement = judge([record(method=host, state=state())], [new])
    assert (judgement.verdict, judgement.accepted_by) == ("inconclusive", None)


@pytest.mark.parametrize("card", ["card-a", "card-b"])
@pytest.mark.parametrize("time_us", [60, 100])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_a_coarser_output_is_no_gain(dtype, time_us, card):
    old = record(facts=Facts(output_dtypes=("float32", "float16")))
    new = record(time_us, card=card, facts=Facts(output_dtypes=("float32", dtype)))
    judgement = judge([old], [new])
    assert (judgement.code, judgement.accepted_by) == ("coarser_output", "slower")
    assert cause_texts(judgement) == [f"output dtype float32, float16 → float32, {dtype}"]
    assert judge([new], [old]).code != "coarser_output"


def test_another_timing_procedure_still_gates_and_is_named():
    judgement = judge(OLD, [record(110, procedure=2)])
    assert judgement.verdict == "slower"
    assert cause_texts(judgement) == ["perfsuite's timing procedure 1 → 2"]


times = st.floats(1e-300, 1e11) | st.floats(90, 110)
controls = st.dictionaries(
    st.sampled_from(["compute", "memory", "CPU", "pinned upload"]), st.floats(0.001, 1e12)
)
records = st.builds(
    lambda times_us, controls_us, **fields: replace(
        record(**fields),
        rounds=tuple(Round(one, state=GpuState(controls_us=controls_us)) for one in times_us),
    ),
    st.lists(times, max_size=4),
    controls,
    card=st.sampled_from("ab"),
    roofline=st.none() | st.builds(Bound, st.floats(1, 200), st.sampled_from(["hbm", "compute"])),
    min_share=st.none() | st.just(0.5),
    link_shares=st.dictionaries(st.sampled_from(["kernels", "pinned upload"]), st.floats(0.01, 1)),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(records, max_size=3), st.lists(records, min_size=1, max_size=3))
def test_any_times_that_a_file_may_hold_get_a_verdict_that_can_be_shown(old, new):
    judgement = judge(old, new)
    case = Case(new[-1], judgement, "passed")
    assert judgement.code != "unknown"
    assert sentence(judgement)
    assert explanations([case])
    if judgement.ratio and new[-1].time_us > 1e-3:
        assert json.loads(json_report(Run((case,))))["cases"][0]["ratio"] == judgement.ratio
