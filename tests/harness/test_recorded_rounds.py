"""The rule, against the recorded noise of real cards. The draws are seeded."""

import pytest

from benchmarks import replay
from benchmarks.recorded_rounds import FOLDER

RUNS = sorted(FOLDER.rglob("*.jsonl"))


@pytest.mark.parametrize("same_card", [True, False])
def test_unchanged_code_is_quiet(same_card):
    runs = replay.replays(replay.pairs(RUNS, same_card=same_card), 100)
    assert replay.failing_share(runs) <= 0.01


def test_three_percent_is_caught_in_nine_cases_of_ten():
    assert replay.caught_share(replay.replays(replay.pairs(RUNS, same_card=True), 10, 0.03)) >= 0.9
