"""Adopts another project's benchmark scripts unedited, and prints what happened as Markdown.

Each script is recorded, and then checked in a fresh process. With --plant, one of the project's
files is then edited, and `run` and `ab` should fail the scripts that use it and no others.

    python -m benchmarks.adoption [--plant FILE OLD NEW] CHECKOUT SCRIPT... [perfsuite's options]

FILE and each SCRIPT are relative to CHECKOUT. It works in a copy.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.ab_and_bisect import ROOT, git


def perfsuite(project, *arguments):
    search = [str(project / "src"), str(project), str(ROOT), os.getenv("PYTHONPATH")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search))}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles its libraries anew
    command = [sys.executable, "-m", "perfsuite", *map(str, arguments)]
    return subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)


def reported(project, command, *arguments):
    run_file = project.with_name("run.json")
    run_file.unlink(missing_ok=True)
    if command == "run":
        done = perfsuite(project, "run", "--perf-adopt", *arguments, f"--perf-json={run_file}")
        text = perfsuite(project, "report", run_file, "--format=json").stdout
    else:
        done = perfsuite(project, "ab", "--base=HEAD", "--format=json", "--perf-adopt", *arguments)
        text = done.stdout
    if not text:
        sys.exit(done.stdout + done.stderr)
    return done.returncode, json.loads(text)


def show(step, project, scripts, *arguments):
    start = time.monotonic()
    status, report = reported(project, *arguments)
    print(f"| **{step}** | exit {status}, in {time.monotonic() - start:.0f} s | |")
    for script in scripts:
        prefix = script.removesuffix(".py") + "::"
        cases = [case for case in report["cases"] if case["id"].startswith(prefix)]
        verdicts = Counter(case["verdict"] for case in cases)
        troubles = itertools.chain(
            (test["reason"] for test in report["tests"] if test["test"].startswith(prefix)),
            (case["reason"] for case in cases if case["verdict"] not in ("same", "new", "faster")),
        )
        counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
        print(f"| {script} | {counts} | {' '.join(next(troubles, '').split())} |", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--plant", nargs=3, metavar=("FILE", "OLD", "NEW"))
    parser.add_argument("checkout", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    scripts = list(itertools.takewhile(lambda word: not word.startswith("-"), given.arguments))
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        shutil.copytree(given.checkout, project, ignore=shutil.ignore_patterns(".git"))
        if given.plant:
            file, old, new = project / given.plant[0], *given.plant[1:]
            if file.read_text().count(old) != 1:
                sys.exit(f"{given.plant[0]} must hold the text to replace exactly once.")
        git(project, "init", "--quiet")
        git(project, "add", ".")
        git(project, "commit", "--quiet", "--message=Start")
        print("| Step and script | Cases | First problem |\n|---|---|---|")
        show("Record", project, scripts, "run", *given.arguments, "--perf-update=new")
        show("Check", project, scripts, "run", *given.arguments)
        if given.plant:
            file.write_text(file.read_text().replace(old, new))
            for command in ("run", "ab"):
                show(f"Planted, `{command}`", project, scripts, command, *given.arguments)


if __name__ == "__main__":
    main()
