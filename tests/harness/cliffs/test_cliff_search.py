"""The search, on made-up landscapes with recorded noise and a simulated clock."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import record
from msgspec.structs import replace

from benchmarks.landscapes import (
    ANY_N,
    MNK_BY_8,
    N_BY_8,
    PLANTED,
    SMOOTH,
    Card,
    Landscape,
    eights,
    where,
)
from perfsuite.cliffs.cliff import Evidence, Observation, Timing, drop
from perfsuite.model.reasons import Cause
from perfsuite.model.records import Facts, GpuState, Kernel
from perfsuite.model.searches import Doubt


def searched(card, seconds=60, **options):
    search = card.search(seconds)
    search.run(**options)
    return search


def pairs(search):
    return sorted((find.edge.fast.value, find.edge.slow.value) for find in search.finds)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_cliff_is_found_and_reduced_to_neighbours(name):
    landscape = PLANTED[name]
    search = Card(landscape).search()
    search.run(until=lambda: search.finds)
    ((edge, evidence),) = search.finds
    steps = [abs(a - b) for a, b in zip(edge.fast.sizes, edge.slow.sizes, strict=True) if a != b]
    assert steps == [8 if "by 8" in name else 1]
    low, high = evidence.interval
    assert 1.3 <= low < high
    truth = landscape.true_drop(edge.fast.value, edge.slow.value)
    assert truth >= 1.3
    assert low <= truth * 1.02
    assert high >= truth / 1.02


@pytest.mark.parametrize("name", SMOOTH)
def test_a_landscape_with_no_cliff_has_none(name):
    card = Card(SMOOTH[name])
    search = searched(card, 15)
    assert (search.finds, search.doubt) == ([], None)
    if SMOOTH[name].loudness == 1 and not SMOOTH[name].busy_share:
        assert (search.unconfirmed, search.observations.noisy) == ([], False)
    assert 10 < card.now <= 15.3


@pytest.mark.parametrize(
    "slow",
    [
        pytest.param(lambda m, n, k: n % 16, id="misaligned"),
        pytest.param(lambda m, n, k: n % 512 == 0, id="round"),
        pytest.param(lambda m, n, k: 3000 < n <= 5000, id="both edges of a band"),
    ],
)
def test_one_cliff_is_reported_once(slow):
    assert len(searched(Card(Landscape(ANY_N, where(slow))), 30).finds) == 1


def test_a_wall_across_two_sizes_is_reported_once():
    landscape = Landscape(MNK_BY_8, where(lambda m, n, k: m * n > 2 * 10**7))
    assert len(searched(Card(landscape), 20).finds) == 1


def test_two_bands_of_one_depth_are_both_reported():
    bands = where(lambda m, n, k: 1000 < n <= 1200 or 5000 < n <= 5200)
    found = pairs(searched(Card(Landscape(N_BY_8, bands)), 30))
    assert [slow // 1000 for _, slow in found] == [1, 5]


def test_a_common_cliff_does_not_hide_a_rare_one():
    def both(m, n, k):
        return (1.7 if n % 16 else 1) * (1.7 if 5000 < n <= 5100 else 1)

    search = searched(Card(Landscape(ANY_N, both)))
    assert {find.edge.form for find in search.finds} == {"peak", "step"}


def test_a_shallow_edge_is_slid_to_where_it_is_a_cliff():
    def fading(m, n, k):
        return 1.2 + 0.5 * math.exp(-k / 1000) if n > 4000 else 1

    search = searched(Card(Landscape(MNK_BY_8, fading)), 20)
    assert search.finds
    assert all(fast[1] == 4000 and fast[2] < 1600 for fast, _ in pairs(search))


def test_a_fall_that_is_spread_over_close_shapes_is_a_cliff():
    landscape = Landscape(ANY_N, lambda m, n, k: 1 + min(max(n - 4000, 0) / 200, 1))
    ((fast, slow),) = pairs(searched(Card(landscape), 20))
    assert 3700 < fast < slow < 4400


def test_a_seed_repeats_its_search_and_another_does_not():
    one, again, other = (
        list(searched(Card(Landscape(ANY_N), s), 4).observations.seen) for s in (1, 1, 2)
    )
    assert one == again != other


def test_a_small_space_ends_early():
    card = Card(Landscape(eights(2000, 2056), where(lambda m, n, k: n > 2048)))
    search = searched(card)
    assert (pairs(search), search.exhausted, search.doubt) == ([(2048, 2056)], True, None)
    assert card.now < 5


def test_shapes_that_are_all_far_apart_prove_nothing():
    search = searched(Card(Landscape(st.sampled_from([100, 1000, 8000]))))
    assert search.doubt == Doubt("no_close_shapes")


def test_too_few_shapes_prove_nothing():
    search = searched(Card(Landscape(ANY_N)), 0.99)
    assert (search.doubt, len(search.observations.seen)) == (Doubt("few_shapes"), 10)


def test_a_cliff_that_the_budget_cut_off_is_not_forgotten():
    search = searched(Card(Landscape(eights(2000, 2056), where(lambda m, n, k: n > 2048))), 1.5)
    assert not search.finds
    assert [(edge.fast.value, edge.slow.value) for edge in search.unconfirmed][:1] == [(2048, 2056)]


class Meddled(Card):
    def __init__(self, landscape, meddle):
        super().__init__(landscape)
        self._meddle = meddle

    def probe(self, shape, rounds):
        return self._meddle(self, shape.value, super().probe(shape, rounds).own)


def scaled(own, times, **state):
    rounds = (replace(r, time_us=r.time_us * times, state=GpuState(**state)) for r in own.rounds)
    return replace(own, rounds=tuple(rounds))


def test_a_shape_that_was_slow_in_every_quick_look_is_cleared_by_fresh_rounds():
    def unlucky(card, n, own):
        return Timing(scaled(own, 2 if n == 2024 and len(own.rounds) == 1 else 1))

    search = searched(Meddled(Landscape(eights(2000, 2056)), unlucky))
    assert (search.finds, search.unconfirmed) == ([], [])


@pytest.mark.parametrize("period_s", [0.7, 1.3, 3, 8])
def test_a_machine_whose_speed_swings_makes_no_cliff(period_s):
    def moody(card, n, own):
        return Timing(scaled(own, 1.75 if card.now % period_s < period_s / 3 else 1))

    assert not searched(Meddled(Landscape(ANY_N), moody), 30).finds


@pytest.mark.parametrize("fault", ["disturbance", "fallback"])
def test_spoilt_timings_make_no_cliff_and_no_pass(fault):
    def busy(card, n, own):
        if n <= 4000:
            return Timing(own)
        if fault == "fallback":
            return Timing(replace(scaled(own, 2), fallback="of that"))
        return Timing(scaled(own, 2, disturbance="of that"))

    search = searched(Meddled(Landscape(ANY_N), busy), 10)
    assert not search.finds
    assert search.doubt == Doubt("disturbed", "of that")


@pytest.mark.parametrize("multiple", [8, 12])
def test_a_cliff_is_reduced_among_the_shapes_that_the_builder_takes(multiple):
    def picky(card, n, own):
        return Timing(own) if n % multiple == 0 else "unsupported"

    card = Meddled(Landscape(st.integers(1024, 4096), where(lambda m, n, k: n > 3000)), picky)
    assert pairs(searched(card)) == [(3000, 3000 + multiple)]


def test_only_the_cliff_that_the_reference_does_not_share_is_found():
    shared = Landscape(N_BY_8, where(lambda m, n, k: n > 2000))

    def beside(card, n, own):
        ours = scaled(replace(own, work=None), 3 if n > 6000 else 1.5)
        return Timing(ours, replace(own, work=None))

    assert pairs(searched(Meddled(shared, beside), 20)) == [(6000, 6008)]


AMOUNTS = st.floats(1, 1e12)


@given(AMOUNTS, AMOUNTS, AMOUNTS, AMOUNTS, st.floats(0, 1e6))
def test_a_roofline_with_a_launch_cost_has_no_drop(flops, traffic, flops_2, traffic_2, launch):
    def look(*work):
        return Observation(launch + max(work[0] / 300, work[1]), work=work)

    assert drop(look(flops, traffic), look(flops_2, traffic_2)) <= 1 + 1e-9


def test_more_time_for_less_work_is_a_drop():
    assert drop(Observation(10, work=(100,)), Observation(15, work=(50,))) == 1.5


@pytest.mark.parametrize(
    ("slow_us", "noise", "ruling"),
    [
        ([100], 0.002, "dismissed"),
        ([170, 170], 0.002, "open"),
        ([170] * 3, 0.002, "confirmed"),
        ([125] * 3, 0.002, "dismissed"),
        ([100, 900, 900], 0.002, "dismissed"),
        ([131] * 8, 0.06, "doubtful"),
    ],
)
def test_confirming_takes_three_visits_that_agree_and_a_clear_interval(slow_us, noise, ruling):
    visits = [
        (Timing(record(rounds=5, seed=seed)), Timing(record(us, rounds=5, noise=noise, seed=seed)))
        for seed, us in enumerate(slow_us)
    ]
    assert Evidence(visits).ruling(1.3) == ruling


def test_a_noisy_machine_or_a_slow_visit_to_the_fast_shape_takes_more_visits():
    clean, spoilt = (
        (Timing(record(us, rounds=5)), Timing(record(900, rounds=5))) for us in (100, 900)
    )
    assert Evidence([clean] * 3).ruling(1.3, noisy=True) == "open"
    assert Evidence([clean] * 5).ruling(1.3, noisy=True) == "confirmed"
    assert Evidence([clean] * 4 + [spoilt] * 2).ruling(1.3) == "open"


def test_the_causes_are_what_differs_in_the_call():
    def side(time_us, kernel, control_us):
        facts = Facts(launches=1, kernels=(Kernel(kernel),))
        return Timing(record(time_us, facts=facts, state=GpuState(controls_us={"CPU": control_us})))

    evidence = Evidence([(side(100, "aligned", 50), side(200, "ragged", 60))])
    assert evidence.causes == (Cause("kernel", "aligned", "ragged"),)
