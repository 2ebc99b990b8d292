"""The rule, against the recorded noise of real cards. The draws are seeded."""

import pytest

from benchmarks import replay
from benchmarks.recorded_rounds import FOLDER

pytestmark = pytest.mark.parametrize("device", sorted(FOLDER.iterdir()), ids=lambda path: path.name)


@pytest.mark.parametrize("same_card", [True, False])
def test_unchanged_code_is_quiet(device, same_card):
    # On one card a few runs in a thousand fail, and a hundred replays cannot tell that from 1%.
    count = replay.REPLAYS if same_card else 100
    runs = replay.replays(replay.pairs(device, same_card=same_card), count)
    assert replay.failing_share(runs) < 0.01


@pytest.mark.parametrize(("slowdown", "share"), [(0.03, 0.95), (0.05, 0.99)])
def test_a_slowdown_is_caught(device, slowdown, share):
    runs = replay.replays(replay.pairs(device, same_card=True), 30, slowdown)
    assert replay.caught_share(runs) >= share
