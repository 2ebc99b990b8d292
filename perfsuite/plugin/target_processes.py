"""Runs each of several targets in a process of its own, and joins their results into one run.

A library keeps what it learned of the GPU when it was imported, so a process serves one target.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from perfsuite.errors import InputError
from perfsuite.model.runs import ExitStatus, Run, TestProblem, exit_status
from perfsuite.plugin import options
from perfsuite.plugin.controller import print_summary, write_files
from perfsuite.plugin.project import Project
from perfsuite.store.runs import read_own_run
from perfsuite.store.writing import write_text

_T = TypeVar("_T")
_GRACE_S = 5
# As `python -m perfsuite` has it, and the `perfsuite` command does not.
_IMPORTS_FROM_CWD = os.path.abspath(sys.path[0]) == os.path.abspath(os.curdir)
_EXIT_CODES = {
    ExitStatus.OK: pytest.ExitCode.OK,
    ExitStatus.FAILED: pytest.ExitCode.TESTS_FAILED,
    ExitStatus.BAD_INPUT: pytest.ExitCode.USAGE_ERROR,
    ExitStatus.UNDECIDED: pytest.ExitCode.INTERRUPTED,
}


def run_each(config: pytest.Config, targets: Sequence[str]) -> pytest.ExitCode:
    try:
        settings = options.read_settings(config, Project(config).root)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    reporter = pytest.TerminalReporter(config, sys.stdout)
    parts: dict[str, Run] = {}
    with tempfile.TemporaryDirectory(prefix="perfsuite-") as folder:
        for target in targets:
            reporter.section(f"--perf-target={target}", "#")
            reporter.flush()
            part = parts[target] = _run_one(config, Path(folder, f"{target}.json"), bool(parts))
            if part.interrupted or (config.option.maxfail and _failed(part)):
                break
        run = _joined(parts, stopped=len(parts) < len(targets))
        if junit := getattr(config.option, "xmlpath", None):
            _join_junit(sorted(Path(folder).glob("*.xml")), Path(junit).expanduser())
    if options.only_looks(config) and not run.errors:
        return pytest.ExitCode.OK
    run = write_files(run, settings)
    print_summary(reporter, run, settings)
    return _EXIT_CODES[exit_status(run)]


def _run_one(config: pytest.Config, run_file: Path, is_later: bool) -> Run:
    python = [sys.executable, *([] if _IMPORTS_FROM_CWD else ["-P"])]
    arguments = [word for word in config.invocation_params.args if word != "--perf-internal-run"]
    arguments = ["--no-header", *arguments] if is_later else arguments  # it would be the same
    command = [*python, "-m", "perfsuite", "run", f"--perf-internal-part={run_file}", *arguments]
    process = subprocess.Popen(command, cwd=config.invocation_params.dir)
    try:
        status, interrupted = process.wait(), False
    except KeyboardInterrupt:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)  # Ctrl-C has reached it too, but a signal to us alone has not
        process.terminate()
        status, interrupted = process.wait(), True
    if not run_file.exists():
        listed = options.only_looks(config) and status in (ExitStatus.OK, ExitStatus.UNDECIDED)
        said = f"The process for {run_file.stem} ended with status {status}, and left no results."
        return Run((), errors=() if interrupted or listed else (said,), interrupted=interrupted)
    run = read_own_run(run_file)
    if status == ExitStatus.FAILED and exit_status(run) != status:  # as by --cov-fail-under
        failure = TestProblem("pytest", "failed", "a plugin failed the session")
        run = replace(run, problems=(*run.problems, failure))
    return replace(run, interrupted=run.interrupted or interrupted)


def _failed(run: Run) -> bool:
    return any(problem.outcome == "failed" for problem in run.problems)


def _joined(parts: Mapping[str, Run], *, stopped: bool) -> Run:
    runs = list(parts.values())
    first = next((run for run in runs if run.started), runs[0])
    problems = (
        replace(one, reason=f"{one.reason} (for {target})") if one.outcome == "failed" else one
        for target, run in parts.items()
        for one in run.problems
    )
    cases = (case for run in runs for case in run.cases)
    kinds = {run.error_kind for run in runs if run.errors}
    return replace(
        first,
        cases=tuple(sorted(cases, key=lambda case: (case.record.module, case.record.test))),
        problems=_distinct(problems),
        errors=_distinct(error for run in runs for error in run.errors),
        error_kind=kinds.pop() if len(kinds) == 1 else "input",
        skipped_cases=_distinct(one for run in runs for one in run.skipped_cases),
        interrupted=stopped or any(run.interrupted for run in runs),
    )


def _distinct(values: Iterable[_T]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(values))


def _join_junit(files: Sequence[Path], path: Path) -> None:
    whole = ElementTree.Element("testsuites")
    for file in files:
        for suite in ElementTree.parse(file).getroot():
            suite.set("name", f"{suite.get('name')} {file.stem}")
            whole.append(suite)
    write_text(path, ElementTree.tostring(whole, "unicode"))
