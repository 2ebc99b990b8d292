import json
import textwrap
from importlib import import_module

import pytest
import simulated_clock
from hypothesis import settings

import perfsuite
from perfsuite.report.rows import json_report
from perfsuite.store.runs import read_run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

HEADER = """
import os
import time

import pytest
import torch

from perfsuite import Work
"""


class Scratch:
    """A user's project, and its latest run."""

    def __init__(self, pytester):
        self.pytester, self.root = pytester, pytester.path
        self.run_file = pytester.path.parent / f"{pytester.path.name}-run.json"
        pytester.makeini("[pytest]")

    def write(self, source, module="test_it"):
        self.pytester.makepyfile(**{module: HEADER + textwrap.dedent(source)})

    def run(self, *arguments):
        self.run_file.unlink(missing_ok=True)
        options = ("-p", "perfsuite", "-p", "no:cacheprovider", f"--perf-json={self.run_file}")
        return self.pytester.runpytest(*options, *arguments)

    @property
    def cases(self):
        """The JSON report's cases, by their ids without the module."""
        cases = json.loads(json_report(read_run(self.run_file)))["cases"]
        return {case["id"].partition("::")[2]: case for case in cases}

    @property
    def verdicts(self):
        return {name: case["verdict"] for name, case in self.cases.items()}

    def baselines(self):
        paths = (self.root / "baselines").rglob("*.json")
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="session", autouse=True)
def extension_modules():
    """pytester forgets what an inner run imports, and these cannot be imported twice.

    They are not imported above, since `perfsuite run` loads this file too, in each process.
    """
    for name in (
        "scipy.special",
        "torch._inductor.runtime.triton_heuristics",
        "perfsuite.codegen.records",
        "perfsuite.plugin.cliffs.searching",
        "perfsuite.timing.measuring",
    ):
        import_module(name)


@pytest.fixture
def scratch(pytester, monkeypatch):
    # A subprocess or an xdist worker must find this copy of perfsuite, installed or not.
    monkeypatch.setenv("PYTHONPATH", perfsuite.__path__[0] + "/..", prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # if these tests run under -n
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return Scratch(pytester)


@pytest.fixture
def simulated(scratch, monkeypatch):
    """A project that runs in this process, on the simulated clock."""
    simulated_clock.install(monkeypatch)
    return scratch
