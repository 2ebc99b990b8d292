"""The rule, on the example run of the whole suite and the shipped baselines, by seeded draws."""

from pathlib import Path

import pytest

from benchmarks.replay import caught_share, failing_share
from benchmarks.replay_suite import replays
from perfsuite.store.runs import read_run


@pytest.fixture(scope="module")
def runs():
    return [read_run(Path(__file__).parents[2] / "examples/runs/h100.json")]


def test_unchanged_code_is_quiet(runs):
    assert failing_share(replays(runs, 200)) < 0.01


@pytest.mark.parametrize(("slowdown", "share"), [(0.03, 0.95), (0.05, 0.99)])
def test_a_slowdown_is_caught(runs, slowdown, share):
    assert caught_share(replays(runs, 5, slowdown)) >= share
