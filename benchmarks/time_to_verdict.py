"""Times how long a user waits for a verdict, with empty caches, and prints it as Markdown.

    python -m benchmarks.time_to_verdict [first-run] [first-run-one-worker] [ab-same] [ab-slower]

Options such as --perf-strict and --perf-json=FILE go to the first run.
With no GPU the first run only compiles, and `ab` times Python loops on the host.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.ab_and_bisect import ROOT, git
from perfsuite.gpu.cards import visible_gpus
from perfsuite.hardware.cores import usable_cores
from perfsuite.model.records import Record
from perfsuite.store.runs import read_run

STEPS = 1000
GPU_TESTS = """
import pytest, torch, triton, triton.language as tl
from steps import STEPS

@triton.jit
def iterate(x, out, steps):
    places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    start = tl.load(x + places)
    value = start
    for _ in range(steps):
        value = value * 0.5 + start
    tl.store(out + places, value)

def launch(x):
    out = torch.empty_like(x)
    iterate[(len(x) // 1024,)](x, out, STEPS)
    return out

@pytest.mark.parametrize("size", range(1, 16))
def test_iterate(perf, size):
    x = torch.randn(size * 2**20, device="cuda")
    perf.measure(launch, x, expect=2 * x)
"""
CPU_TESTS = """
import pytest, torch
from steps import STEPS

@pytest.mark.parametrize("size", range(1, 16))
def test_iterate(perf, size):
    perf.measure(lambda: sum(range(STEPS * size)), timer="host")
"""


def timed(folder, scratch, *arguments):
    caches = {
        name: str(scratch / name)
        for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME")
    }
    search = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    variables = os.environ | caches | {"PYTHONPATH": search}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles its libraries anew
    command = [sys.executable, "-m", "perfsuite", *arguments]
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return time.monotonic() - start, done


def first_run(scratch, *options):
    options = (f"--perf-json={scratch / 'run.json'}", *options)
    *_, run_file = (
        ROOT / one.partition("=")[2] for one in options if one.startswith("--perf-json=")
    )
    seconds, done = timed(ROOT, scratch, "run", *options)
    records = [case.record for case in read_run(run_file).cases]
    found = f"exit {done.returncode}, {len(records)} cases"
    short = [one.seconds for one in records if isinstance(one, Record) and (one.time_us or 0) < 1e3]
    if short:
        found += f", the median one under 1 ms in {statistics.median(short):.2f} s"
    return seconds, found


def ab(scratch, factor):
    project = scratch / "project"
    project.mkdir()
    (project / "test_it.py").write_text(GPU_TESTS if visible_gpus() else CPU_TESTS)
    (project / "steps.py").write_text(f"STEPS = {STEPS}\n")
    git(project, "init", "--quiet")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message=Start")
    (project / "steps.py").write_text(f"STEPS = {round(STEPS * factor)}  # edited\n")
    seconds, done = timed(project, scratch, "ab", "--base=HEAD", "--format=json")
    if not done.stdout:
        sys.exit(done.stderr)
    verdicts = [case["verdict"] for case in json.loads(done.stdout)["cases"]]
    slower = f"{verdicts.count('slower')} of {len(verdicts)} `slower`"
    found = f"exit {done.returncode}, {slower}, {done.stderr.count('Measuring')} processes"
    return seconds, found + (", one at a time" if "one process at a time" in done.stderr else "")


def main(arguments):
    options = [one for one in arguments if one.startswith("--")]
    parts = [one for one in arguments if one not in options]
    # The host timer allows more than 3%.
    slowdown = 0.03 if visible_gpus() else 1.0
    jobs = {
        "first-run": ("First `perfsuite run`", lambda path: first_run(path, *options)),
        "first-run-one-worker": (
            "The same with `-n1`",
            lambda path: first_run(path, "-n1", *options),
        ),
        "ab-same": ("`perfsuite ab`, 15 small cases, unchanged", lambda path: ab(path, 1)),
        "ab-slower": (
            f"`perfsuite ab`, {slowdown:.0%} slower",
            lambda path: ab(path, 1 + slowdown),
        ),
    }
    if not set(parts) <= set(jobs):
        sys.exit(__doc__)
    print(f"| {usable_cores()} cores, GPUs: {len(visible_gpus())} | Seconds | Outcome |")
    print("|---|---|---|")
    for part in parts or ("first-run", "ab-same", "ab-slower"):
        label, job = jobs[part]
        with tempfile.TemporaryDirectory() as scratch:
            seconds, found = job(Path(scratch))
        print(f"| {label} | {seconds:.0f} | {found} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
