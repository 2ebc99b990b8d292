"""A call that copies over a host link which others are loading. The times are made up."""

import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from made_up import baseline, record
from msgspec.structs import replace

from perfsuite.errors import FileError
from perfsuite.judge import gate, resources
from perfsuite.model.baselines import with_card
from perfsuite.model.records import GpuState
from perfsuite.model.runs import Run
from perfsuite.report import text
from perfsuite.report.causes import cause_texts
from perfsuite.report.tables import labelled_verdict
from perfsuite.store.runs import read_run, write_run
from perfsuite.timing.activity import CallActivity, Route
from perfsuite.timing.survey import Survey
from perfsuite.timing.timers import Pace

STRICT = gate.Policy(strict=True)


def state(link, memory=1):
    return GpuState(controls_us={"memory": 280 * memory, "pinned download": 650 * link})


def decided(time_us, now, old=None, tolerance=0.25, share=1, **fields):
    shares = {"pinned download": share}
    timed = record(time_us, state=now, tolerance=tolerance, link_shares=shares, **fields)
    return gate.decide(timed, old or baseline(state=state(1)), STRICT)


@pytest.mark.parametrize(
    ("time_us", "now", "tolerance", "verdict"),
    [
        (135, state(1), 0.25, "slower"),
        (135, state(1.35), 0.25, "same"),
        (135, state(1.15), 0.25, "same"),
        (160, state(1.6), 0.25, "same"),
        (200, state(1.35), 0.25, "slower"),
        (135, state(1, memory=1.35), 0.25, "slower"),
        (106, state(1.06), 0.02, "same"),
        (130, state(1.2), 0.02, "inconclusive"),
        (100, state(0.7), 0.25, "inconclusive"),
        (70, state(0.7), 0.25, "same"),
    ],
)
def test_a_copy_may_slow_as_much_as_the_link_has(time_us, now, tolerance, verdict):
    assert decided(time_us, now, tolerance=tolerance).judgement.verdict == verdict


@pytest.mark.parametrize(
    ("links", "slowdown", "code"),
    [((0.6, 1, 1.6), 1, "unchanged"), ((0.6, 1, 1.6), 1.4, "slower"), ((1, 1, 1), 1, "too_noisy")],
)
def test_runners_that_differ_as_their_links_do_cast_no_doubt_on_another(links, slowdown, code):
    old = None
    for card, time_us, link in zip("bcd", (60, 100, 160), links, strict=True):
        old = with_card(old, baseline(time_us, state=state(link), card=card))
    assert decided(100 * slowdown, state(1), old).judgement.code == code


def test_a_driver_that_slows_the_link_is_a_finding():
    old = baseline(state=state(1), versions={"driver": "580"})
    judgement = decided(135, state(1.35), old, versions={"driver": "590"}).judgement
    assert judgement.verdict == "slower"
    assert "the pinned download control is 35% slower" in tuple(cause_texts(judgement))


def test_a_call_whose_share_is_not_known_has_no_excuse():
    timed = record(135, state=state(1.35), tolerance=0.25)
    assert gate.decide(timed, baseline(state=state(1)), STRICT).judgement.verdict == "slower"


def test_a_baseline_without_the_control_excuses_nothing():
    assert decided(135, state(1.35), baseline()).judgement.verdict == "slower"


@pytest.mark.parametrize("cards", ["xy", "yx"])
def test_an_unknown_card_goes_by_whichever_card_read_the_control(cards):
    old = with_card(baseline(card=cards[0]), baseline(card=cards[1], state=state(1)))
    assert decided(140, state(1.4), old).judgement.verdict == "same"
    assert decided(140, state(1), old).judgement.verdict == "slower"


@pytest.mark.parametrize("time_us", [5e-324, 1e-310])
def test_a_control_too_short_to_divide_by_is_refused(tmp_path, time_us):
    case = decided(100, state(1))
    absurd = record(state=GpuState(controls_us={"pinned download": time_us}))
    write_run(tmp_path / "run.json", Run((replace(case, record=absurd),)))
    with pytest.raises(FileError, match=r"run\.json.*controls_us"):
        read_run(tmp_path / "run.json")


def test_a_saved_run_says_that_the_allowance_was_needed(tmp_path):
    write_run(tmp_path / "run.json", Run((decided(135, state(1.35)),)))
    run = read_run(tmp_path / "run.json")
    assert labelled_verdict(run.cases[0], False).startswith("same (slow link: detects ")
    said = " ".join(line.text for line in text.remarks(run))
    assert "slowed only as much as the host link" in said
    assert "CPU" not in said


@pytest.mark.parametrize(("time_us", "verdict"), [(128, "same"), (160, "slower")])
def test_the_link_excuses_only_its_own_part_of_a_call(time_us, verdict):
    # 40 µs of the 100 were on the link, and have become 64.
    assert decided(time_us, state(1.6), share=64 / time_us).judgement.verdict == verdict


@pytest.mark.parametrize(
    ("shares", "moves", "verdict"),
    [
        ((0.9, 0.1), (1, 1.4), "slower"),
        ((0.5, 0.5), (1.4, 1.4), "same"),
        ((1, 1), (1.4, 1.4), "same"),
        ((1, 1), (1.2, 1.2), "same"),
        ((1, 0.7), (1.4, 1), "inconclusive"),
        ((1, 0.5), (1.4, 0.8), "inconclusive"),
        ((1, 0.7), (1, 1.4), "slower"),
        ((0.6, 0.4), (1.4, 0.7), "slower"),
    ],
)
def test_each_route_counts_by_its_share(shares, moves, verdict):
    def by_route(values):
        return dict(zip(("pinned upload", "pageable download"), values, strict=True))

    now, then = (GpuState(controls_us=by_route(values)) for values in (moves, (1, 1)))
    timed = record(140, state=now, tolerance=0.25, link_shares=by_route(shares))
    assert gate.decide(timed, baseline(state=then), STRICT).judgement.verdict == verdict


@pytest.mark.parametrize("cards", ["xy", "yx"])
@pytest.mark.parametrize(("driver", "verdict"), [("580", "same"), ("590", "slower")])
def test_an_unknown_card_goes_by_controls_read_under_its_own_versions(cards, driver, verdict):
    old = with_card(
        baseline(card=cards[0], versions={"driver": "590"}),
        baseline(card=cards[1], versions={"driver": "580"}, state=state(1)),
    )
    assert decided(140, state(1.4), old, versions={"driver": driver}).judgement.verdict == verdict


@pytest.mark.parametrize(
    ("link_us", "timer", "share"),
    [(400, "device", 0.4), (50, "device", None), (200, "host", None), (900, "host", 0.3)],
)
def test_a_route_has_its_share_of_what_the_timer_sees(link_us, timer, share):
    route = Route(upload=True, pinned=True)
    activity = CallActivity(1000, 1000, 2, 0, (), False, {route: link_us}, 900)
    survey = Survey(Pace(host_s=0.002, gpu_s=0.001), activity=activity, wall_s=0.003)
    kernels = 0.9 if timer == "device" else 0.3
    shares = {"pinned upload": share, "kernels": kernels} if share else {}
    assert survey.link_shares(timer) == shares
    assert survey.routes(timer) == ([route] if share else [])


@pytest.mark.parametrize("tolerance", [0.02, 0.25])
def test_a_copy_that_the_kernels_hide_excuses_nothing(tolerance):
    shares = {"pinned download": 0.73, "kernels": 1}
    timed = record(135, state=state(1.4), tolerance=tolerance, link_shares=shares)
    assert gate.decide(timed, baseline(state=state(1)), STRICT).judgement.verdict == "slower"


PARTS = ("pinned upload", "pinned download", "kernels")


@given(
    parts_us=st.tuples(*[st.floats(10, 1000)] * 3),
    moves=st.tuples(st.floats(0.4, 2.5), st.floats(0.4, 2.5), st.just(1)),
    join=st.sampled_from([sum, max]),
    planted=st.sampled_from([1, 1.5]),
)
def test_the_link_explains_its_own_effect_and_no_more(parts_us, moves, join, planted):
    """The parts run one after another, or all at once. A planted slowdown is in each."""
    now_us = [us * move * planted for us, move in zip(parts_us, moves, strict=True)]
    shares = {name: us / join(now_us) for name, us in zip(PARTS, now_us, strict=True)}
    controls = dict(zip(PARTS[:2], moves, strict=False))
    timed = record(state=GpuState(controls_us=controls), link_shares=shares)
    expected = resources.expectation(timed, controls)
    by_link = math.log(join(now_us) / join(parts_us) / planted)
    assume(join is sum or sum(shares.values()) > 1.02)
    assert expected.high == pytest.approx(by_link, abs=1e-9)
    assert expected.low <= expected.high
