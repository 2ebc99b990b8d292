"""What can be checked without a GPU of the scripts that are otherwise run only on one."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from made_up import record

from benchmarks import least_shares, recorded_rounds
from benchmarks.ratios import ratios
from perfsuite.gpu import triton_release

ROOT = Path(__file__).parents[2]


def test_every_script_imports():
    scripts = {path.stem for path in (ROOT / "benchmarks").glob("*.py")}
    if triton_release.too_old_for_tuned_kernels():
        scripts -= {"tuning", "best_peers"}
    names = ", ".join(f"benchmarks.{script}" for script in scripts)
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


def test_each_shipped_share_is_that_of_the_slowest_gpu_on_record():
    shipped = json.loads(least_shares.SHARES.read_text("utf-8"))["NVIDIA H100 80GB HBM3"]
    runs = recorded_rounds.runs_in(recorded_rounds.SUITE_FOLDER / "h100-80gb-hbm3")
    assert least_shares.least_shares(runs).items() <= shipped.items()
    for run in runs:
        for case, timed in run.cases.items():
            assert (timed.roofline_share or 1) > shipped.get(case, 0), (run.started, case)
