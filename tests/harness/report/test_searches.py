"""The wording of a search that found no cliff."""

import pytest

from perfsuite.model.searches import Coverage, Doubt, Search, Suspect
from perfsuite.report.searches import search_notes, search_result

COVERED = Coverage(factor=1.3, shapes=10, timings=12, seconds=2, disturbed=3)


@pytest.mark.parametrize(
    ("doubt", "words"),
    [
        (Doubt("disturbed", "it was hot"), "3 of 12 timings were lost, since it was hot"),
        (Doubt("few_shapes"), "it timed only 10 shapes"),
        (Doubt("no_close_shapes"), "it timed no two shapes"),
    ],
)
def test_each_doubt_is_told_once(doubt, words):
    doubts = {"doubt": doubt, "suspect": Suspect("8", "9", 1.5)}
    search = Search(test="m::t", device="gpu", outcome="skipped", coverage=COVERED, **doubts)
    assert search_result(search).startswith(f"is inconclusive: {words}")
    suspect, covered = search_notes(search)
    assert suspect.startswith("In doubt: 9 looked 1.50× too slow beside 8")
    assert covered == "Timed 10 shapes in 2.0 s. Left out: 3 disturbed timings."
