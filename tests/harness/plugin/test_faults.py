"""Under `perfsuite run`, a crash, a hang or a dead GPU costs one test."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from command import perfsuite

from perfsuite.store.runs import read_run

# A context that, once broken, fails every later call in its process, as a real one does.
FAULTS = """
    import ctypes, signal

    class Context:
        broken = False
        hoard = []

        def synchronize(self):
            if self.broken:
                raise RuntimeError("CUDA error: an illegal memory access was encountered")

    @pytest.fixture(autouse=True)
    def context(monkeypatch):
        if not isinstance(getattr(torch.cuda.synchronize, "__self__", None), Context):
            torch.cuda.synchronize = Context().synchronize
            torch.cuda.is_initialized = lambda: True
        context = torch.cuda.synchronize.__self__
        context.synchronize()
        assert not context.hoard
        return context

    def nap():
        time.sleep(0.001)

    def test_before(perf):
        perf.measure(nap, timer="host")

    def test_segfault(perf):
        perf.measure(ctypes.string_at, 0, timer="host")

    def test_hang(perf):
        ctypes.PyDLL(None).sleep(600)  # this holds the GIL

    def test_killed(perf):
        os.kill(os.getpid(), signal.SIGKILL)

    def test_illegal_access(perf, context):
        context.broken = True
        context.synchronize()

    def test_access_that_faults_later(perf, context):
        context.broken = True

    def test_out_of_memory(perf, context):
        context.hoard.append(1)
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def test_after(perf):
        perf.measure(nap, timer="host")
"""


def test_each_fault_fails_its_own_test_once_and_the_rest_still_run(scratch):
    scratch.write(FAULTS)
    options = ("-ofaulthandler_timeout=15", "--junitxml=junit.xml", "--perf-update=new")
    done = perfsuite("run", ".", *options, "--perf-json", scratch.run_file)
    assert done.returncode == 1
    assert " 6 failed, 2 passed in " in done.stdout
    assert scratch.verdicts == {"test_after": "new", "test_before": "new"}
    assert len(json.loads(*scratch.baselines().values())["cases"]) == 2
    reasons = {problem.test: problem.reason for problem in read_run(scratch.run_file).problems}
    for test, said in {
        "segfault": "The test crashed: Segmentation fault.",
        "hang": "The test hung, and was stopped after 0:00:15",
        "killed": "was killed",
        "illegal_access": "illegal memory access",
        "access_that_faults_later": "illegal memory access",
        "out_of_memory": "out of memory",
    }.items():
        assert said in reasons.pop(f"test_it::test_{test}")
    assert not reasons
    assert 'test_it.py", line' in done.stdout.partition("The test hung")[2].splitlines()[1]
    tests = list(ElementTree.parse(scratch.root / "junit.xml").iter("testcase"))
    assert sorted([child.tag for child in test] for test in tests) == [[]] * 2 + [["failure"]] * 6


def test_a_crash_while_collecting_is_not_tried_again(scratch):
    scratch.pytester.makepyfile("import ctypes; ctypes.string_at(0)")
    done = perfsuite("run", ".")
    assert done.returncode == 2
    assert "While collecting the tests, a worker crashed: Segmentation fault." in done.stderr
    assert "replacing" not in done.stdout


@pytest.mark.parametrize(("options", "in_worker"), [([], True), (["-n0"], False)])
def test_n0_turns_the_workers_off_and_s_shows_output_either_way(scratch, options, in_worker):
    scratch.pytester.makepyfile(
        "def test_it(request): print(hasattr(request.config, 'workerinput'))"
    )
    done = perfsuite("run", ".", "-s", *options, PYTHONUNBUFFERED="1")
    assert f"{in_worker}\n" in done.stdout + done.stderr
    assert (done.stdout + done.stderr).count("1 passed") == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_a_cancelled_job_leaves_a_whole_run_file(scratch, stop):
    scratch.write("""
        def test_first(perf):
            perf.measure(time.sleep, 0.001, timer="host")

        def test_second(perf):
            open("started", "w").close()
            time.sleep(120)
    """)
    command = [sys.executable, "-m", "perfsuite", "run", ".", f"--perf-json={scratch.run_file}"]
    with subprocess.Popen(
        command,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (scratch.root / "started").exists() and process.poll() is None:
            time.sleep(0.1)
        time.sleep(1)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
    assert process.returncode == 3
    run = read_run(scratch.run_file)
    assert (run.interrupted, len(run.cases), run.problems) == (True, 1, ())


def test_the_benchmark_fixture_is_still_timed(scratch):
    scratch.pytester.makepyfile("""
        import time
        import pytest

        @pytest.mark.parametrize("nap", [time.sleep])
        def test_it(benchmark, nap):
            benchmark.extra_info["answer"] = 42
            benchmark.pedantic(nap, (0.002,), rounds=3, iterations=2)

        def test_other():
            assert 0
    """)
    done = perfsuite("run", ".", "--benchmark-only", "--benchmark-json=rows.json")
    assert "1 passed, 1 skipped in" in done.stdout
    assert "disabled" not in done.stdout + done.stderr
    (row,) = json.loads((scratch.root / "rows.json").read_bytes())["benchmarks"]
    assert (row["name"], row["extra_info"]) == ("test_it[sleep]", {"answer": 42})
    assert (row["stats"]["rounds"], row["stats"]["iterations"]) == (3, 2)
    assert row["stats"]["min"] >= 0.002
