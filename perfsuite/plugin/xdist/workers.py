"""Has `perfsuite run` start pytest-xdist's workers, so that a crash costs one test and no more."""

import os
import secrets
import shutil
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest

from perfsuite.gpu import cards
from perfsuite.plugin.options import is_run_command

_MAX_REPLACEMENTS = 10_000
# The other schedulers give a crashed test to the next worker, which would crash in its turn.
_MOVING_ON = ("no", "load", "worksteal")
_FOLDER, _REPLACEABLE = "perfsuite_folder", "perfsuite_replaceable"
_COMPILES_FIRST, _CAPABILITIES = "perfsuite_compiles_first", "perfsuite_capabilities"
COMPILERS = "perfsuite_compilers"  # how many there are, in the settings of each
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
        option.numprocesses = 1  # a second would disturb a test that times the CPU
    setattr(option, _COMPILES_FIRST, asked is None)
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


def compiles_first(config: pytest.Config) -> bool:
    given = worker_input(config) if is_worker(config) else vars(config.option)
    return bool(given.get(_COMPILES_FIRST))


def is_compiler(worker: Any) -> bool:
    """Tell whether a config, or a node in the controller, is of a worker that only compiles."""
    return COMPILERS in getattr(worker, "workerinput", ())


def launched_later(config: pytest.Config) -> list[int]:
    """Return the capabilities for which another worker may launch what this one compiles."""
    return list(worker_input(config)[_CAPABILITIES]) if is_compiler(config) else []


def is_alone(config: pytest.Config) -> bool:
    """Tell whether no other worker can be running a test."""
    return not is_worker(config) or worker_input(config)["workercount"] == 1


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
        node.workerinput[_COMPILES_FIRST] = compiles_first(node.config)
        if count := getattr(node.gateway.spec, COMPILERS):
            node.workerinput |= {COMPILERS: count, "workercount": count}
            node.workerinput[_CAPABILITIES] = cards.capabilities() if usable_gpus() else []

    def pytest_unconfigure(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
