"""The judge, on the recorded noise of real GPUs. The draws are seeded.

Each replay is of a sample: `python -m benchmarks.replay` has the full figures.
"""

import random
import shutil
from pathlib import Path

import pytest

from benchmarks import recorded_rounds, replay
from perfsuite.judge.timing import judge
from perfsuite.store.runs import read_run

# Each takes one of two times by where its tensors lie, and some H200s nearly always the longer.
TWO_TIMES = {
    "test_serving::test_gemv[28672-8192]::cublas",
    "test_serving::test_batching[16]::cublas",
}


@pytest.fixture(scope="module")
def scenarios():
    return replay.scenarios()


def sample(scenario, count):
    return random.Random(0).sample(scenario.pairs, min(count, len(scenario.pairs)))


@pytest.mark.parametrize("name", ["same", "one", "three", "part same", "part one"])
def test_unchanged_code_is_quiet(scenarios, name):
    assert replay.false_alarms(sample(scenarios[name], 35), 210).share < 0.01


@pytest.mark.parametrize(
    ("name", "slowdown", "share"),
    [("same", 0.03, 0.95), ("same", 0.05, 0.99), ("one", 0.06, 0.7), ("three", 0.05, 0.8)],
)
def test_a_slowdown_is_caught(scenarios, name, slowdown, share):
    assert replay.caught(replay.planted(scenarios[name].pairs, slowdown)) >= share


def test_no_reported_check_was_tuned_on(scenarios):
    def checks(found):
        return {(pair.check.gpu, pair.check.started) for one in found for pair in one.pairs}

    reported, tuned = checks(scenarios.values()), checks(replay.scenarios(tuning=True).values())
    assert min(len(reported), len(tuned)) > 10
    assert not reported & tuned


def test_a_run_is_added_as_a_file_of_its_own_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded_rounds, "SUITE_FOLDER", tmp_path / "data")
    source = shutil.copy(Path(__file__).parents[2] / "data/link_runs/busy.json", tmp_path)
    recorded_rounds.add(Path(source))
    (path,) = (tmp_path / "data").rglob("*.jsonl")
    kept = recorded_rounds.load(path)
    for record in read_run(Path(source)).timings:
        for field in ("times_us", "link_shares", "tolerance", "device", "card"):
            assert getattr(kept[record.id], field) == getattr(record, field)
        assert kept[record.id].controls_us == pytest.approx(record.controls_us)
    with pytest.raises(SystemExit, match="added before"):
        recorded_rounds.add(Path(source))


@pytest.fixture(scope="module")
def slower_on_another_h200(scenarios):
    assert len(scenarios["h200"].pairs) >= 20
    return {
        (old.gpu, new.gpu, case)
        for (old,), new in scenarios["h200"].pairs
        for case in old.cases.keys() & new.cases.keys()
        if judge([old.cases[case]], [new.cases[case]]).verdict == "slower"
    }


def test_no_case_is_slower_among_the_earlier_h200s(slower_on_another_h200):
    """Their products differ by up to 9% and their reads by 4%, and no control shows either."""
    later = recorded_rounds.LATER_H200S
    assert not [one for one in slower_on_another_h200 if later.isdisjoint(one)]


def test_only_a_call_with_two_times_is_slower_on_another_h200(slower_on_another_h200):
    assert {case for _, _, case in slower_on_another_h200} <= TWO_TIMES


@pytest.mark.xfail(strict=True, reason="the two times are 14% apart, and no control shows which")
def test_no_case_is_slower_on_another_h200(slower_on_another_h200):
    assert not slower_on_another_h200


def test_a_large_slowdown_is_still_caught_on_another_h200(scenarios):
    assert replay.caught(replay.planted(scenarios["h200"].pairs, 0.12, 500)) >= 0.95
