"""Workers and GPUs, on made-up GPUs."""

import itertools
import json

import pytest
from cards import H100
from command import perfsuite

CARDS = """
import os

from perfsuite.gpu import cards, usability
from perfsuite.plugin.xdist import gpu_locks, workers

cards.visible_gpus = lambda: ("one", "other")
usability.problem = lambda: None
workers.usable_gpus = lambda: 2
gpu_locks._make_current = lambda card: os.environ.update(CARD=str(card))
gpu_locks._give_back_memory = lambda: None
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


SEVERAL = """
@pytest.mark.requires_gpu(count=2)
@pytest.mark.parametrize("n", range(4))
def test_several(perf, request, n):
    with request.config.pluginmanager.get_plugin("perfsuite-card-turns").visiting(n % 2):
        pass
    occupy("several")
"""
A_GPU = """
import sys, types
from perfsuite.hardware.devices import Device

sys.modules["perfsuite.gpu.query"] = types.SimpleNamespace(current_device=lambda: Device("GPU", 1))
"""


def test_a_test_of_several_cards_has_every_card_to_itself(scratch, turns):
    scratch.pytester.makeconftest(CARDS + A_GPU)
    scratch.pytester.makepyfile(test_several=TESTS.partition("@pytest")[0] + SEVERAL)
    result = scratch.pytester.runpytest_subprocess("-p", "perfsuite", "-n3", "--maxschedchunk=1")
    result.assert_outcomes(passed=24)
    assert_timed_tests_have_their_card_alone(turns())
    for one, other in itertools.combinations(turns(), 2):
        if "several" in (one[2], other[2]):
            assert one[4] <= other[3] or other[4] <= one[3]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("count=3", "Skipped 1 test: needs 3 GPUs"),
        *((bad, "*a count of GPUs, as in*") for bad in ("count=0", "count='2'", "cards=2")),
    ],
)
def test_too_few_cards_skip_and_a_bad_count_is_an_error(simulated, monkeypatch, arguments, said):
    monkeypatch.setattr("perfsuite.gpu.query.current_device", lambda: H100)
    monkeypatch.setattr("perfsuite.gpu.usability.problem", lambda: None)
    monkeypatch.setattr("perfsuite.gpu.cards.visible_gpus", lambda: ("one", "other"))
    simulated.write(f"@pytest.mark.requires_gpu({arguments})\ndef test_it(perf): pass")
    simulated.run().stdout.fnmatch_lines([said])


def test_a_run_that_times_nothing_is_left_alone(scratch, turns):
    scratch.pytester.runpytest_subprocess("-p", "perfsuite", "-n2", "-k", "test_plain")
    assert {card for card, *_ in turns()} == {None}


def test_with_no_gpu_timed_tests_have_the_host_alone(scratch, turns, monkeypatch):
    scratch.pytester.makeconftest("")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    scratch.pytester.runpytest_subprocess("-p", "perfsuite", "-n2").assert_outcomes(passed=20)
    assert len({pid for _, pid, *_ in turns()}) == 2
    assert_timed_tests_have_their_card_alone(turns())
