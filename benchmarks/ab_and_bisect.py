"""Plants a slowdown among 16 commits of the example project, and has `ab` and `bisect` find it.

    python -m benchmarks.ab_and_bisect [ab-harmless] [ab-slow] [bisect]

On a GPU the timed cases alone decide. With none it rehearses on the compiled code. It needs nvcc.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from perfsuite.gpu.cards import visible_gpus

ROOT = Path(__file__).parents[1]
PARTS = ("ab-harmless", "ab-slow", "bisect")
COMMITS, SLOW_COMMIT = 16, 11
BUILD = "python setup.py -q build_ext --inplace"
FIGURES = ("baseline_us", "time_us", "ratio", "ratio_interval", "tolerance", "rounds", "causes")
# A subject, a file, and the text to replace in it.
ON_GPU = ("Take two more steps", "csrc/kepler.cu", "STEPS = 40", "STEPS = 42")
WITHOUT_GPU = ("Use smaller blocks", "src/tinyops/residual.py", "BLOCK = 1024", "BLOCK = 256")


def git(project, *arguments):
    identity = ("-c", "user.name=Example", "-c", "user.email=example@example.invalid")
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=project, text=True).strip()


def make_history(project, planted):
    """Return the first commit, and the 16 that follow it."""
    left_out = shutil.ignore_patterns("runs", "build", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "examples/project", project, ignore=left_out)
    git(project, "init", "--quiet")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message=Start")
    for number in range(1, COMMITS + 1):
        if number == SLOW_COMMIT:
            subject, name, before, after = planted
            text = (project / name).read_text()
            assert before in text
            (project / name).write_text(text.replace(before, after))
        else:
            subject, name = f"Add note {number}", ("residual", "swiglu", "kepler")[number % 3]
            with (project / f"src/tinyops/{name}.py").open("a") as file:
                file.write(f"# Note {number}.\n")
        git(project, "commit", "--quiet", "--all", f"--message={subject}")
    return git(project, "rev-list", "--reverse", "HEAD").split()


def perfsuite(project, *arguments):
    # src is on the path as an editable install would put it, so each side must get past that.
    search = os.pathsep.join(filter(None, [f"{project}/src", str(ROOT), os.getenv("PYTHONPATH")]))
    command = [sys.executable, "-m", "perfsuite", *arguments, "--format=json"]
    print(f"\n$ perfsuite {' '.join(arguments)}", flush=True)
    start = time.monotonic()
    variables = os.environ | {"PYTHONPATH": search}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles its libraries anew
    done = subprocess.run(command, cwd=project, env=variables, stdout=subprocess.PIPE)
    report = json.loads(done.stdout or '{"cases": [], "warnings": []}')
    for case in report["cases"]:
        print(f"  {case['verdict']}: {case['reason']}")
        print("   ", {name: case[name] for name in FIGURES if case[name]})
    for trouble in (*report["warnings"], *report.get("errors", ())):
        print(f"  {trouble}")
    print(f"exit status {done.returncode}, in {time.monotonic() - start:.0f} s", flush=True)
    return done.returncode, report


def main(parts):
    on_gpu = bool(visible_gpus())
    print("Timing on the GPU." if on_gpu else "No GPU was found, so this is only a rehearsal.")
    options = ("--build", BUILD, "tests/test_speed.py" if on_gpu else "tests/test_code.py")
    planted = (
        "tests/test_speed::test_extension" if on_gpu else "tests/test_code::test_in_place::sm_90"
    )
    failed = []

    def check(name, held):  # at once, since the run may be cut short
        print(f"{'ok' if held else 'FAILED':8}{name}", flush=True)
        failed.extend([] if held else [name])

    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        commits = make_history(project, ON_GPU if on_gpu else WITHOUT_GPU)
        for part, number, expected in (("ab-harmless", 1, []), ("ab-slow", SLOW_COMMIT, [planted])):
            if part in parts:
                git(project, "checkout", "--quiet", commits[number])
                status, report = perfsuite(project, "ab", "--base", "HEAD~1", *options)
                slower = [case["id"] for case in report["cases"] if case["verdict"] == "slower"]
                check(part, (status, slower) == (len(expected), expected))
        if "bisect" in parts:
            _, report = perfsuite(project, "bisect", commits[0], commits[-1], *options)
            named = [commits.index(one["commit"]) for one in report.get("commits", ())]
            print(f"It names commit {named} of {COMMITS}.")
            check("bisect", (report.get("outcome"), named) == ("commit", [SLOW_COMMIT]))
        check("the repository is untouched", not git(project, "status", "--short", "--ignored"))
    return bool(failed)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1:] or PARTS))
