"""Real runs of the suite's copies on one H100: alone, and beside ten processes that copy memory."""

from datetime import datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from perfsuite.history.changes import history_of
from perfsuite.history.log import Log, RunId
from perfsuite.judge import gate
from perfsuite.model.baselines import baseline_from, record_from
from perfsuite.model.runs import Run
from perfsuite.store.runs import read_run

QUIET, BUSY = (
    {case.record.id: case.record for case in read_run(path).cases}
    for path in (
        Path(__file__).parents[2] / "data/link_runs" / name for name in ("quiet.json", "busy.json")
    )
)
PAST_TOLERANCE = [
    "test_hierarchy::test_host_link[to_gpu]::pinned",
    "test_hierarchy::test_host_link[to_gpu]::pageable",
    "test_overlap::test_copies[8]::overlapped",
]


def decided(record, recorded=QUIET):
    return gate.decide(record, baseline_from(recorded[record.id]), gate.Policy(strict=True))


def outcome(record):
    return decided(record).outcome


def over_tolerance(case):
    return 1.1 * (1 + BUSY[case].tolerance)


def slowed(record, factor):
    rounds = tuple(replace(one, time_us=one.time_us * factor) for one in record.rounds)
    return replace(record, rounds=rounds)


@pytest.mark.parametrize("case", BUSY)
def test_unchanged_copies_pass(case):
    assert outcome(BUSY[case]) == "passed"


@pytest.mark.parametrize("case", PAST_TOLERANCE)
def test_they_would_fail_if_the_link_were_no_excuse(case):
    assert outcome(replace(BUSY[case], link_shares={})) == "failed"


@pytest.mark.parametrize("case", PAST_TOLERANCE)
def test_a_slowdown_on_top_of_the_links_fails(case):
    assert decided(slowed(BUSY[case], over_tolerance(case))).judgement.verdict == "slower"


@pytest.mark.parametrize("busy", range(8, 40, 2))
def test_a_link_that_is_busy_for_some_rounds_is_never_slower_code(busy):
    case = PAST_TOLERANCE[0]
    rounds = (QUIET[case].rounds * 4)[busy:] + (BUSY[case].rounds * 8)[:busy]
    mixed = replace(BUSY[case], rounds=rounds, tolerance=None)
    assert decided(mixed).judgement.verdict in ("same", "inconclusive")


@pytest.mark.parametrize("case", PAST_TOLERANCE)
def test_a_baseline_keeps_the_links_excuse(case):
    busy = BUSY[case]
    subject = {name: getattr(busy, name) for name in ("module", "test", "name", "device")}
    kept = record_from(baseline_from(busy), busy.card, **subject)
    assert decided(replace(kept, tolerance=busy.tolerance)).judgement.code == "slow_machine"


@pytest.mark.parametrize("tolerance", [0.02, 0.25])
@pytest.mark.parametrize("case", QUIET)
def test_unchanged_copies_pass_once_the_link_is_quiet_again(case, tolerance):
    assert decided(replace(QUIET[case], tolerance=tolerance), BUSY).outcome == "passed"


@pytest.mark.parametrize(("case", "factor"), [*zip(PAST_TOLERANCE, (1.6, 3, 1.5), strict=True)])
def test_a_baseline_from_a_busy_link_hides_no_slowdown(case, factor):
    judgement = decided(replace(slowed(QUIET[case], factor), min_share=None), BUSY).judgement
    assert judgement.code in ("slower", "machine_may_hide")


def history_status(nights):
    log = Log()
    for day, record in enumerate(nights, 1):
        log.add(RunId(datetime(2026, 1, day), "", None, False), Run((decided(record),)))
    return history_of(log, None).exit_status


@pytest.mark.parametrize("case", PAST_TOLERANCE)
def test_a_history_excuses_a_busy_link_but_not_a_slowdown_beyond_it(case):
    quiet, busy = [QUIET[case]] * 10, BUSY[case]
    assert history_status([*quiet, busy]) == history_status(quiet + [busy] * 5) == 0
    assert history_status([*quiet, slowed(busy, 2)]) == 3
    assert history_status(quiet + [slowed(busy, 2)] * 5) == 1
