"""The pytest plugin of one side's process: it picks the tests, and notes what they really loaded.

This file is copied out and loaded beside any release of perfsuite, so it imports nothing from it.
"""

import fcntl
import json
import os
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

# In perfsuite's own repository, pytest would run the tests of the harness.
_CLONE = ("perfsuite/plugin", "tests/suite/SHIPPED")
_REPEAT_PARAMETER = "__pytest_repeat_step_number"  # pytest-repeat's, which ends an id with a count


class LoadedFiles:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._modules: dict[str, str] = {}
        self._files: set[str] = set()
        self._opened: set[str] = set()
        self._suffixes = tuple(plan["native_suffixes"])
        if self._suffixes:
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Note the native files that are read, or handed to a tool such as the disassembler."""
        if event == "open":
            self._note(arguments[0])
        elif event == "subprocess.Popen" and isinstance(arguments[1], list | tuple):
            for word in arguments[1]:
                self._note(word)

    def _note(self, word: object) -> None:
        if isinstance(word, str | Path) and str(word).endswith(self._suffixes):
            self._opened.add(os.path.abspath(word))

    def write(self, **more: object) -> None:
        modules = {}
        for name, module in list(sys.modules.items()):
            # Not by getattr, which would wake a lazy module.
            with suppress(AttributeError):
                file = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(file, str) and name not in self._modules:
                    modules[name] = os.path.abspath(file)
        files = (self._opened | _mapped_files()) - self._files
        self._modules |= modules
        self._files |= files
        seen = {"modules": modules, "files": sorted(files), **more}
        with Path(self._plan["notes"], f"{os.getpid()}.jsonl").open("a", encoding="ascii") as notes:
            notes.write(json.dumps(seen) + "\n")


def observe_script() -> Callable[[], None]:
    """An adopted script has a process of its own, which calls this."""
    return LoadedFiles(_plan()).write


class ChildPlugin:
    def __init__(self, config: pytest.Config, plan: dict[str, Any]) -> None:
        self._config, self._plan = config, plan
        self._loaded = LoadedFiles(plan)
        self._has_tests = False
        self._left_out: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        adopt = self._config.pluginmanager.get_plugin("perfsuite-adopt")

        def is_ours(item: pytest.Item) -> bool:
            # Where paths are named, any test in them may reach a timer in a way that is not seen.
            adopted = adopt and (self._plan["names_tests"] or adopt.may_time(item))
            return bool(adopted) or _uses(item, "perf", "codegen")

        self._has_tests = any(map(is_ours, items))  # before any -k
        yield
        wanted = wait_for_turn(session, Path(self._plan["notes"]))
        ours = set(filter(is_ours, items))
        self._left_out = [
            item.nodeid.replace(".py::", "::", 1)
            for item in items
            if item not in ours and _uses(item, "benchmark")
        ]
        items[:] = [
            item
            for item in items
            if item in ours and (wanted is None or any(one in wanted for one in _ids(item)))
        ]

    def pytest_runtest_logfinish(self) -> None:
        """Write after each test, since the next may end the process."""
        if hasattr(self._config, "workerinput") or not self._config.option.tx:
            self.pytest_sessionfinish()

    def pytest_sessionfinish(self) -> None:
        tolerance = self._config.getoption("perf_tolerance")
        self._loaded.write(
            tolerance=tolerance or self._config.getini("perf_tolerance") or None,
            has_tests=self._has_tests,
            left_out=self._left_out,
        )
        self._left_out = []


def wait_for_turn(session: pytest.Session, notes: Path) -> set[str] | None:
    """Say that the tests are collected, and return those to run, or None for all of them."""
    workers = getattr(session.config, "workerinput", {}).get("workercount", 1)
    overlap = session.config.pluginmanager.get_plugin("perfsuite-overlap")
    objection = overlap.objection(session) if overlap else "one side has an older perfsuite"
    _load_ahead()
    with (notes / "collected").open("a", encoding="ascii") as collected:
        collected.write(json.dumps({"workers": workers, "objection": objection}) + "\n")
    with (notes / "turn").open("rb") as turn:
        fcntl.flock(turn, fcntl.LOCK_SH)
    tests = json.loads((notes / "tests.json").read_bytes())
    return None if tests is None else set(tests)


def _load_ahead() -> None:
    """Do now, while the other processes start too, what the first case would have to wait for."""
    with suppress(ImportError, KeyError, AttributeError):  # a side may have neither, or any release
        import_module("scipy.special")
        sys.modules["triton.runtime.cache"].triton_key()  # a hash of the whole compiler


def _plan() -> dict[str, Any]:
    return dict(json.loads(Path(os.environ["PERFSUITE_TRIAL"]).read_bytes()))


def _uses(item: pytest.Item, *fixtures: str) -> bool:
    return any(name in fixtures for name in getattr(item, "fixturenames", ()))


def _ids(item: pytest.Item) -> Iterator[str]:
    """List the ids that a release could give a test, whichever folder it takes for the root.

    A test with the same name in a file of the same name may match too, which only costs time.
    """
    # Not from the node id, which xdist's groups add to.
    chain = item.listchain()
    files = [index for index, link in enumerate(chain) if isinstance(link, pytest.File)]
    name = "::".join(link.name for link in chain[files[-1] + 1 :]) if files else item.name
    names = {name}
    if _REPEAT_PARAMETER in getattr(getattr(item, "callspec", None), "params", ()):
        names.add(re.sub(r"-?\d+-\d+\]$", "]", name).removesuffix("[]"))
    for path in {item.path, item.path.resolve()}:
        parts = path.as_posix().removesuffix(".py").split("/")
        for start in range(len(parts)):
            yield from (f"{'/'.join(parts[start:])}::{one}" for one in names)


def _mapped_files() -> set[str]:
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        executable = (line for line in lines if " r-xp " in line and "/" in line)
        return {line[line.index("/") :] for line in executable}
    return set()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if pluginmanager.is_blocked("cacheprovider"):  # or --strict-config would refuse our setting
        parser.addini("cache_dir", "unused")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    # pytest-cov would slow the calls, for a report on a copy that is then deleted.
    early_config.known_args_namespace.no_cov = True
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    plan = _plan() | {"names_tests": config.args_source == pytest.Config.ArgsSource.ARGS}
    config.option.perf_script_observer = __name__
    # The project's settings may ask for these, and there are no baselines here.
    config.option.perf_update, config.option.perf_strict = [], False
    own_clone = all((config.rootpath / name).exists() for name in _CLONE)
    if not (plan["shipped_suite"] or own_clone):
        config.args_source = pytest.Config.ArgsSource.ARGS  # with no path, what pytest would run
    config.pluginmanager.register(ChildPlugin(config, plan))
    return (yield)
