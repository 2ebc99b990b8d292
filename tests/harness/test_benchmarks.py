"""What can be checked without a GPU of the scripts that are otherwise run only on one."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from made_up import record

from benchmarks.pool_runs import pool
from benchmarks.ratios import ratios
from perfsuite.core.gate import Policy, decide
from perfsuite.core.runs import Run

ROOT = Path(__file__).parents[2]


def test_every_script_imports():
    names = ", ".join(f"benchmarks.{path.stem}" for path in (ROOT / "benchmarks").glob("*.py"))
    subprocess.run([sys.executable, "-c", f"import {names}"], cwd=ROOT, check=True)


def test_keeping_rounds_still_fits_the_timer(scratch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    scratch.write("""
        def test_it(perf):
            assert perf.measure(time.sleep, 0.001, timer="host").time_us >= 1000
    """)
    done = scratch.pytester.runpytest_subprocess("-p", "benchmarks.keep_rounds")
    assert done.ret == pytest.ExitCode.OK


@pytest.mark.parametrize(
    ("test", "family", "kernels"),
    [
        ("test_shapes[up-e4m3]", "test_shapes e4m3", ["tuned"]),
        ("test_speed[gemm:up]", "gemm", ["other", "tuned"]),
    ],
)
def test_a_ratio_is_the_peers_time_over_ours(test, family, kernels):
    times = {"cublas": 90, "tuned": 100, "other": 180}
    found = ratios(record(time, noise=0, test=test, name=name) for name, time in times.items())
    assert list(found) == [(family, kernel, "cublas") for kernel in kernels]
    assert math.isclose(found[family, "tuned", "cublas"]["up"], 0.9)


def test_a_pooled_run_has_every_round_of_one_card_once():
    records = [record(seed=1), record(seed=2), record(seed=3, card="card-b")]
    runs = [Run((decide(one, None, Policy()),)) for one in records]
    pooled = {case.record.card: case.record.rounds for case in pool([*runs, runs[0]]).cases}
    assert pooled == {"card-a": records[0].rounds + records[1].rounds, "card-b": records[2].rounds}
