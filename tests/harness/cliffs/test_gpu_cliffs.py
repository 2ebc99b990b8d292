"""The search, on a real GPU, with a planted cliff and with none."""

import pytest

from perfsuite.report.causes import cause_text
from perfsuite.store.runs import read_run

pytestmark = pytest.mark.requires_gpu

SOURCE = """
    from hypothesis import strategies as st

    def negate(x):
        return -(-(-x)) if len(x) in {band} else -x

    def build(measure, rows):
        x = torch.randn(rows, 4096, device="cuda")
        return measure(negate, x, expect=-x, work=Work(bytes=2 * x.nbytes))

    def test_it(perf):
        {body}
"""
SEARCH = "perf.find_cliffs(st.integers(256, 8192), build, seconds=20)"
BAND = range(3001, 3101)


def searched(scratch, band):
    scratch.write(SOURCE.format(band=band, body=SEARCH))
    scratch.run()
    (search,) = read_run(scratch.run_file).searches
    return search


def test_a_planted_cliff_is_found_with_its_cause_and_its_case_fails(scratch):
    (cliff,) = searched(scratch, BAND).cliffs
    assert (cliff.fast.shape, cliff.slow.shape) in (("3000", "3001"), ("3101", "3100"))
    assert "launches 1 → 3" in map(cause_text, cliff.causes)
    scratch.write(SOURCE.format(band=BAND, body="; ".join(cliff.case)))
    scratch.run().assert_outcomes(failed=1)
    assert scratch.verdicts[f"test_it::at {cliff.slow.shape}"] == "slower"


def test_a_smooth_kernel_has_none(scratch):
    search = searched(scratch, ())
    assert search.outcome == "passed", search
