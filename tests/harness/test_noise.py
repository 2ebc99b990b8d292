"""What noise, in a baseline or in a run, does to a verdict. The times are made up."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import baseline, record
from msgspec.structs import replace

from perfsuite.core import statistics
from perfsuite.core.baselines import baseline_from, with_card
from perfsuite.core.records import Round
from perfsuite.core.verdicts import judge


def test_a_noisy_baseline_widens_the_tolerance_but_never_past_a_doubling():
    noisy = baseline(noise=0.03)
    assert judge(record(104, noise=0.03, rounds=25), noisy).verdict == "same"
    assert judge(record(200, rounds=25), baseline(noise=0.3)).verdict == "slower"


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
        (0.85, 95, "same"),
        (1.15, 104, "same"),
        (1.15, 116, "slower"),
    ],
)
def test_lucky_rounds_in_a_baseline_excuse_no_slowdown_but_slow_ones_do(stray, time_us, verdict):
    old = baseline_from(with_strays(100, stray, seed=1))
    judgement = judge(with_strays(time_us, stray), old)
    assert (judgement.verdict, judgement.noisy) == (verdict, stray > 1)


def test_even_noise_keeps_its_whole_allowance():
    for seed in range(20):
        old = record(noise=0.03, rounds=40, seed=seed)
        tolerance = judge(record(), baseline_from(old)).tolerance
        assert tolerance == pytest.approx(2.5 * statistics.spread(old.times_us))


@pytest.mark.parametrize(
    ("spread", "tolerance"),
    [(0, 0.02), (0.004, 0.0224), (0.006, 0.025), (0.009, 0.025), (0.012, 0.03), (0.03, 0.075)],
)
def test_slight_noise_adds_to_the_tolerance_and_more_replaces_it(spread, tolerance):
    rounds = tuple(Round(100 * math.exp(way * spread)) for way in (1, -1) * 20)
    old = baseline_from(replace(record(), rounds=rounds))
    assert judge(record(), old).tolerance == pytest.approx(tolerance, rel=0.02)


def fleet(*strays):
    """A baseline that is steady on this card, with another card for each of `strays`."""
    found = baseline()
    for index, stray in enumerate(strays):
        found = with_card(found, baseline_from(with_strays(100, stray, card=f"card-{index}")))
    return found


@pytest.mark.parametrize(
    ("strays", "verdict"),
    [
        ((), "slower"),
        ((1,), "slower"),
        ((1.1,), "same"),
        ((1.1, 1), "same"),
        ((1.1, 0.7), "same"),
        ((1, 1.1, 1), "slower"),
        ((0.85, 0.85), "slower"),
    ],
)
def test_a_slower_time_that_other_cards_commonly_saw_is_allowed_for(strays, verdict):
    judgement = judge(record(102.6), fleet(*strays))
    assert judgement.verdict == verdict
    assert judgement.baseline_us == judge(record(), baseline()).baseline_us


@given(st.lists(st.floats(0.3, 3), max_size=4))
def test_no_other_card_can_blunt_this_one(strays):
    old = fleet(*strays)
    assert judge(record(103.5), old).verdict == "slower"
    assert judge(record(96.5), old).verdict == "faster"
    assert not judge(record(103, noise=0.03, rounds=5), old).settled


@pytest.mark.parametrize("tolerance", [0.35, 0.75])
def test_noise_takes_no_wide_tolerance_past_the_widest(tolerance):
    judgement = judge(record(tolerance=tolerance), baseline(noise=0.3, rounds=40))
    assert judgement.tolerance == max(tolerance, 0.4)


@pytest.mark.parametrize(("time_us", "passes"), [(100, True), (105, False)])
def test_lucky_rounds_in_a_run_raise_no_doubt_and_hide_no_slowdown(time_us, passes):
    rounds = record(time_us, rounds=34).rounds + record(time_us * 0.85, rounds=6).rounds
    verdict = judge(replace(record(), rounds=rounds), baseline()).verdict
    assert (verdict == "same") == passes


def test_noise_that_could_hide_a_slowdown_is_inconclusive():
    for seed in range(20):
        verdict = judge(record(100, noise=0.1, rounds=25, seed=seed), baseline()).verdict
        assert verdict in ("inconclusive", "same")
    assert judge(record(101, noise=0.1, rounds=25), baseline()).verdict == "inconclusive"
    assert judge(record(noise=1, rounds=25), None).verdict == "inconclusive"


def test_one_stray_round_changes_nothing():
    steady = record()
    strayed = replace(steady, rounds=(*steady.rounds[1:], Round(900)))
    assert judge(strayed, baseline()).verdict == "same"
