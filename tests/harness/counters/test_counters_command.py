"""`perfsuite counters` from end to end, with stand-ins for the GPU and for Nsight Compute."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from command import perfsuite

from perfsuite.cli import main
from perfsuite.counters import ncu
from perfsuite.store.runs import read_run

STAND_IN = Path(__file__).with_name("ncu") / "stand_in.py"
# Calls take 100 µs a kernel, and `kernel` reports itself while the profiler is on.
MADE_UP_GPU = """
import json, os, sys
from types import SimpleNamespace

from perfsuite.hardware.devices import Device
from perfsuite.model.records import Facts, Kernel, Record, Round

label, launched = None, []

def kernel(mebibytes):
    launched.append(mebibytes)
    if label:
        ranges = {"Id:Domain:Start/Stop_Range": f"0:<default domain>:{label}:none"}
        with open(os.environ["LAUNCHES"], "a") as file:
            print(json.dumps(ranges | {"dram__bytes.sum": mebibytes * 2**20}), file=file)

def measure(request, needs_more, batch):
    assert "LAUNCHES" not in os.environ, "timed under the profiler"
    launched.clear()
    request.fn(*request.args)
    count, name = max(len(launched), 1), "kernel" if launched else "Memcpy DtoD"
    return Record(
        module=request.module, test=request.test, name=request.name, device="gpu", card="card",
        inputs="", method=request.method, work=request.work,
        rounds=(Round(100.0 * count, (100.0 * count,)),) * 10,
        facts=Facts(launches=count, kernels=(Kernel(name, count),), adopted=request.adopted),
    ), Device("GPU", 1, 2**20, capability=int(os.environ.get("CAPABILITY", 90)))

def profile_call(request, name):
    global label
    label = name
    try:
        request.fn(*request.args)
    finally:
        label = None

import perfsuite.gpu, perfsuite.timing
measuring = SimpleNamespace(measure=measure, gpu_index=lambda request: None)
measuring.device_key = lambda request: "gpu"
perfsuite.timing.measuring = sys.modules["perfsuite.timing.measuring"] = measuring
perfsuite.gpu.query = sys.modules["perfsuite.gpu.query"] = SimpleNamespace(
    has_gpu=lambda: True, current_device=lambda: Device("GPU", 1)
)
sys.modules["perfsuite.counters.call"] = SimpleNamespace(profile_call=profile_call)
perfsuite.gpu.cards.visible_gpus = lambda: ("one", "other")
perfsuite.gpu.usability.problem = lambda: None
"""
HEADER = """
import os, pytest
from conftest import kernel
from perfsuite import Work

COUNTING = "LAUNCHES" in os.environ
"""
FUSION = """
def test_it(perf):
    def eager():
        for _ in range(int(os.environ.get("KERNELS", 3))):
            kernel(100)

    work = Work(bytes=100 * 2**20)
    slow = perf.measure(eager, work=work, name="eager")
    kernel(5000)  # no case's
    assert slow.time_us > 150 and slow.launches > 1
    perf.measure(kernel, 100, work=work, name="fused").assert_faster(slow, 1.5)

def test_untimed():
    assert not COUNTING
    open("untimed", "x").close()
"""


@pytest.fixture
def project(scratch, monkeypatch, tmp_path):
    script = tmp_path / "ncu"
    script.write_text(f'#!/bin/sh\n{shlex.join([sys.executable, str(STAND_IN)])} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    scratch.pytester.makeconftest(MADE_UP_GPU)
    return lambda source: scratch.pytester.makepyfile(test_it=HEADER + source)


def counters_in(path):
    return {case.record.id: case.record.facts.counters for case in read_run(Path(path)).cases}


def test_an_integrated_gpu_is_not_asked_for_dram_traffic(project):
    project(FUSION)
    chip = {"CAPABILITY": "121", "LACKS": "dram__bytes.sum"}
    done = perfsuite("counters", ".", "--perf-json=run.json", **chip)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "This chip does not count its DRAM traffic." in done.stdout
    counted = [(one.kernels, one.dram_bytes) for one in counters_in("run.json").values()]
    assert counted == [(3, None), (1, None)]


def test_times_and_counters_share_a_file_and_compare_names_the_change(project):
    project(FUSION)
    outputs = ("--junitxml=junit.xml", "--benchmark-json=benchmark.json", "--perf-update=new")
    Path("tox.ini").write_text("[pytest]\nperf_html = page.html")
    done = perfsuite("counters", ".", "--perf-json=old.json", *outputs)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "DRAM moved 3.00× the compulsory bytes: its 3 kernels" in done.stdout
    assert {
        name: (one.kernels, one.dram_bytes) for name, one in counters_in("old.json").items()
    } == {
        "test_it::test_it::eager": (3, 300 * 2**20),
        "test_it::test_it::fused": (1, 100 * 2**20),
    }
    assert "3.00× the compulsory" in CliRunner().invoke(main, ["report", "old.json"]).output
    reported = json.loads(CliRunner().invoke(main, ["report", "old.json", "--format=json"]).output)
    assert [case["counters"]["kernels"] for case in reported["cases"]] == [3, 1]
    # The second pytest leaves the first one's files alone.
    assert "test_untimed" in Path("junit.xml").read_text()
    assert "fused" in Path("page.html").read_text()
    assert len(json.loads(Path("benchmark.json").read_text())["benchmarks"]) == 2

    Path("untimed").unlink()
    slower = perfsuite("counters", ".", "-n0", "--perf-json=new.json", KERNELS="4")
    assert slower.returncode == 1
    compared = CliRunner().invoke(main, ["compare", "old.json", "new.json", "--format=json"])
    causes = {case["id"]: case["causes"] for case in json.loads(compared.output)["cases"]}
    assert "DRAM traffic 300 MiB → 400 MiB" in causes["test_it::test_it::eager"]
    assert causes["test_it::test_it::fused"] == []


def test_every_case_without_counters_is_named_with_its_reason(project):
    project("""
def test_crashes(perf):
    perf.measure(lambda: (kernel(1), COUNTING and os._exit(1)))

def test_after_the_crash(perf):
    perf.measure(kernel, 7)

def test_copy(perf):
    perf.measure(int)

def test_unseen(perf):
    perf.measure(lambda: COUNTING or kernel(1))

@pytest.mark.requires_gpu(count=2)
def test_two_cards(perf):
    perf.measure(kernel, 1)
""")
    done = perfsuite("counters", ".", "--perf-json=run.json")
    assert done.returncode == 3, done.stdout + done.stderr
    assert [name for name, one in counters_in("run.json").items() if one] == [
        "test_it::test_after_the_crash"
    ]
    for name, reason in {
        "crashes": "its test failed under Nsight Compute",
        "copy": "it only copies or fills",
        "unseen": "Nsight Compute reported none of its kernels",
        "two_cards": "it uses several GPUs",
    }.items():
        assert f"No counters for test_it::test_{name}: {reason}" in done.stdout


def test_a_profiler_that_fails_late_costs_no_times(project):
    project(FUSION)
    said = "Profiling failed because a driver resource was unavailable."
    done = perfsuite("counters", ".", "-n0", "--perf-json=run.json", SAYS_LATER=said)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "dcgmi profile --pause" in done.stderr
    assert list(counters_in("run.json").values()) == [None, None]


def test_a_cancelled_job_keeps_the_calls_that_were_whole_and_leaves_no_process(project):
    project("""
def test_it(perf):
    def stalls():
        kernel(1)
        if COUNTING:
            with open("stalled", "w") as file:
                print(os.getpid(), file=file)
            __import__("time").sleep(60)
        kernel(1)

    perf.measure(kernel, 7, name="whole")
    perf.measure(stalls, name="half")
""")
    command = [sys.executable, "-m", "perfsuite", "counters", ".", "-n0", "--perf-json=run.json"]
    stalled = Path("stalled")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (stalled.exists() and stalled.read_text()):
            time.sleep(0.05)
        process.terminate()
        output, _ = process.communicate(timeout=30)
    assert process.returncode == 3
    assert "No counters for test_it::test_it::half: Nsight Compute was stopped." in output
    whole, half = counters_in("run.json").values()
    assert (whole.dram_bytes, half) == (7 * 2**20, None)
    status = Path("/proc", stalled.read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_choosing_no_case_is_no_success(project):
    project(FUSION)
    done = perfsuite("counters", ".", "-n0", "-k", "untimed")
    assert done.returncode == 3
    assert "No counters were read: no case ran on a GPU." in done.stdout


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("ERR_NVGPUCTRPERM - The user does not have permission", "ProfilingToAdminUsers=0"),
        ("Failed to initialize the profiler: LibraryNotLoaded.", "LibraryNotLoaded): use a"),
        ("unrecognised option '--config-file=off'", "too old"),
        ("Nsight Compute failed to connect to the CUDA driver", "no NVIDIA driver"),
        ("Failed to open/create lock file {x}", "{x}): set TMPDIR"),
    ],
)
def test_a_profiler_that_cannot_work_gets_one_sentence_before_any_test(project, said, remedy):
    project(FUSION)
    result = CliRunner().invoke(main, ["counters", "."], env={"SAYS": said})
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert remedy in result.output
    assert not Path("untimed").exists()


def test_ncu_is_looked_for_off_the_path_and_its_absence_says_how_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(ncu, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    result = CliRunner().invoke(main, ["counters"])
    assert result.exit_code == 2
    assert "conda install" in result.output
    for version in ("2024.3.2", "2025.3.1"):
        program = tmp_path / f"opt/nvidia/nsight-compute/{version}/ncu"
        program.parent.mkdir(parents=True)
        program.touch(0o755)
    assert ncu.find_ncu() == program
    assert "Cannot start" in CliRunner().invoke(main, ["counters"]).output


def test_an_adopted_case_is_left_out_with_the_reason(project):
    project(FUSION + "\ndef test_old(benchmark):\n    benchmark(kernel, 100)\n")
    done = perfsuite("counters", ".", "--perf-adopt", "--perf-json=run.json")
    assert "only a call of perf.measure can be counted" in " ".join(
        (done.stdout + done.stderr).split()
    )
    counted = {name.rpartition("::")[2] for name, found in counters_in("run.json").items() if found}
    assert counted == {"eager", "fused"}
