"""What works in one process works in the workers of `perfsuite run`."""

import pytest
from command import perfsuite

from perfsuite.store.runs import read_run


def said(done):
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("conftest", "test", "status"),
    [
        ("def pytest_collection_modifyitems(): pytest.exit('the reason')", "pass", 3),
        ("def pytest_collection_modifyitems(): raise pytest.UsageError('the reason')", "pass", 2),
        ("", "pytest.exit('the reason')", 3),
        ("", "pytest.exit('the reason', returncode=0)", 3),
    ],
)
def test_an_early_end_keeps_its_reason(scratch, conftest, test, status):
    scratch.pytester.makeconftest(f"import pytest\n{conftest}")
    scratch.pytester.makepyfile(f"import pytest\ndef test_it(): {test}\ndef test_next(): pass")
    done = perfsuite("run", ".", "--perf-json", scratch.run_file)
    assert done.returncode == status
    assert "the reason" in said(done)
    assert "replacing" not in said(done)
    assert perfsuite("report", scratch.run_file).returncode == status


def test_any_property_and_any_warning_reach_the_controller(scratch):
    (scratch.pytester.mkdir("deep") / "test_it.py").write_text(
        "import warnings, numpy\n"
        "class Odd(UserWarning): pass\n"
        "def test_it(record_property):\n"
        "    record_property('tflops', numpy.float64(3))\n"
        "    warnings.warn(Odd('look'))\n"
    )
    done = perfsuite("run", ".", "--junitxml=junit.xml")
    assert "1 passed, 1 warning" in done.stdout
    assert "Odd: look" in done.stdout
    assert 'name="tflops" value="3.0"' in (scratch.root / "junit.xml").read_text()


CRASH_ONCE = """
import os, random
import pytest

@pytest.mark.parametrize("name", {names})
def test_it(name):
    with open("ran", "a") as log:
        first = log.tell() == 0
        log.write(name)
    if first:
        os.abort()
"""


def test_after_a_crash_each_test_runs_once(scratch, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    scratch.pytester.makepyfile(CRASH_ONCE.format(names="list(set('abcdefgh'))"))
    assert perfsuite("run", ".").returncode == 1
    assert sorted((scratch.root / "ran").read_text()) == list("abcdefgh")


def test_a_replacement_that_collects_other_tests_is_an_error(scratch):
    scratch.pytester.makepyfile(CRASH_ONCE.format(names="['a', str(os.getpid())]"))
    done = perfsuite("run", ".")
    assert (done.returncode, "collected different tests" in said(done)) == (2, True)


def test_x_stops_at_a_crash_and_the_run_file_says_that_it_is_not_whole(scratch):
    scratch.pytester.makepyfile(CRASH_ONCE.format(names="list('abc')"))
    assert perfsuite("run", ".", "-x", "--perf-json", scratch.run_file).returncode == 1
    assert (scratch.root / "ran").read_text() == "a"
    assert read_run(scratch.run_file).interrupted


def test_a_collection_error_stops_the_run_with_one_sentence(scratch):
    scratch.pytester.makepyfile(
        test_bad="from perfsuite import Work\nWork(bytes=-1)",
        test_good="def test_it(): open('ran', 'w').close()",
    )
    done = perfsuite("run", ".")
    assert done.returncode == 2
    assert "Cannot collect test_bad.py: Work's bytes must be a number" in done.stdout
    assert not (scratch.root / "ran").exists()


def test_an_internal_error_is_in_the_run_file(simulated):
    simulated.pytester.makeconftest("def pytest_runtest_logfinish(): raise RuntimeError")
    simulated.write("def test_it(perf): perf.measure(time.sleep, 0.01, timer='host')")
    simulated.run("--perf-update=new")
    run = read_run(simulated.run_file)
    assert (run.errors, run.error_kind) == (("pytest stopped with an internal error.",), "pytest")
    assert not simulated.baselines()


def test_a_test_that_fails_in_teardown_is_not_recorded(simulated):
    simulated.write("""
        @pytest.fixture
        def checked():
            yield
            assert 0

        def test_it(perf, checked):
            perf.measure(time.sleep, 0.01, timer="host")
    """)
    simulated.run("--perf-update=new").assert_outcomes(passed=1, errors=1)
    assert read_run(simulated.run_file).cases[0].body == "raised"
    assert not simulated.baselines()
