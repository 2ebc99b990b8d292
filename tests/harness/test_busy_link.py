"""Real runs of the suite's copies on one H100: alone, and beside ten processes that copy memory."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from perfsuite.core import gate
from perfsuite.core.baselines import baseline_from
from perfsuite.store.runs import read_run

QUIET, BUSY = (
    {case.record.id: case.record for case in read_run(path).cases}
    for path in (Path(__file__).parent / "link_runs" / name for name in ("quiet.json", "busy.json"))
)
PAST_TOLERANCE = [
    "test_hierarchy::test_host_link[to_gpu]::pinned",
    "test_hierarchy::test_host_link[to_gpu]::pageable",
    "test_overlap::test_copies[8]::overlapped",
]


def outcome(record):
    old = baseline_from(QUIET[record.id], shipped=False)
    return gate.decide(record, old, gate.Policy(strict=True)).outcome


@pytest.mark.parametrize("case", BUSY)
def test_unchanged_copies_pass(case):
    assert outcome(BUSY[case]) == "passed"


@pytest.mark.parametrize("case", PAST_TOLERANCE)
def test_they_would_fail_if_the_link_were_no_excuse(case):
    assert outcome(replace(BUSY[case], link_shares={})) == "failed"


@pytest.mark.parametrize("case", PAST_TOLERANCE)
def test_a_slowdown_on_top_of_the_links_fails(case):
    rounds = tuple(replace(one, time_us=one.time_us * 1.2) for one in BUSY[case].rounds)
    assert outcome(replace(BUSY[case], rounds=rounds)) == "failed"
