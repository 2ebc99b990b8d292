"""A host-timed call whose CPU is shared in bursts: made-up times, and those of real hosts."""

import itertools
import random

import pytest
from made_up import METHOD, record
from msgspec.structs import replace

from benchmarks.recorded_rounds import LATER_H200S, SUITE_FOLDER, runs_in
from perfsuite.judge import gate
from perfsuite.judge.timing import judge
from perfsuite.model.baselines import baseline_from
from perfsuite.model.records import GpuState, Round
from perfsuite.report import tables, text
from perfsuite.report.explanation import explanations
from perfsuite.report.reasons import sentence

HOST = replace(METHOD, timer="host")
STRICT = gate.Policy(strict=True)


def timed(time_us, busy, *, burst=1.7, cpu_burst=2, rounds=40, seed=0, method=HOST, **fields):
    """`busy` is the share of the rounds that a burst slows."""
    draw = random.Random(seed)

    def one(hit):
        state = GpuState(controls_us={"CPU": 240 * (cpu_burst if hit else 1)})
        return Round(time_us * (burst if hit else 1) * draw.lognormvariate(0, 0.02), state=state)

    taken = tuple(one(at < busy * rounds) for at in range(rounds))
    return replace(record(method=method, **fields), rounds=taken)


def decided(old, new, policy=STRICT):
    return gate.decide(new, baseline_from(old), policy)


@pytest.mark.parametrize("card", ["card-a", "card-b"])
@pytest.mark.parametrize("was_busy", [0, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("is_busy", [0, 0.3, 0.5, 0.9])
def test_the_load_neither_fails_a_call_nor_hides_its_slowdown(was_busy, is_busy, card):
    old = timed(100, was_busy, seed=1)
    assert decided(old, timed(100, is_busy, card=card)).outcome == "passed"
    assert decided(old, timed(150, is_busy, card=card)).outcome == "failed"


def test_a_pass_on_the_quiet_rounds_is_shown_and_not_recorded():
    update = gate.Policy(update=frozenset({"new", "faster", "slower"}))
    case = decided(timed(100, 0, seed=1), timed(100, 0.5, card="card-b"), update)
    assert (case.judgement.code, case.judgement.settled, case.recorded) == (
        "busy_host",
        True,
        False,
    )
    assert sentence(case.judgement).startswith("is no slower in the rounds that a busy host left")
    assert tables.reservations(case) == ["on a busy host"]
    assert "busy host" in tables.labels(case, mark_unchecked=False)
    assert list(text.passing_remarks([case])) == [
        "Passed 1 case on the quickest rounds alone: see the rows marked busy host."
    ]


def test_a_baseline_from_a_busy_host_does_not_pass_a_slowdown_as_a_gain():
    update = gate.Policy(update=frozenset({"new", "faster", "slower"}))
    case = decided(timed(100, 0.9, burst=3, cpu_burst=3, seed=1), timed(150, 0), update)
    (reason,) = case.judgement.reasons
    assert (case.judgement.verdict, reason.code) == ("inconclusive", "old_busy_host")
    assert reason.figures == pytest.approx({"time_us": 150, "other_us": 100}, rel=0.03)
    assert "a busy host slowed its baseline" in sentence(case.judgement)
    assert "baseline from a busy host" in tables.labels(case, mark_unchecked=False)
    (row,) = (line.text for line in explanations([case]) if "quiet rounds" in line.text)
    assert float(row.split("= ")[1].split(",")[0]) == pytest.approx(40.5, abs=3)
    assert not case.recorded


def test_a_baseline_that_was_busy_throughout_clears_nothing():
    assert decided(timed(100, 1, seed=1), timed(180, 0.5)).outcome == "failed"


def test_two_lucky_rounds_are_no_sign_that_the_baselines_host_was_busy():
    old = timed(60, 0.95, burst=100 / 60, cpu_burst=1.13, seed=1)
    assert decided(old, timed(90, 0)).judgement.code == "unchanged"


def test_a_faster_cpu_takes_away_no_allowance_for_a_slower_link():
    def over_link(time_us, cpu, link):
        state = GpuState(controls_us={"CPU": cpu, "pinned download": link})
        return record(time_us, method=HOST, state=state, link_shares={"pinned download": 0.95})

    judgement = decided(over_link(100, 270, 600), over_link(150, 240, 960)).judgement
    assert judgement.code == "slow_machine"


@pytest.mark.parametrize(
    "new",
    [timed(100, 0.5, cpu_burst=1), timed(100, 1), timed(100, 0.975), timed(100, 0.3, burst=2.5)],
    ids=["uneven by itself", "never quiet", "quiet once", "slowed by more than the CPU"],
)
def test_without_quiet_rounds_on_a_busy_host_the_doubt_stays(new):
    assert decided(timed(100, 0, seed=1), new).judgement.verdict == "inconclusive"


def test_a_gpus_own_times_are_never_sifted():
    old, new = timed(100, 0, method=METHOD, seed=1), timed(100, 0.5, method=METHOD)
    assert decided(old, new).outcome == "failed"


@pytest.fixture(scope="module")
def real_pairs():
    runs = itertools.permutations(runs_in(SUITE_FOLDER / "h200"), 2)
    pairs = ((old.cases.get(name), one) for old, new in runs for name, one in new.cases.items())
    found = [(old, new) for old, new in pairs if old and new.method == old.method == HOST]
    assert len(found) > 40
    return [(old, new) for old, new in found if old.device == new.device]


SHORTFALL = pytest.mark.xfail(
    strict=True, reason="a busy host has no rounds as quick as the quietest"
)


@pytest.mark.parametrize(
    "left_out", [LATER_H200S, pytest.param(set(), marks=SHORTFALL)], ids=["earlier", "all"]
)
def test_unchanged_calls_pass_between_real_hosts(real_pairs, left_out):
    pairs = [(old, new) for old, new in real_pairs if left_out.isdisjoint((old.card, new.card))]
    codes = [judge([old], [new]) for old, new in pairs]
    assert sum(one.verdict == "inconclusive" for one in codes) <= 0.05 * len(codes)
    assert any(one.code == "busy_host" for one in codes)


def test_no_real_host_hides_a_call_that_takes_twice_as_long(real_pairs):
    for old, new in real_pairs:
        slowed = tuple(replace(one, time_us=2 * one.time_us) for one in new.rounds)
        verdict = judge([old], [replace(new, rounds=slowed)]).verdict
        assert verdict in ("slower", "inconclusive"), (new.id, old.card, new.card)
