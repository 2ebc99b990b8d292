"""Benchmark scripts, each of which runs in a process of its own."""

import json
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from command import perfsuite

from perfsuite.store.runs import read_run

# As the `simulated` fixture does, so that no verdict hangs on luck.
CLOCK = """
import random, time, types
from perfsuite.timing import controls, survey, timers

now, noise = 0.0, random.Random(0)

def spend(seconds):
    global now
    now += seconds * noise.lognormvariate(0, 0.001)

def read():
    spend(1e-9)
    return now

stand_in = types.SimpleNamespace(perf_counter=read, monotonic=read, sleep=spend)
controls.time = survey.time = timers.time = stand_in
"""
KERNELS = """
import os
from clock import spend

def norm(n):
    spend(n * {norm})

def rope(n):
    if "BROKEN" in os.environ:
        raise RuntimeError("no such kernel")
    spend(n * 1e-3)
"""
SWEEP = """
import argparse, sys
from triton.testing import do_bench
import kernels

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 2])
    for n in parser.parse_args().sizes:
        for kernel in (kernels.norm, kernels.rope):
            try:
                print("took", round(do_bench(lambda: kernel(n))))
            except RuntimeError:
                pass

if __name__ == "__main__":
    sys.exit(main())
"""
IDS = [f"__main__::main[n={n}, {k}, {k}({n})]" for n in (1, 2) for k in ("norm", "rope")]
HIDDEN_IMPORT = "do_bench = __import__('triton').testing.do_bench"
START = """
import ctypes, os, sys, time
from clock import spend
from triton.testing import do_bench
do_bench(lambda: spend(0.001))
"""


@pytest.fixture
def project(scratch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (scratch.root / "bench").mkdir()
    write(scratch, clock=CLOCK, kernels=KERNELS.format(norm=1e-3), sweep=SWEEP)
    return scratch


def write(project, **files):
    for name, text in files.items():
        (project.root / "bench" / f"{name}.py").write_text(textwrap.dedent(text))


def run(project, *arguments):
    return perfsuite("run", "--perf-adopt", f"--perf-json={project.run_file}", *arguments)


def test_a_script_is_recorded_and_a_slower_kernel_fails_only_its_cases(project):
    recorded = run(project, "bench/sweep.py", "--perf-update=new", "-s")
    assert recorded.returncode == 0, recorded.stdout
    assert "took 1\ntook 1\ntook 2\ntook 2\n" in recorded.stderr
    write(project, kernels=KERNELS.format(norm=2e-3))
    assert run(project, "bench", "--perf-script-args=--sizes 3 2 1").returncode == 1
    verdicts = project.verdicts
    assert [verdicts.pop(one) for one in IDS] == ["slower", "same", "slower", "same"]
    assert set(verdicts.values()) == {"new"}


def test_k_chooses_cases_and_loses_no_baseline(project):
    write(project, other=START + "open('ran', 'w')")
    project.run("--perf-adopt", "bench", "-k", "sweep", "--perf-update=new")
    assert list(project.cases) == IDS
    assert not (project.root / "ran").exists()
    project.run("--perf-adopt", "bench/sweep.py", "-k", "n:2 and not rope").assert_outcomes(
        passed=1
    )
    assert project.verdicts == {IDS[2]: "same"}
    recorded = project.baselines()
    assert perfsuite("prune", "--run", project.run_file).returncode == 0
    assert project.baselines() == recorded
    (project.root / "bench/sweep.py").unlink()
    assert perfsuite("prune").returncode == 0
    assert project.baselines() == {}


def test_an_error_that_the_script_catches_does_not_pass_in_silence(project, monkeypatch):
    project.run("--perf-adopt", "bench/sweep.py", "--perf-update=new")
    monkeypatch.setenv("BROKEN", "1")
    result = run(project, "bench/sweep.py")
    assert result.returncode == 3
    assert "RuntimeError: no such kernel" in result.stdout
    assert [one.id for one in read_run(project.run_file).skipped_cases] == [
        f"bench/sweep::{one}" for one in IDS[1::2]
    ]


ENDS = {
    "raises": ("1 / 0", "raised ZeroDivisionError"),
    "crashes": ("ctypes.string_at(0)", "crashed: Segmentation fault"),
    "is_killed": ("os.kill(os.getpid(), 9)", "was killed"),
    "vanishes": ("os._exit(0)", "ended its process early"),
    "refuses": ("sys.exit('too slow')", "exited saying: too slow"),
    "leaves": ("sys.exit()\ndo_bench(lambda: spend(0.002))", "exited early"),
}


def test_a_script_that_ends_badly_fails_and_keeps_its_cases(project):
    write(project, **{name: START + end for name, (end, _) in ENDS.items()})
    result = project.run("--perf-adopt", "bench", "-k", "not sweep", "--perf-update=new")
    result.assert_outcomes(failed=len(ENDS), deselected=1)
    found = read_run(project.run_file)
    reasons = {problem.test: problem.reason for problem in found.problems}
    for name, (_, how) in ENDS.items():
        assert reasons[f"bench/{name}::__main__"].startswith(f"The script {how}")
    assert len(found.cases) == len(ENDS)
    assert project.baselines() == {}
    result.stdout.fnmatch_lines(['*crashes.py", line 6*'])


@pytest.mark.parametrize(("option", "shown"), [("-q", 20), ("-olog_cli=true", 20), ("-v", 100)])
def test_a_failure_shows_the_end_of_the_scripts_output(project, option, shown):
    write(project, one="for n in range(100): print('row', n)\n1 / 0")
    rows = [
        one
        for one in project.run("--perf-adopt", "bench/one.py", option).outlines
        if one.startswith("row ")
    ]
    assert (len(rows), rows[-1]) == (shown, "row 99")


def test_a_script_that_hangs_is_stopped_and_says_where(project):
    write(project, hangs="import time\ntime.sleep(600)")
    result = run(project, "bench/hangs.py", "-o", "faulthandler_timeout=8")
    assert result.returncode == 1
    assert "The script hung" in result.stdout


def test_only_a_named_file_is_run_without_a_timer_in_sight(project):
    write(project, plot="if __name__ == '__main__':\n    open('ran', 'w')")
    result = project.run("--perf-adopt", "bench", "-k", "plot")
    result.stdout.fnmatch_lines(["*name the file to run it*"])
    assert not (project.root / "ran").exists()
    result = project.run("--perf-adopt", "bench/plot.py")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*The script timed nothing*"])
    assert (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("one", START + "def test_shape(n): pass\ntest_shape(3)", ["__main__"]),
        ("test_one", START, ["__main__"]),
        ("one", "def test_it(benchmark): pass", ["test_it"]),
        ("one", SWEEP + "def test_it(): pass", ["test_it", "__main__"]),
        ("test_one", SWEEP.replace("main()", "test_it()"), ["test_it"]),
    ],
)
def test_a_file_is_a_script_or_tests_or_both(project, name, source, expected):
    write(project, **{name: source})
    lines = project.run("--perf-adopt", f"bench/{name}.py", "--collect-only", "-q").outlines
    assert [line.partition("::")[2] for line in lines if "::" in line] == expected


def test_the_setting_leaves_a_plain_pytest_to_the_unit_tests(project):
    project.write("def test_it(): pass")
    project.run("-o", "perf_adopt=true").assert_outcomes(passed=1)


def test_a_script_starts_as_under_python_with_its_generators_seeded(project):
    source = """
        import json, os, random, sys
        early = [name for name in ("torch", "triton", "numpy") if name in sys.modules]
        import numpy, torch
        from . import sibling
        draws = [random.random(), numpy.random.rand(), torch.rand(1).item()]
        json.dump([early, sys.argv[1:], __name__, draws], open("seen.json", "w"))
    """
    write(project, __init__="", sibling="", one=source)
    project.run("--perf-adopt", "bench/one.py", "--perf-script-args=--name 'a b' $HOME")
    early, arguments, name, draws = json.loads((project.root / "seen.json").read_text())
    assert (early, arguments, name) == ([], ["--name", "a b", "$HOME"], "__main__")
    assert draws == pytest.approx([0.8444219, 0.5488135, 0.4962566])


def test_a_recorded_script_runs_though_no_timer_is_in_sight(project):
    write(project, one=START.replace("from triton.testing import do_bench", HIDDEN_IMPORT))
    project.run("--perf-adopt", "bench/one.py", "--perf-update=new")
    project.run("--perf-adopt", "bench", "-k", "not sweep")
    assert list(project.verdicts.values()) == ["same"]


def commit_all():
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q", "-b", "main"], ["add", "."], [*who, "commit", "-qm", "Start"]):
        subprocess.run(["git", *command], check=True)


def test_ab_does_not_pass_a_change_that_makes_a_case_vanish(project):
    write(project, one=START + "import kernels\nif kernels.FUSED: do_bench(lambda: spend(0.002))")
    write(project, kernels="FUSED = True")
    commit_all()
    write(project, kernels="FUSED = False")
    result = perfsuite("ab", "--base", "main", "--perf-adopt", "bench/one.py")
    assert result.returncode == 3
    assert "is no longer timed" in result.stdout


def test_ab_answers_for_a_repository_that_has_never_heard_of_us(project):
    (project.root / "tox.ini").unlink()
    commit_all()
    write(project, kernels=KERNELS.format(norm=2e-3))
    options = ["--perf-adopt", "--perf-script-args=--sizes 1", "--format=json"]
    result = perfsuite("ab", "--base", "main", *options, "bench/")
    assert result.returncode == 1, result.stderr
    verdicts = {one["id"]: one["verdict"] for one in json.loads(result.stdout)["cases"]}
    assert verdicts == {f"bench/sweep::{IDS[0]}": "slower", f"bench/sweep::{IDS[1]}": "same"}


def test_the_example_is_adopted(project):
    shutil.copy(Path(__file__).parents[4] / "examples/adopt/bench_norm.py", project.root)
    project.run(
        "--perf-adopt", "bench_norm.py", "--perf-no-baselines", "--perf-script-args=--rows 2"
    )
    assert list(project.cases) == [
        f"__main__::norm[2 rows, {name}]" for name in ("rms_norm", "layer_norm")
    ]
