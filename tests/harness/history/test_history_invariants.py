"""Every history repeats the judge, quotes measured times, and allows for chance."""

import random
from statistics import geometric_mean

import pytest
from made_up import METHOD, record
from msgspec.structs import replace
from nights import changes, history, timed

from benchmarks.compare_speed import EXAMPLE
from benchmarks.history_detection import FIRST_NIGHT, night_of
from perfsuite.history.log import Log, RunId
from perfsuite.judge.timing import judge
from perfsuite.model.records import Facts, GpuState
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.report.history_events import notes
from perfsuite.store.runs import read_run

HOST = replace(METHOD, timer="host")


def run_of(*records):
    return Run(tuple(Case(one, Judgement("new"), "passed") for one in records))


def process(draw, time_us, **fields):
    noise, rounds = draw.choice([0.002, 0.002, 0.01]), draw.choice([5, 10, 40])
    return record(time_us, seed=draw.random(), noise=noise, rounds=rounds, **fields)


@pytest.mark.parametrize("seed", range(100))
def test_two_revisions_get_the_judges_verdict(seed):
    draw = random.Random(seed)
    factor = draw.choice([0.5, 0.95, 1, 1, 1.015, 1.025, 1.04, 1.06, 1.3])
    control = draw.choice([1, 1, 1, factor])

    def side(factor, control, card, syncs=0):
        state, facts = GpuState(controls_us={"memory": 300 * control}), Facts(syncs=syncs)
        return [
            process(draw, 100 * factor, card=card, state=state, facts=facts)
            for _ in range(draw.randint(4, 7))
        ]

    old = side(1, 1, "a")
    new = side(factor, control, draw.choice("aab"), syncs=draw.choice([0, 0, 0, 1]))
    records = old + new
    found = history(len(records), lambda n: run_of(records[n]), commit=lambda n: str(n < len(old)))
    assert found.trends[0].verdict == judge(old, new).verdict


@pytest.mark.parametrize("slow", [(a, b) for b in range(5) for a in range(b)])
@pytest.mark.parametrize("commit", [lambda n: str(n < 5), str, lambda n: None])
def test_two_slow_processes_of_five_are_inconclusive_as_for_the_judge(slow, commit):
    records = [record(106 if n - 5 in slow else 100, seed=n) for n in range(10)]
    found = history(10, lambda n: run_of(records[n]), commit=commit)
    assert found.trends[0].verdict == judge(records[:5], records[5:]).verdict == "inconclusive"


@pytest.mark.parametrize("seed", range(20))
def test_every_change_is_the_judges_answer_on_runs_as_they_were_measured(seed):
    draw, level, records = random.Random(seed), 100.0, []
    for stretch in range(5):
        level *= 0.4 if stretch == 2 else draw.choice([0.5, 1.015, 1.015, 1.1])
        pace = draw.choice([1, 1, 1.003])
        for _ in range(12):
            level *= pace
            records.append(process(draw, level))
    found = history(len(records), lambda n: run_of(records[n])).trends[0].changes
    assert found
    for change in found:
        old, new = ([records[night_of(run)] for run in side] for side in (change.old, change.new))
        judgement, again = change.judgement, judge(old, new)
        assert (judgement.verdict, judgement.ratio) == (again.verdict, pytest.approx(again.ratio))
        quoted = judgement.baseline_us, judgement.baseline_us * judgement.ratio
        for time_us, side, run in zip(quoted, (old, new), (change.good, change.bad), strict=True):
            assert time_us == pytest.approx(geometric_mean(one.time_us for one in side))
            assert time_us == pytest.approx(records[night_of(run)].time_us, rel=0.04)


def test_a_log_keeps_all_that_the_judge_reads_of_real_records():
    run, log = read_run(EXAMPLE), Log()
    log.add(RunId(FIRST_NIGHT, "", None, False), run)
    measured = {(one.device, one.id): one for one in run.timings}
    kept = {key: one.unpacked() for key, (one,) in log.cases() if key in measured and one.usable}
    assert len(kept) > 10
    for key, one in kept.items():
        assert judge([one], [measured[key]]) == judge([measured[key]], [one])
        assert judge([one], [one]) == judge([measured[key]], [measured[key]])


def test_small_rises_do_not_add_up_across_large_gains():
    levels = [100, 50, 58, 20, 24]
    found = history(60, lambda night: timed(night, levels[night // 12], method=HOST))
    assert changes(found) == [("step", "faster", 12, "open"), ("step", "faster", 36, "open")]


def two_speeds(count, seed, commit, steady_us=lambda night: 20):
    """Of 40 cases, each takes one of two times at random. One more is steady."""
    draw = random.Random(seed)

    def tonight(night):
        times = [steady_us(night), *(53 if draw.random() < 0.4 else 20 for _ in range(40))]
        fields = {"method": HOST, "rounds": 1, "noise": 0.005}
        return run_of(
            *(
                record(us, test=f"t{k:02}", seed=draw.random(), **fields)
                for k, us in enumerate(times)
            )
        )

    return history(count, tonight, commit=commit)


@pytest.mark.parametrize("count", [4, 6, 8, 11])
@pytest.mark.parametrize("commit", [lambda night: "abc", str, lambda night: None])
def test_cases_with_two_speeds_do_not_fall_into_a_step_by_chance(count, commit):
    found = two_speeds(count, count, commit)
    assert {kind for kind, *_ in changes(found)} <= {"latest"}
    assert found.exit_status != 1


def test_a_real_step_among_them_is_unclear_at_first_and_then_found():
    def verdict(count):
        return two_speeds(count, 0, str, lambda night: 53 if night >= 8 else 20).trends[0].verdict

    assert [verdict(count) for count in (8, 10, 16)] == ["same", "inconclusive", "slower"]


def test_four_runs_of_one_commit_are_too_few_for_a_step():
    def status(half):
        found = history(2 * half, lambda n: timed(n, 100 + 50 * (n >= half)), commit=lambda n: "a")
        return found.exit_status

    assert (status(2), status(3)) == (3, 1)


@pytest.mark.parametrize(("count", "fast"), [(n, at) for n in (4, 5, 9) for at in range(n)])
@pytest.mark.parametrize("gpus", [1, 2, 9])
def test_one_fast_night_makes_no_other_night_slow(count, fast, gpus):
    found = history(count, lambda n: timed(n, 70 if n == fast else 100, card=str(n % gpus)))
    # Four runs on two GPUs leave one GPU with a fast run and a slow one, which is unclear.
    assert not changes(found) or (count, gpus, found.exit_status) == (4, 2, 3)
    assert not any("slower" in note.lower() for note in notes(found))


@pytest.mark.parametrize("after", [4, 30])
def test_two_fast_nights_of_one_commit_make_no_later_night_slow(after):
    def found(later_us, commit):
        times = [100] * 6 + [50] * 2 + [later_us] * after
        return history(len(times), lambda night: timed(night, times[night]), commit=commit)

    unchanged = found(100, lambda night: "a" * 40)
    assert (changes(unchanged), unchanged.exit_status) == ([], 0)
    assert found(110, lambda night: "a" * 40).exit_status != 0
    assert found(100, "{:07}".format).exit_status == 1  # one commit gained, and another lost it
