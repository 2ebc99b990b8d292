"""Real CUDA faults, and workers on a real GPU."""

import os
import subprocess
import sys

import pytest

from perfsuite.store.runs import read_run

pytestmark = pytest.mark.requires_gpu


def start(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ)


def test_each_fault_fails_its_own_test(scratch):
    scratch.write("""
        from perfsuite.timing import instruments

        def test_illegal_access(perf):
            x = torch.zeros(16, device="cuda")
            perf.measure(lambda: instruments._EVICT.launch((1024,), (256,), x, 2**40))

        def test_endless_kernel(perf):
            perf.measure(instruments.spin, 100e6)

        def test_out_of_memory(perf):
            torch.empty(2**45, device="cuda")

        def test_after(perf):
            perf.measure(instruments.spin, 10)
    """)
    options = ("-ofaulthandler_timeout=15", f"--perf-json={scratch.run_file}")
    done = start("perfsuite", "run", ".", *options)
    assert " 3 failed, 1 passed" in done.stdout, done.stdout + done.stderr
    assert scratch.verdicts == {"test_after": "new"}
    reasons = {problem.test: problem.reason for problem in read_run(scratch.run_file).problems}
    assert "illegal memory access" in reasons["test_it::test_illegal_access"]
    assert "hung" in reasons["test_it::test_endless_kernel"]
    assert "out of memory" in reasons["test_it::test_out_of_memory"]


def test_more_workers_than_cards_do_not_disturb_each_other(scratch):
    scratch.write("""
        @pytest.mark.parametrize("n", range(6))
        def test_timed(perf, n):
            a = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
            perf.measure(torch.matmul, a, a)

        @pytest.mark.parametrize("n", range(6))
        def test_busy(n):
            a = torch.randn(4096, 4096, device="cuda")
            sum(a @ a for _ in range(50)).sum().item()
    """)
    done = start("pytest", "-p", "perfsuite", "-n3", f"--perf-json={scratch.run_file}")
    assert " 12 passed" in done.stdout, done.stdout + done.stderr
    assert set(scratch.verdicts.values()) == {"new"}
