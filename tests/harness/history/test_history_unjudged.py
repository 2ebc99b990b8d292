"""A history is not green while the cases that it guarded go unjudged."""

import random

import pytest
from made_up import METHOD, baseline
from msgspec.structs import replace
from nights import changes, compiled, history, timed

from benchmarks.history_detection import night_of
from perfsuite.model.runs import Run, TestProblem
from perfsuite.report.history_events import why_unjudged

SKIP = TestProblem("m::test_it", "skipped", "no GPU")
OTHER = compiled()


@pytest.mark.parametrize(
    ("lapse", "why"),
    [
        (lambda night: timed(night, 300, disturbance="another process"), "another process"),
        (lambda night: timed(night, 1, fault="the output is wrong"), "the output is wrong"),
        (lambda night: Run((OTHER,), (SKIP,), lacked_gpu=True), "its test was skipped: no GPU"),
        (lambda night: OTHER, "no run has it"),
    ],
)
def test_a_case_that_goes_unjudged_is_listed_on_the_third_night(lapse, why):
    def lapsed(nights):
        return history(10 + nights, lambda night: lapse(night) if night >= 10 else timed(night))

    assert [lapsed(nights).trends[0].missed for nights in range(4)] == [False, True, True, False]
    assert lapsed(2).exit_status == 0
    found = lapsed(3)
    gap = found.trends[0].gap
    assert (gap.nights, night_of(gap.last_judged), found.exit_status) == (3, 9, 3)
    assert why in why_unjudged(gap.lapse)
    assert not changes(found)


def test_the_files_of_other_runners_do_not_make_a_case_unjudged():
    def tonight(night):
        lacks_it = Run((timed(night, test="other", device="small"),), (SKIP,))
        return [timed(night), *(timed(night, test=f"shard{n}") for n in range(4)), lacks_it]

    assert history(6, tonight).exit_status == 0


HOST = replace(METHOD, timer="host")


def gated(night, device="gpu", **fields):
    return timed(night, 100, baseline(100, **fields), device=device, **fields)


def statuses(before, after, nights=(3, 14, 16, 40)):
    """Return the exit status on several nights after the tenth, when the runs changed."""

    def tonight(night):
        return before(night) if night < 10 else after(night)

    return [history(10 + count, tonight).exit_status for count in nights]


def job(night, *tests, device="gpu", **fields):
    return Run(tuple(gated(night, device, test=test) for test in tests), **fields)


def whole_job(night):
    return Run((*job(night, "test_it", "test_b").cases, gated(night, "cpu", method=HOST), OTHER))


@pytest.mark.parametrize(
    "after",
    [
        lambda n: Run((timed(n, device="new"), timed(n, device="new", test="test_b"), OTHER)),
        lambda n: job(n, "test_b", device="new", problems=(SKIP,)),
        lambda n: job(n, "test_b", device="new"),
        lambda n: Run((*job(n, "test_it", "test_b").cases, timed(n, device="cpu2", method=HOST))),
        lambda n: Run((gated(n, "cpu", method=HOST), OTHER)),
        lambda n: OTHER,
        lambda n: Run((OTHER,), (SKIP,), lacked_gpu=True),
        lambda n: Run(()),
        lambda n: [job(n, "test_b", interrupted=True), job(n, "test_c", device="new")],
    ],
    ids=[
        "another GPU with no baselines",
        "another GPU that skips one",
        "another GPU that lacks one",
        "another CPU with no baselines",
        "only the host's cases",
        "only compiled code",
        "no GPU",
        "empty runs",
        "runs that stop early",
    ],
)
def test_time_alone_releases_no_case(after):
    assert statuses(whole_job, after) == [3, 3, 3, 3]


def test_the_reason_names_the_new_model():
    found = history(30, lambda night: gated(night) if night < 10 else timed(night, device="new"))
    gap = found.trends[0].gap
    assert (gap.nights, gap.lapse[:2], night_of(gap.last_judged)) == (20, ("other_model", "new"), 9)


def test_shipped_baselines_do_not_stand_in_for_the_users():
    def after(night):
        return timed(night, 100, baseline(100, shipped=True), device="new")

    assert statuses(gated, after) == [3, 3, 3, 3]


def test_baselines_on_the_new_model_take_over():
    def after(night):
        return gated(night, "new") if night >= 29 else timed(night, device="new")

    assert statuses(gated, after, (19, 20, 60)) == [3, 0, 0]


def test_a_runner_may_be_told_to_do_without_baselines():
    def after(night):
        return Run((timed(night, device="new"),), no_baselines=True)

    assert statuses(gated, after, (3, 4, 40)) == [3, 0, 0]


@pytest.mark.parametrize(
    ("lapse", "status"), [({"disturbance": "busy"}, 0), ({"fault": "wrong"}, 3)]
)
def test_xfail_waives_speed_and_no_wrong_output(lapse, status):
    def tonight(night):
        return replace(timed(night, **lapse if night >= 10 else {}), waived=True)

    assert history(14, tonight).exit_status == status


def test_with_no_baselines_a_history_on_the_new_model_takes_over():
    assert statuses(timed, lambda night: timed(night, device="new"), (3, 4, 40)) == [3, 0, 0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("test_it", "test_b"), ("test_b",)),
        (("test_it",), ("test_renamed",)),
    ],
)
def test_a_deleted_test_is_let_go_after_two_weeks(before, after):
    assert statuses(lambda n: job(n, *before), lambda n: job(n, *after)) == [3, 3, 0, 0]


def test_the_last_host_case_or_compiled_case_can_be_deleted():
    assert statuses(whole_job, lambda night: job(night, "test_it", "test_b")) == [3, 3, 0, 0]


def test_a_test_can_be_deleted_after_the_model_changed():
    def after(night):
        return job(night, "test_b", *["test_it"] * (night < 15), device="new")

    assert statuses(lambda night: job(night, "test_it", "test_b"), after, (5, 10, 40)) == [0, 3, 0]


def test_a_shard_that_stopped_is_not_taken_for_deleted_tests():
    def after(night):
        return job(night, "test_b", "test_added")

    assert statuses(lambda n: [job(n, "test_it"), job(n, "test_b")], after) == [3, 3, 3, 3]


@pytest.mark.parametrize("seed", range(8))
def test_models_that_take_turns_guard_a_case_together(seed):
    def tonight(night):
        return gated(night, random.Random(seed * 100 + night).choices("abc", (6, 2, 1))[0])

    assert {history(count, tonight).exit_status for count in range(12, 50, 5)} == {0}


def test_a_model_that_takes_turns_must_judge_on_its_own():
    def tonight(night):
        return gated(night, "b") if night % 2 else timed(night, disturbance="busy")

    assert history(12, tonight).exit_status == 3


def test_one_of_two_runners_is_missed_and_then_let_go_unless_another_model_stands_in():
    def both(night):
        return [gated(night), gated(night, "b")]

    assert statuses(both, lambda night: gated(night, "b")) == [3, 3, 0, 0]
    assert statuses(both, lambda n: [timed(n, device="new"), gated(n, "b")]) == [3, 3, 3, 3]
    assert statuses(both, lambda n: [gated(n, "new"), gated(n, "b")]) == [0, 0, 0, 0]


@pytest.mark.parametrize("seed", range(30))
def test_no_mix_of_runs_that_judge_nothing_of_a_case_turns_green(seed):
    draw = random.Random(seed)
    kinds = [
        lambda n: Run(()),
        lambda n: OTHER,
        lambda n: timed(n, device=draw.choice("xy")),
        lambda n: job(n, "test_b", device=draw.choice("xy")),
        lambda n: job(n, "test_b", problems=(SKIP,)),
        lambda n: timed(n, disturbance="busy"),
    ]
    later = [draw.choice(kinds) for _ in range(3)]
    found = statuses(
        lambda n: job(n, "test_it", "test_b"),
        lambda n: later[(n - 10) // 20](n),
        [draw.randrange(3, 60)],
    )
    assert found == [3]
