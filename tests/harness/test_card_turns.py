"""Workers and cards, on made-up cards."""

import itertools
import json

import pytest
from test_commands import perfsuite

CARDS = """
import os

from perfsuite.gpu import cards
from perfsuite.plugin import card_turns, workers

cards.visible_cards = lambda: ("one", "other")
workers._usable_cards = lambda: 2
card_turns._make_current = lambda card: os.environ.update(CARD=str(card))
card_turns._give_back_memory = lambda: None
"""
TESTS = """
import json, os, time
import pytest

def occupy(timed):
    start = time.monotonic()
    time.sleep(0.1)
    turn = [os.environ.get("CARD"), os.getpid(), timed, start, time.monotonic()]
    with open("turns", "a") as log:
        print(json.dumps(turn), file=log)

@pytest.mark.parametrize("n", range(12))
def test_timed(perf, n):
    if n == int(os.environ.get("CRASH", -1)):
        os._exit(1)
    occupy(True)

@pytest.mark.parametrize("n", range(8))
def test_plain(n):
    occupy(False)
"""


@pytest.fixture
def turns(scratch):
    scratch.pytester.makeconftest(CARDS)
    scratch.pytester.makepyfile(TESTS)
    return lambda: list(map(json.loads, (scratch.root / "turns").read_text().splitlines()))


def assert_timed_tests_have_their_card_alone(turns):
    for one, other in itertools.combinations(turns, 2):
        if one[0] == other[0] and (one[2] or other[2]):
            assert one[4] <= other[3] or other[4] <= one[3]


def test_run_has_one_worker_a_card_and_a_replacement_takes_the_free_one(turns):
    done = perfsuite("run", ".", "-n8", CRASH="0")
    assert "2 workers [20 items]" in done.stdout
    assert len(turns()) == 19
    assert {card for card, *_ in turns()} <= {"0", "1"}
    assert_timed_tests_have_their_card_alone(turns())
    for card in "01":  # the worker that crashed did so in its first test
        assert len({pid for where, pid, *_ in turns() if where == card}) <= 1


def test_plain_pytest_with_more_workers_than_cards_takes_turns(scratch, turns):
    scratch.pytester.runpytest_subprocess("-p", "perfsuite", "-n4").assert_outcomes(passed=20)
    assert {card for card, *_ in turns()} == {"0", "1"}
    assert len({pid for _, pid, *_ in turns()}) == 4
    assert_timed_tests_have_their_card_alone(turns())


def test_a_run_that_times_nothing_is_left_alone(scratch, turns):
    scratch.pytester.runpytest_subprocess("-p", "perfsuite", "-n2", "-k", "test_plain")
    assert {card for card, *_ in turns()} == {None}
