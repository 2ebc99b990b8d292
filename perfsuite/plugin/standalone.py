"""Asks pytest for a project's root and settings, for the commands that run no test."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

from perfsuite.errors import InputError
from perfsuite.plugin.options import Settings, read_settings
from perfsuite.plugin.project import Project


class Setup(NamedTuple):
    project: Project
    settings: Settings
    ini_file: Path | None


class _Reader:
    """A pytest plugin that stops pytest once it has read its options."""

    setup: Setup | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        project = Project(config)
        self.setup = Setup(project, read_settings(config, project.root), config.inipath)
        return pytest.ExitCode.OK


def read_setup(
    *, baselines: str | None = None, tolerance: str | None = None, update: Sequence[str] = ()
) -> Setup:
    """Return what `pytest` would use in the working directory, given these --perf-* options."""
    given = [("baselines", baselines), ("tolerance", tolerance), *(("update", k) for k in update)]
    options = [f"--perf-{name}={value}" for name, value in given if value is not None]
    reader = _Reader()
    # A conftest may import what only the runner has, so it is loaded only if the ini needs it.
    for conftests in (["--noconftest"], []):
        _, complaint = quiet_pytest([*conftests, "--perf-target=none", *options], reader)
        if reader.setup:
            return reader.setup
    raise InputError(f"pytest cannot start here: {complaint}.")


def quiet_pytest(arguments: Sequence[str], *plugins: object) -> tuple[int, str]:
    """Run pytest with no output. Return its exit code, and what it said if it could not start."""
    errors, import_path = io.StringIO(), list(sys.path)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(errors):
            code = pytest.main(["-p", "perfsuite", "--color=no", *arguments], list(plugins))
    finally:
        sys.path[:] = import_path
    lines = [line for line in errors.getvalue().splitlines() if line.strip()]
    telling = [line for line in lines if "error:" in line.lower() and "usage:" not in line]
    complaint = (telling or lines or [f"it exited with status {int(code)}"])[-1]
    return code, complaint.removeprefix("E ").rpartition(": error: ")[2].strip().removesuffix(".")
