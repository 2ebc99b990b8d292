"""What a history finds, in made-up nights and in recorded noise."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import METHOD, record
from msgspec.structs import replace
from nights import changes, compiled, history, of_times, timed

from benchmarks import history_detection as recorded
from benchmarks.history_detection import FIRST_NIGHT, night_of
from perfsuite.hardware.roofline import Bound
from perfsuite.history.changes import history_of
from perfsuite.history.log import Log, RunId
from perfsuite.model.baselines import baseline_from, with_compiler
from perfsuite.model.records import Facts, GpuState
from perfsuite.model.runs import Run
from perfsuite.report.history_events import causes_of


def test_a_step_has_its_night_its_commits_and_its_causes():
    def tonight(night):
        slow = night >= 12
        return timed(night, 103 if slow else 100, versions={"driver": "590" if slow else "580"})

    found = history(20, tonight)
    (change,) = found.trends[0].changes
    assert changes(found) == [("step", "slower", 12, "open")]
    assert (change.good.commit, change.bad.commit) == ("0000011", "0000012")
    assert change.judgement.ratio == pytest.approx(1.03, abs=0.003)
    assert causes_of(change) == ["driver 580 → 590"]
    assert change.versions == (("driver", "580", "590"),)
    assert found.exit_status == 1


@settings(max_examples=25)
@given(st.integers(4, 26), st.sampled_from([0.5, 0.95, 0.99, 1, 1.01, 1.04, 1.3, 10]))
def test_a_lasting_step_gets_the_verdict_that_the_gate_gives(at, factor):
    found = of_times([100] * at + [100 * factor] * (30 - at))
    by_gate = timed(29, 100 * factor, baseline_from(timed(0).record)).judgement.verdict
    assert found.trends[0].verdict == by_gate
    assert changes(found) == ([] if by_gate == "same" else [("step", by_gate, at, "open")])


def test_the_tolerance_is_the_cases_then_the_commands_then_the_timers():
    times = [100] * 10 + [105] * 10
    assert not changes(of_times(times, tolerance=0.1))
    assert not changes(of_times(times, method=replace(METHOD, timer="host")))
    assert not changes(history(20, lambda night: timed(night, times[night]), 0.1))
    assert changes(history(20, lambda night: timed(night, times[night], tolerance=0.03), 0.1))


@pytest.mark.parametrize(
    "times",
    [
        [100 * 1.003**night for night in range(20)],
        [100 * 1.003 ** min(max(night - 20, 0), 20) for night in range(60)],
        [100] * 15 + [101.2] * 15 + [102.4] * 15 + [103.6] * 15,
    ],
    ids=["throughout", "for a while", "by small steps"],
)
def test_creep_is_found_where_no_night_differs_from_the_last(times):
    (change,) = of_times(times).trends[0].changes
    assert (change.kind, change.judgement.verdict) == ("creep", "slower")
    assert change.judgement.ratio == pytest.approx(times[-2] / times[1], abs=0.003)


def test_a_step_in_a_creep_is_told_apart_from_it():
    found = of_times([100 * 1.003**night * (1.1 if night >= 25 else 1) for night in range(50)])
    assert [kind for kind, *_ in changes(found)] == ["creep", "step", "creep"]
    ratios = [one.judgement.ratio for one in found.trends[0].changes]
    assert ratios == pytest.approx([1.003**22, 1.1 * 1.003**3, 1.003**22], abs=0.005)


def test_a_creep_adds_up_across_a_slowdown_that_was_undone():
    found = of_times([100] * 15 + [101.5] * 15 + [120] * 10 + [101.5] * 15 + [103] * 15)
    assert [(one.kind, one.judgement.ratio) for one in found.trends[0].open] == [
        ("creep", pytest.approx(1.03, abs=0.003))
    ]


@pytest.mark.parametrize("odd", [{0: 130}, {9: 130}, {9: 70}, {5: 130, 7: 130}, {18: 900}])
def test_an_odd_night_is_no_change(odd):
    found = of_times([odd.get(night, 100) for night in range(20)])
    assert (changes(found), found.exit_status) == ([], 0)


def test_an_odd_night_does_not_hide_a_step():
    times = [100] * 10 + [104] * 10
    times[4], times[15] = 150, 100
    assert changes(of_times(times)) == [("step", "slower", 10, "open")]


def test_a_slow_last_night_is_undecided_until_it_repeats():
    once, twice = (of_times([100] * 15 + [120] * nights) for nights in (1, 2))
    assert (changes(once), once.exit_status) == ([("latest", "slower", 15, "open")], 3)
    assert (changes(twice), twice.exit_status) == ([("step", "slower", 15, "open")], 1)


def test_a_habit_of_odd_nights_is_not_a_change_when_some_come_together():
    slow = {3, 9, 14, 22, 30, 31, 32, 41, 47, 55, 59}
    assert not changes(of_times([106 if night in slow else 100 for night in range(60)]))


def test_a_slowdown_that_comes_and_goes_is_pointed_out():
    def often_slower(slow):
        found = of_times([130 if night in slow else 100 for night in range(31)])
        return found.trends[0].often_slower

    assert often_slower(range(11, 30, 2))
    assert often_slower({19, 23, 28})
    assert not often_slower({3, 7, 11, 28})


def test_compiled_code_does_not_pass_for_timings_with_too_few_runs():
    def tonight(night):
        return Run((timed(night), compiled()))

    assert [history(count, tonight).exit_status for count in (2, 3, 4)] == [3, 3, 0]
    assert history(2, lambda night: compiled()).exit_status == 0


def test_a_slowdown_from_before_the_history_does_not_pass():
    old = baseline_from(record(100))

    def failing_from(first):
        return history(10, lambda night: timed(night, 110, old if night >= first else None))

    assert [failing_from(first).exit_status for first in (0, 7, 8)] == [3, 3, 0]


@pytest.mark.parametrize(("later_on", "status"), [("other", 3), ("gpu", 0)])
def test_only_a_rerun_makes_up_for_a_run_that_stopped_early(later_on, status):
    def tonight(night):
        return [Run((timed(night),), interrupted=night == 7), timed(night + 50, device=later_on)]

    assert history(8, tonight).exit_status == status
    assert history(9, tonight).exit_status == 0


def test_a_slowdown_that_was_undone_is_listed_and_passes():
    found = of_times([100] * 150 + [108] * 4 + [100] * 150)
    assert changes(found) == [("step", "slower", 150, "recovered"), ("step", "faster", 154, "open")]
    assert (found.trends[0].verdict, found.exit_status) == ("same", 0)
    assert of_times([100] * 10 + [120] * 10 + [105] * 10).exit_status == 1


def test_a_slowdown_is_open_until_the_baseline_has_accepted_it():
    old, new = (baseline_from(record(time_us)) for time_us in (100, 110))

    def tonight(night):
        return timed(night, 110 if night >= 10 else 100, new if night >= 16 else old)

    assert changes(history(16, tonight)) == [("step", "slower", 10, "open")]
    assert changes(history(17, tonight)) == [("step", "slower", 10, "accepted")]
    assert history(17, tonight).exit_status == 0


def test_a_baseline_that_follows_a_creep_does_not_excuse_it():
    def tonight(night):
        return timed(night, 100 * 1.003**night, baseline_from(record(100 * 1.003 ** (night - 1))))

    assert history(30, tonight).exit_status == 1


def test_a_waived_slowdown_passes():
    found = history(20, lambda night: replace(timed(night, 100 + 9 * (night > 9)), waived=True))
    assert (changes(found), found.exit_status) == ([("step", "slower", 10, "waived")], 0)


CARDS = {
    "replaced once": lambda night: night // 20,
    "alternating": lambda night: night % 2,
    "a pool": lambda night: random.Random(-night).randrange(5),
    "weekly": lambda night: night // 7,
    "nightly": lambda night: night,
}


def on_cards(card_of, plant, offsets=(0, 0.012, -0.01, 0.006, -0.013, 0.01, -0.004)):
    def tonight(night):
        card = card_of(night)
        return timed(night, 100 * plant(night) * (1 + offsets[card % len(offsets)]), card=str(card))

    return history(70, tonight)


@pytest.mark.parametrize("card_of", CARDS.values(), ids=CARDS)
def test_a_change_of_card_is_no_change_and_hides_none(card_of):
    assert not changes(on_cards(card_of, recorded.unchanged, (0, 0.04, -0.01, 0.03, 0.01)))
    assert recorded.has_step(on_cards(card_of, recorded.step(45, 0.05)).trends[0], 45)
    assert recorded.has_creep(on_cards(card_of, recorded.creep(20)).trends[0])


@pytest.mark.parametrize("card_of", [lambda night: night // 40, lambda night: min(night, 40)])
def test_a_large_slowdown_that_came_with_another_gpu_is_slower(card_of):
    found = on_cards(card_of, recorded.step(40, 0.3))
    assert (changes(found), found.exit_status) == ([("card", "slower", 40, "open")], 1)


def test_a_new_gpu_has_no_flat_allowance():
    def replaced(factor):
        return history(20, lambda n: timed(n, 100 * factor ** (n // 10), card=str(n // 10)))

    assert changes(replaced(1.06)) == [("card", "slower", 10, "open")]
    assert (changes(replaced(1.03)), replaced(1.03).trends[0].explained) == ([], True)
    assert not replaced(1.01).trends[0].explained


def test_the_largest_of_several_changes_of_gpu_must_be_larger():
    def replaced(factor):
        def tonight(n):
            return timed(n, 100 * factor ** (n // 20), card=str(n // 10), device="h100-80gb-hbm3")

        return history(30, tonight)

    assert (changes(replaced(1.06)), replaced(1.06).trends[0].explained) == ([], True)
    assert changes(replaced(1.1)) == [("card", "slower", 20, "open")]


def test_one_slow_card_of_a_fleet_is_no_change():
    found = on_cards(CARDS["weekly"], lambda night: 1.2 if night // 7 == 5 else 1)
    assert not changes(found)


@pytest.mark.parametrize(
    "other", [{"method": replace(METHOD, cache="warm")}, {"inputs": "larger"}, {"device": "other"}]
)
def test_another_method_inputs_or_device_is_no_change(other):
    found = history(40, lambda night: timed(night, 200, **other) if night >= 20 else timed(night))
    assert (changes(found), found.exit_status) == ([], 0)


def test_one_night_under_another_timer_does_not_close_a_slowdown():
    def tonight(night):
        method = replace(METHOD, timer="events") if night == 19 else METHOD
        return timed(night, 100 + 10 * (night >= 10), method=method)

    assert changes(history(20, tonight)) == [("step", "slower", 10, "open")]


@pytest.mark.parametrize(("since", "kind"), [(10, "step"), (19, "latest")])
def test_a_slow_machine_gets_the_judges_verdict(since, kind):
    def slowed(control, **fields):
        def tonight(night):
            time_us = 110 if night >= since else 100
            return timed(night, time_us, state=GpuState(controls_us={control: time_us}), **fields)

        return history(20, tonight)

    assert changes(slowed("memory")) == [(kind, "inconclusive", since, "open")]
    assert changes(slowed("compute", roofline=Bound(100, "hbm"))) == [
        (kind, "slower", since, "open")
    ]
    explained = slowed("memory", roofline=Bound(108, "hbm"))
    assert (changes(explained), explained.exit_status) == ([], 0)
    assert explained.trends[0].explained


def test_a_coarser_output_is_no_gain():
    def tonight(night):
        time_us, dtype = (60, "bfloat16") if night >= 10 else (100, "float32")
        return timed(night, time_us, facts=Facts(output_dtypes=(dtype,)))

    assert changes(history(20, tonight)) == [("step", "inconclusive", 10, "open")]


def test_a_later_upgrade_or_cost_is_not_blamed_for_a_step():
    def tonight(night):
        later = {"versions": {"torch": f"2.{night // 15}"}, "facts": Facts(syncs=night // 20)}
        return timed(night, 110 if night >= 10 else 100, **later)

    step, cost = history(30, tonight).trends[0].changes
    assert causes_of(step) == ["nothing else that is recorded changed"]
    assert (night_of(cost.first), causes_of(cost)) == (20, ["new host sync: 0 → 1"])


def test_a_new_sync_is_a_change_whatever_the_time():
    def synced(nights):
        return history(20, lambda night: timed(night, facts=Facts(syncs=int(night in nights))))

    assert changes(synced(range(8, 20))) == [("step", "slower", 8, "open")]
    assert changes(synced(range(8, 12))) == [("step", "slower", 8, "recovered")]
    assert changes(synced([19])) == [("latest", "slower", 19, "open")]
    assert not changes(synced([8]))


def test_worse_code_is_a_change_from_its_first_night():
    def tonight(night):
        return compiled(compiler="triton 3.7", spill_bytes=512) if night >= 5 else compiled()

    found = history(6, tonight)
    assert (changes(found), found.exit_status) == ([("step", "slower", 5, "open")], 1)
    assert found.trends[0].changes[0].versions == (("triton", "3.6", "3.7"),)


def test_worse_code_is_settled_by_a_fix_or_by_its_baseline():
    fixed = history(9, lambda night: compiled(spill_bytes=512 * (3 <= night < 6)))
    assert changes(fixed) == [("step", "slower", 3, "recovered"), ("step", "faster", 6, "open")]
    kept = with_compiler(None, compiled(spill_bytes=512).record, shipped=False)
    accepted = history(9, lambda n: compiled(kept, spill_bytes=512) if n >= 3 else compiled())
    assert changes(accepted) == [("step", "slower", 3, "accepted")]


def test_runs_that_started_together_are_copies_only_if_they_hold_the_same():
    log = Log()
    for name, spill_bytes in (("a", 0), ("b", 512), ("c", 512)):
        log.add(RunId(FIRST_NIGHT, name, "abc", False), Run((compiled(spill_bytes=spill_bytes),)))
    found = history_of(log)
    assert (len(found.runs), found.copies, found.exit_status) == (2, 1, 1)


def test_compilers_that_take_turns_are_each_compared_with_themselves():
    both = [compiled(spill_bytes=512), compiled(compiler="triton 3.7")]
    assert changes(history(6, lambda night: both)) == [("step", "faster", 0, "open")]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(1e-3, 1e9), st.integers(0, 9)), min_size=1, max_size=25))
def test_any_nights_give_ordered_and_finite_changes(nights):
    found = history(len(nights), lambda n: timed(n, nights[n][0], card=str(nights[n][1]), rounds=1))
    assert math.isfinite(found.trends[0].ratio)
    for change in found.trends[0].changes:
        assert change.good < change.first <= change.bad
        assert math.isfinite(change.judgement.ratio)


@pytest.fixture(scope="module")
def noise():
    return recorded.Noise("h100-80gb-hbm3", every=3)


@pytest.mark.parametrize("runner", ["One card", "One of 4 cards", "Another card every night"])
def test_recorded_noise_shows_what_is_planted_and_nothing_else(noise, runner):
    def trends(plant):
        return noise.history(60, runner, plant, seed=0).trends

    assert not any(trend.changes or trend.often_slower for trend in trends(recorded.unchanged))
    stepped = [recorded.has_step(trend, 40) for trend in trends(recorded.step(40))]
    crept = [recorded.has_creep(trend) for trend in trends(recorded.creep(30))]
    assert min(sum(stepped), sum(crept)) >= 0.9 * len(noise.names)
