"""What noise, in a baseline or in a run, does to a verdict. The times are made up."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import against, baseline, record
from msgspec.structs import replace

from perfsuite.judge import noise, thresholds
from perfsuite.model.baselines import baseline_from, with_card
from perfsuite.model.records import Round


def test_noise_raises_the_threshold_and_never_the_tolerance():
    judgement = against(record(104, noise=0.03, rounds=25), baseline(noise=0.03, rounds=40))
    assert (judgement.code, judgement.tolerance, judgement.noisy) == ("unproven", 0.02, True)
    assert judgement.detectable > 0.07 > against(record(), baseline()).detectable
    assert against(record(200, rounds=25), baseline(noise=0.3)).verdict != "same"


def with_strays(time_us, stray, **options):
    """A steady case, of whose 40 rounds every tenth takes `stray` times as long."""
    steady = record(time_us, rounds=40, **options)
    rounds = (
        replace(one, time_us=one.time_us * (1 if index % 10 else stray))
        for index, one in enumerate(steady.rounds)
    )
    return replace(steady, rounds=tuple(rounds))


@pytest.mark.parametrize(
    ("stray", "time_us", "verdict"),
    [
        (0.85, 104, "slower"),
        (0.85, 101, "same"),
        (0.85, 99, "same"),
        (1.15, 104, "same"),
        (1.15, 120, "slower"),
    ],
)
def test_lucky_rounds_in_a_baseline_excuse_no_slowdown_but_slow_ones_do(stray, time_us, verdict):
    old = baseline_from(with_strays(100, stray, seed=1))
    judgement = against(with_strays(time_us, stray), old)
    assert (judgement.verdict, judgement.noisy) == (verdict, stray > 1)


def alternating(time_us, gpu="a", deviation=0.01, rounds=6):
    ways = (1, -1) * (rounds // 2)
    return noise.Process(gpu, [time_us * math.exp(way * deviation) for way in ways])


def test_one_process_a_side_goes_by_the_prior():
    change = noise.difference([alternating(100)], [alternating(110)])
    assert change.estimate == pytest.approx(math.log(1.1))
    assert change.variance == pytest.approx(2 * (0.01**2 / 5 + 0.002**2 + 0.005**2))


def test_several_processes_move_the_variance_from_the_prior_to_their_own():
    times = [100 * math.exp(way * 0.03) for way in (1, -1) * 50]
    variances = [
        noise.side([alternating(time_us, deviation=0) for time_us in times[:count]])
        for count in (2, 10, 100)
    ]
    found = [side.process_variance for side in variances]
    assert 0.002**2 < found[0] < found[1] < found[2] == pytest.approx(0.03**2, rel=0.02)


def test_the_gpus_variance_counts_only_where_the_gpus_differ():
    fleet = [alternating(time_us, gpu) for gpu, time_us in zip("abc", (95, 100, 105), strict=True)]
    own, other = (noise.difference(fleet, [alternating(105, gpu)]) for gpu in "cd")
    assert (own.estimate, own.gpu_weight) == (pytest.approx(0), 0)
    assert other.gpu_weight == pytest.approx(4 / 3)
    assert other.gpu_variance > noise.GPU_PRIOR**2


def test_any_series_can_be_judged_at_its_own_tolerance_and_z():
    change = noise.difference([alternating(30)], [alternating(32)])

    def code(tolerance, z):
        return thresholds.decide(thresholds.arithmetic(change, tolerance, z=z), tolerance)

    assert [code(0.05, 4), code(0.1, 4), code(0.05, 8)] == ["slower", "unchanged", "unproven"]


values = st.lists(st.floats(1, 1e6), min_size=2, max_size=12)
sides = st.lists(st.builds(noise.Process, st.just("a"), values), min_size=1, max_size=4)


@settings(derandomize=True)
@given(sides, sides, st.floats(0.01, 100))
def test_an_estimate_does_not_depend_on_the_unit_the_side_or_the_order(old, new, unit):
    def scaled(side):
        return [noise.Process(gpu, [x * unit for x in xs]) for gpu, xs in reversed(side)]

    estimate = noise.difference(old, new).estimate
    assert noise.difference(scaled(old), scaled(new)).estimate == pytest.approx(estimate, abs=1e-9)
    assert noise.difference(new, old).estimate == pytest.approx(-estimate)


@given(st.lists(st.floats(0.3, 3), max_size=4))
def test_no_other_gpu_changes_the_verdict_on_a_recorded_one(strays):
    old = baseline()
    for index, stray in enumerate(strays):
        old = with_card(old, baseline_from(with_strays(100, stray, card=f"card-{index}")))
    assert against(record(103.5), old) == against(record(103.5), baseline())


@pytest.mark.parametrize(("time_us", "passes"), [(100, True), (105, False)])
def test_lucky_rounds_in_a_run_raise_no_doubt_and_hide_no_slowdown(time_us, passes):
    rounds = record(time_us, rounds=34).rounds + record(time_us * 0.85, rounds=6).rounds
    verdict = against(replace(record(), rounds=rounds), baseline()).verdict
    assert (verdict == "same") == passes


def test_noise_that_could_hide_a_slowdown_is_inconclusive():
    for seed in range(20):
        verdict = against(record(100, noise=0.1, rounds=25, seed=seed), baseline()).verdict
        assert verdict in ("inconclusive", "same")
    assert against(record(101, noise=0.1, rounds=25), baseline()).verdict == "inconclusive"
    assert against(record(noise=1, rounds=25), None).verdict == "inconclusive"


def test_one_stray_round_changes_nothing():
    steady = record()
    strayed = replace(steady, rounds=(*steady.rounds[1:], Round(900)))
    assert against(strayed, baseline()).verdict == "same"
