"""The rule, on real runs of the whole suite, by seeded draws."""

import tarfile
from pathlib import Path

import pytest

from benchmarks.replay import caught_share, failing_share
from benchmarks.replay_suite import paired_replays, replays
from perfsuite.core.runs import Run
from perfsuite.store.runs import read_run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    with tarfile.open(HERE / "live_runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return [read_run(path) for path in sorted(folder.iterdir())]


@pytest.fixture(scope="module", params=["the example", "live runs", "one card"])
def replayed(request, live):
    """Runs on a card that their baselines know. The 4th and 7th live runs recorded theirs."""
    runs, against = {
        "the example": ([read_run(HERE.parents[1] / "examples/runs/h100.json")], None),
        "live runs": (live[:3], None),
        "one card": (live[7:13], live[6]),
    }[request.param]
    return lambda count, slowdown=0: replays(runs, count, slowdown, against)


def test_unchanged_code_is_quiet(replayed):
    assert failing_share(replayed(200)) < 0.01


@pytest.mark.parametrize(("recording", "others"), [(6, (14, 15)), (14, (6, 7, 15))])
def test_unchanged_code_is_quiet_on_another_card(live, recording, others):
    runs, against = [live[index] for index in others], live[recording]
    assert against.timings[0].card not in {run.timings[0].card for run in runs}
    assert failing_share(replays(runs, 200, against=against)) < 0.01


def test_cases_timed_on_another_model_of_cpu_are_left_out(live):
    def host_timed(against):
        (cases,) = replays(live[7:8], 1, against=against)
        assert len(cases) >= 324
        return sum(case.record.method.timer == "host" for case in cases)

    assert (host_timed(live[6]), host_timed(live[3])) == (6, 0)


@pytest.mark.parametrize(("slowdown", "share"), [(0.03, 0.95), (0.05, 0.99)])
def test_a_slowdown_is_caught(replayed, slowdown, share):
    assert caught_share(replayed(6, slowdown)) >= share


def test_baselines_without_timings_are_not_replaced_by_the_shipped_ones(live):
    (cases,) = replays(live[:1], 1, against=Run(()))
    assert not any(case.judgement.baseline_us for case in cases)


def test_runs_are_paired_both_ways_and_only_on_their_own_card(live):
    (first, *_), (second, *_) = paired_replays(live[3:6], 2)
    for case, old in ((first, live[4]), (second, live[5])):
        source = next(one for one in old.timings if one.id == case.record.id)
        assert set(case.judgement.baseline_rounds_us) <= set(source.times_us)
    with pytest.raises(SystemExit, match="same card"):
        paired_replays(live[3:5], 1)
