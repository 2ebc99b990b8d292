"""Verdicts beside unittest, subtests, xfail, reruns, repeats and coverage."""

import pytest
from command import perfsuite

from perfsuite.model.runs import exit_status
from perfsuite.store.runs import read_run

NAP = 'perf.measure(lambda: time.sleep(float(os.environ.get("NAP", 0.002))), timer="host")'
TIMES = (
    "perf.measure(lambda x: time.sleep(0.002) or x * {}, torch.ones(3), "
    'expect=2 * torch.ones(3), timer="host")'
)
WRONG = TIMES.format(3)
TEST_CASE = f"""
    import unittest

    class TestIt(unittest.TestCase):
        @pytest.fixture(autouse=True)
        def keep(self, perf):
            self.perf = perf

        def test_it(self):
            self.{NAP}
            {{last}}
"""
needs_subtests = pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="needs pytest 9")


def status(project):
    return exit_status(read_run(project.run_file))


@pytest.mark.parametrize(
    "last",
    [
        "self.assertEqual(1, 2)",
        "self.addCleanup(self.fail)",
        "with self.subTest(n=1): self.fail()",
        "self.addCleanup(self.fail); self.skipTest('later')",
    ],
)
def test_a_failed_test_case_records_nothing(simulated, last):
    simulated.write(TEST_CASE.format(last=last))
    assert simulated.run("--perf-update=new").ret == pytest.ExitCode.TESTS_FAILED
    assert (simulated.baselines(), status(simulated)) == ({}, 1)
    assert [case.body for case in read_run(simulated.run_file).cases] == ["raised"]


@pytest.mark.parametrize("last", ["pass", "self.skipTest('later')"])
def test_a_test_case_is_recorded_and_its_regression_outranks_a_skip(simulated, monkeypatch, last):
    simulated.write(TEST_CASE.format(last=last))
    simulated.run("--perf-update=new")
    monkeypatch.setenv("NAP", "0.004")
    simulated.run().assert_outcomes(failed=1)


@needs_subtests
@pytest.mark.parametrize("marker", ["", "@pytest.mark.xfail"])
@pytest.mark.parametrize(("inside", "recorded"), [("assert 0", False), ("pass", True)])
def test_a_failed_subtest_records_nothing(simulated, marker, inside, recorded):
    simulated.write(f"""
        {marker}
        def test_it(perf, subtests):
            with subtests.test(): {inside}
            {NAP}
    """)
    simulated.run("--perf-update=new")
    assert bool(simulated.baselines()) == recorded


@needs_subtests
def test_a_speedup_that_a_subtest_misses_is_slower(simulated):
    simulated.write(f"""
        def test_it(perf, subtests):
            slow = perf.measure(time.sleep, 0.01, timer="host", name="slow")
            with subtests.test(): slow.assert_faster({NAP})
    """)
    simulated.run()
    assert simulated.verdicts["test_it::slow"] == "slower"


@pytest.mark.parametrize("marker", ["", "@pytest.mark.xfail"])
@pytest.mark.parametrize(
    ("scope", "recorded"), [("function", {"test_a", "test_b"}), ("module", {"test_b"})]
)
def test_a_failed_teardown_records_none_of_that_fixtures_tests(simulated, marker, scope, recorded):
    simulated.write(f"""
        @pytest.fixture(scope="{scope}")
        def outputs():
            found = []
            yield found
            assert not any(found)

        def test_a(perf, outputs): {NAP}

        def test_b(perf): {NAP}

        {marker}
        def test_c(perf, outputs): outputs.append({NAP})
    """)
    simulated.run("--perf-update=new")
    assert {name for name, case in simulated.cases.items() if case["recorded"]} == recorded


@pytest.mark.parametrize(
    "source",
    [
        f"@pytest.mark.xfail\ndef test_it(perf): {WRONG}",
        f"@pytest.mark.xfail(strict=True)\ndef test_it(perf): {WRONG}; assert 0",
        f"def test_it(perf): {WRONG}; pytest.xfail('slow')",
    ],
)
def test_xfail_does_not_waive_a_wrong_output(simulated, source):
    simulated.write(source)
    result = simulated.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*= FAILURES =*", "*is invalid*", "*= perfsuite =*"])
    assert (simulated.cases["test_it"]["outcome"], status(simulated)) == ("failed", 1)


FLAKY = """
    tries = []

    @pytest.fixture
    def first():
        tries.append(1)
        if len(tries) > 1:
            {later}
        return len(tries) == 1

    def test_it(first, perf):
        {body}
"""


@pytest.mark.parametrize("later", ["pass", "pytest.skip('no more')"])
def test_an_invalid_try_outlasts_its_rerun(simulated, later):
    simulated.write(FLAKY.format(body=TIMES.format("(2 + first)"), later=later))
    assert simulated.run("--reruns=2", "--perf-update=new").ret == pytest.ExitCode.TESTS_FAILED
    assert simulated.verdicts == {"test_it": "invalid"}
    assert (simulated.baselines(), status(simulated)) == ({}, 1)


def test_a_rerun_replaces_a_slow_try(simulated):
    body = "perf.measure(lambda: time.sleep(0.002 + {} * first), timer='host')"
    simulated.write(FLAKY.format(body=body.format(0), later="pass"))
    simulated.run("--perf-update=new")
    simulated.write(FLAKY.format(body=body.format(0.002), later="pass"))
    assert simulated.run("--reruns=1").parseoutcomes() == {"passed": 1, "rerun": 1}
    assert (simulated.verdicts, status(simulated)) == ({"test_it": "same"}, 0)


REPEATED = f"""
    def test_plain(perf): {NAP}

    @pytest.mark.parametrize("size", ["1-2"])
    def test_sized(perf, size): {NAP}
"""


@pytest.mark.parametrize("recording", [[], ["--count=2"]])
def test_repeats_share_one_baseline(simulated, monkeypatch, recording):
    simulated.write(REPEATED)
    simulated.run("--perf-update=new", *recording)
    simulated.run("--count=3").assert_outcomes(passed=6)
    assert simulated.verdicts == {"test_plain": "same", "test_sized[1-2]": "same"}
    assert len(read_run(simulated.run_file).cases) == 2
    monkeypatch.setenv("NAP", "0.004")
    simulated.run("--count=2").assert_outcomes(failed=4)


def test_one_failed_repeat_records_nothing(simulated):
    simulated.write(FLAKY.format(body=f"{NAP}; assert not first", later="pass"))
    simulated.run("--count=2", "--perf-update=new").assert_outcomes(passed=1, failed=1)
    assert simulated.baselines() == {}


@pytest.mark.parametrize(
    ("addopts", "options"), [("", ["--cov=."]), ("--cov=. --cov-fail-under=100", [])]
)
def test_run_takes_coverage_from_the_command_line_alone(scratch, addopts, options):
    scratch.pytester.makeini(f"[pytest]\naddopts = {addopts}")
    scratch.write(f"def test_it(perf):\n    {NAP}\n\ndef unused():\n    pass")
    done = perfsuite("run", ".", "--perf-update=new", *options, NAP="0.01")
    assert done.returncode == 0, done.stdout
    assert ("TOTAL" in done.stdout) == bool(options)
