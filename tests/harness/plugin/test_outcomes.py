"""From verdicts to the outcomes of a user's tests."""

import json
import re
from xml.etree import ElementTree

import pytest

from perfsuite.store.runs import read_run

ONE_CASE = """
    def test_it(perf):
        perf.measure(lambda: time.sleep({ms} / 1000), timer="host")
"""
TWO_CASES = """
    def test_it(perf):
        first = perf.measure(lambda: time.sleep({ms} / 1000), timer="host", name="first")
        {between}
        perf.measure(lambda: time.sleep(0.002), timer="host", name="second")
"""
SWINGS = """
    import itertools
    swings = itertools.cycle([1] * 100 + [4] * 100)
"""


@pytest.fixture
def recorded(simulated):
    simulated.write(ONE_CASE.format(ms=2))
    simulated.run("--perf-update=new").assert_outcomes(passed=1)
    return simulated


def test_a_new_case_passes_writes_nothing_and_says_how_to_record(simulated):
    simulated.write(ONE_CASE.format(ms=2))
    result = simulated.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["test_it::test_it * 2000 * new (unchecked*", "*--perf-update=new*"]
    )
    assert not (simulated.root / "baselines").exists()
    simulated.run("--perf-strict").assert_outcomes(failed=1)
    simulated.run("--perf-strict", "--perf-update=new").assert_outcomes(passed=1)


def test_a_regression_fails_its_test_in_junit_too(recorded):
    recorded.write(ONE_CASE.format(ms=4))
    result = recorded.run("--junitxml=out.xml")
    result.assert_outcomes(failed=1)
    failure = ElementTree.parse(recorded.root / "out.xml").find(".//testcase/failure")
    first_line = failure.get("message").splitlines()[0]
    times = re.search(r"slower: (\d+) µs, baseline (\d+) µs, tolerance 25%$", first_line).groups()
    assert list(map(int, times)) == pytest.approx([4000, 2000], rel=0.01)
    result.stdout.no_fnmatch_line("*hooks.py*")


@pytest.mark.parametrize(
    ("ms", "kinds", "outcome", "changed"),
    [
        (2, "all", "passed", False),
        (1, "new,slower", "passed", False),
        (1, "faster", "passed", True),
        (4, "new,faster", "failed", False),
        (4, "slower", "passed", True),
        (4, "all", "passed", True),
    ],
)
def test_each_kind_of_change_is_accepted_apart(recorded, ms, kinds, outcome, changed):
    before = recorded.baselines()
    recorded.write(ONE_CASE.format(ms=ms))
    recorded.run(f"--perf-update={kinds}").assert_outcomes(**{outcome: 1})
    assert (recorded.baselines() != before) == changed


def test_the_tolerance_comes_from_the_option_then_the_ini_file(recorded):
    recorded.write(ONE_CASE.format(ms=2.2))
    recorded.run().assert_outcomes(passed=1)
    recorded.pytester.makeini("[pytest]\nperf_tolerance = 5%")
    recorded.run().assert_outcomes(failed=1)
    recorded.run("--perf-tolerance=15%").assert_outcomes(passed=1)


def test_a_noisy_run_skips_with_its_reason_or_fails_when_strict(recorded):
    before = recorded.baselines()
    recorded.write(ONE_CASE.format(ms="next(swings)") + SWINGS)
    recorded.run("--perf-tolerance=1%", "--perf-update=all").assert_outcomes(skipped=1)
    assert recorded.verdicts == {"test_it": "inconclusive"}
    assert recorded.baselines() == before
    recorded.run("--perf-tolerance=1%", "--perf-strict").assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("between", "cases"), [("pass", 2), ("pytest.skip('later')", 1), ("assert 0, 'mine'", 1)]
)
def test_a_regression_is_reported_however_the_body_ends(simulated, between, cases):
    simulated.write(TWO_CASES.format(ms=2, between="pass"))
    simulated.run("--perf-update=new")
    simulated.write(TWO_CASES.format(ms=4, between=between))
    result = simulated.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*= FAILURES =*", "*first is * slower*", "*= perfsuite =*"])
    assert len(simulated.cases) == cases


def test_a_test_that_fails_records_nothing(simulated):
    simulated.write(TWO_CASES.format(ms=2, between="assert first.time_us < 1"))
    simulated.run("--perf-update=all").assert_outcomes(failed=1)
    assert simulated.baselines() == {}


def test_xfail_waives_a_regression(recorded):
    recorded.write("\n    @pytest.mark.xfail(strict=True)" + ONE_CASE.format(ms=4))
    recorded.run().assert_outcomes(xfailed=1)
    assert recorded.cases["test_it"]["outcome"] == "waived"


def test_a_wrong_output_is_invalid_and_never_recorded(simulated):
    simulated.write("""
        def test_it(perf):
            x = -torch.ones(3)
            perf.measure(lambda x: time.sleep(0.002) or x.abs(), x, expect=-x.abs(), timer="host")
    """)
    simulated.run("--perf-update=all").assert_outcomes(failed=1)
    assert simulated.verdicts == {"test_it": "invalid"}
    assert simulated.baselines() == {}


def test_speedups(simulated):
    simulated.write("""
        @pytest.mark.parametrize("factor", [2.9, 3.1])
        def test_it(perf, factor):
            fast = perf.measure(time.sleep, 0.001, timer="host", name="fast")
            slow = perf.measure(time.sleep, 0.003, timer="host", name="slow")
            assert fast.speedup_over(slow) == pytest.approx(3, rel=0.01)
            assert fast.roofline_share is None
            fast.assert_faster(slow, factor)
    """)
    result = simulated.run()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*is 3.00× as fast as slow, not 3.1×: 1000 µs against 300? µs"])
    assert simulated.verdicts["test_it[3.1]::fast"] == "slower"


def test_setup_runs_untimed_before_every_call(simulated):
    simulated.write("""
        def test_it(perf):
            tokens = []

            def setup():
                time.sleep(1)
                tokens.append(1)

            def call(*, seconds):
                assert (tokens.pop(), tokens) == (1, [])
                time.sleep(seconds)

            result = perf.measure(call, kwargs={"seconds": 1e-5}, setup=setup, timer="host")
            assert result.time_us == pytest.approx(10, rel=0.01)
    """)
    simulated.run().assert_outcomes(passed=1)


def test_an_interrupt_keeps_what_was_measured(simulated):
    simulated.write(ONE_CASE.format(ms=2) + "\n    def test_stop(): raise KeyboardInterrupt")
    options = ("-p", "perfsuite", "--perf-update=new", f"--perf-json={simulated.run_file}")
    simulated.pytester.runpytest(*options, no_reraise_ctrlc=True)
    assert json.loads(simulated.run_file.read_bytes())["interrupted"]
    assert simulated.verdicts == {"test_it": "new"}


def test_the_benchmark_file_holds_our_times(recorded):
    result = recorded.run("--benchmark-json=rows.json", "--benchmark-only")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*benchmark: 1 tests*")
    (row,) = json.loads((recorded.root / "rows.json").read_bytes())["benchmarks"]
    assert row["fullname"] == "test_it.py::test_it"
    assert row["stats"]["median"] == pytest.approx(0.002, rel=0.01)
    recorded.run("--benchmark-skip").assert_outcomes(skipped=1)


def test_a_waiver_that_was_not_needed_is_kept_for_later_comparisons(simulated):
    simulated.write("""
        @pytest.mark.xfail
        def test_it(perf):
            perf.measure(time.sleep, 0.01, timer="host")
    """)
    simulated.run().assert_outcomes(xpassed=1)
    assert simulated.cases["test_it"]["outcome"] == "passed"
    assert read_run(simulated.run_file).cases[0].waived
