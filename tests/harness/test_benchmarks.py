"""What can be checked without a GPU of the scripts that are otherwise run only on one."""

import json
import math
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from made_up import record
from msgspec.structs import replace

from benchmarks import least_shares, recorded_rounds
from benchmarks.ratios import ratios
from perfsuite.gpu import triton_release
from perfsuite.hardware.devices import model_key
from perfsuite.hardware.roofline import Bound
from perfsuite.model.records import Round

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


@pytest.mark.parametrize("model", ["NVIDIA H100 80GB HBM3", "NVIDIA H200"])
def test_each_shipped_share_is_that_of_the_slowest_gpu_on_record(model):
    shipped = json.loads(least_shares.SHARES.read_text("utf-8"))[model]
    runs = recorded_rounds.runs_in(recorded_rounds.SUITE_FOLDER / model_key(model))
    assert len({run.gpu for run in runs}) >= 3
    assert least_shares.least_shares(runs) == shipped
    for run in runs:
        for case, timed in run.cases.items():
            assert (timed.roofline_share or 1) > shipped.get(case, 0), (run.started, case)


@pytest.mark.parametrize(("slow_rounds", "share"), [(1, 0.9), (2, 0.72)])
def test_a_share_allows_for_a_rare_time_but_not_for_one_stray_round(slow_rounds, share):
    rounds = (Round(100),) * 38 + (Round(125),) * slow_rounds
    timed = replace(record(100), rounds=rounds, roofline=Bound(100, "hbm"))
    run = recorded_rounds.RecordedRun("gpu", "", {"case": timed})
    assert least_shares.least_shares([run]) == {"case": share}


def test_a_changed_kernel_is_forgotten_only_in_runs_before_the_change(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded_rounds, "SUITE_FOLDER", tmp_path)
    recorded_rounds.add(ROOT / "tests/data/link_runs/busy.json")
    (path,) = tmp_path.rglob("*.jsonl")
    kept = recorded_rounds.load(path)
    changed = next(iter(kept))
    later, day = path.with_stem("20990102000000"), date(2099, 1, 2)
    later.write_bytes(path.read_bytes())
    with pytest.raises(SystemExit, match="No earlier run has misspelt"):
        recorded_rounds.forget(day, [changed, "misspelt"])
    assert recorded_rounds.load(path) == kept
    recorded_rounds.forget(day, [changed])
    assert recorded_rounds.load(later) == kept
    del kept[changed]
    assert recorded_rounds.load(path) == kept
