"""Has `perfsuite run` start pytest-xdist's workers, so that a crash costs one test and no more."""

import os
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest

from perfsuite.gpu import cards
from perfsuite.plugin.options import is_run_command, runs_shipped_suite

# Each worker holds torch and a compiler, and a container often shows more cores than it has.
_MAX_COMPILERS = 16
_MAX_REPLACEMENTS = 10_000
# The other schedulers give a crashed test to the next worker, which would crash in its turn.
_MOVING_ON = ("no", "load", "worksteal")
_FOLDER, _REPLACEABLE = "perfsuite_folder", "perfsuite_replaceable"
_DEBUGGING = (
    *("collectonly", "help", "setuponly", "setupplan", "setupshow"),
    *("usepdb", "trace", "benchmark_cprofile"),
)


def prepare_coverage(config: pytest.Config) -> None:
    """Set what pytest-cov reads as it starts, which is before `choose_workers` can run."""
    early = config.known_args_namespace
    if not getattr(early, "perf_internal_run", False):
        return
    early.distload = True  # so that it expects workers
    # Coverage in addopts is for the project's unit tests, and so is its --cov-fail-under.
    if not any(str(word).startswith("--cov") for word in config.invocation_params.args):
        early.no_cov = True


def choose_workers(config: pytest.Config) -> None:
    option = config.option
    asked = getattr(option, "numprocesses", 0)  # absent without xdist, and None without -n
    in_process = asked == 0 or any(getattr(option, name, None) for name in _DEBUGGING)
    if not is_run_command(config) or is_worker(config) or in_process or option.tx:
        return
    if count := usable_gpus():
        option.numprocesses = min(asked, count) if isinstance(asked, int) else count
    elif asked is None:
        # A project's own tests may time the CPU, which a second worker would disturb.
        compiles_only = runs_shipped_suite(config) and sys.platform == "linux"
        cores = len(os.sched_getaffinity(0)) if compiles_only else 1
        option.numprocesses = min(cores, _MAX_COMPILERS)
    # Tests are handed out by number, so a replacement must collect sets in the same order.
    os.environ.setdefault("PYTHONHASHSEED", str(1 + secrets.randbelow(2**31)))
    if option.maxworkerrestart is None and option.dist in _MOVING_ON:
        option.maxworkerrestart = str(_MAX_REPLACEMENTS)


def usable_gpus() -> int:
    with suppress(metadata.PackageNotFoundError):
        if metadata.version("torch").endswith("+cpu"):
            return 0
    return len(cards.visible_gpus())


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def worker_input(config: Any) -> dict[str, Any]:
    return dict(config.workerinput)


def shared_folder(config: pytest.Config) -> Path:
    """Return, in a worker, the folder that it shares with the controller and the other workers."""
    folder = Path(worker_input(config)[_FOLDER])
    folder.mkdir(parents=True, exist_ok=True)  # a worker may be on another machine
    return folder


def is_replaceable(config: pytest.Config) -> bool:
    """Tell whether this worker may end itself, and have another run the remaining tests."""
    return bool(worker_input(config)[_REPLACEABLE])


class WorkerSetup:
    """Gives each worker, from the controller, what it cannot know by itself."""

    def __init__(self) -> None:
        self.folder: Path | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self.folder = self.folder or Path(tempfile.mkdtemp(prefix="perfsuite-"))
        node.workerinput[_FOLDER] = str(self.folder)
        node.workerinput[_REPLACEABLE] = node.config.option.dist in _MOVING_ON

    def pytest_unconfigure(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
