"""Where the project and the shipped suite are, and the ids that follow from that."""

import functools
import importlib.util
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest

SCRIPT_TEST = "__main__"  # the one test of an adopted script
_PACKAGE = Path(__file__).parents[1]
_SUITE_MARKER = "SHIPPED"
_ROOT_MARKERS = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.py", ".git")
_REPEAT_PARAMETER = "__pytest_repeat_step_number"


def suite_folder() -> Path:
    return _carried("_suite", "tests/suite")


def shipped_baselines_folder() -> Path:
    return _carried("_baselines", "baselines")


def _carried(in_wheel: str, in_clone: str) -> Path:
    return _PACKAGE / in_wheel if (_PACKAGE / in_wheel).is_dir() else _PACKAGE.parent / in_clone


@functools.cache
def is_shipped(path: Path) -> bool:
    """Tell a module of the shipped suite by its folder's marker, which a copy has too."""
    return (path.parent / _SUITE_MARKER).is_file() and (path.parent / "least_shares.json").is_file()


class Project:
    def __init__(self, config: pytest.Config) -> None:
        self.root = _find_root(config)
        self._import_path = [Path(entry).absolute() for entry in sys.path]
        self._sources: dict[str, list[Path]] = {}

    def module(self, path: Path) -> str:
        if is_shipped(path):
            return path.stem
        # A module from outside, as with --pyargs, is named from its top package.
        base = self.root
        if not path.is_relative_to(base):
            base = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        return path.relative_to(base).as_posix().removesuffix(".py")

    def test_id(self, node: pytest.Item | pytest.Collector) -> str:
        return "::".join(filter(None, (self.module(node.path), name_in_module(node))))

    def sources(self, module: str) -> list[Path]:
        """Return the files that a module's name could stand for, and that exist."""
        if module not in self._sources:
            folders = (self.root, *self._suites, *self._import_path, *_installed_under(module))
            paths = dict.fromkeys(folder / f"{module}.py" for folder in folders)
            found = (path for path in paths if os.path.isfile(path) and self.module(path) == module)
            self._sources[module] = list({path.resolve(): path for path in found}.values())
        return self._sources[module]

    @functools.cached_property
    def _suites(self) -> list[Path]:
        """The shipped suite's folder, and those of the project's copies of it."""
        markers = (self.root.glob("*/" * depth + _SUITE_MARKER) for depth in (1, 2, 3))
        return [suite_folder(), *(marker.parent for found in markers for marker in found)]


def _installed_under(module: str) -> list[Path]:
    """Find the folder that holds a module's top package, which an editable install hides."""
    package = module.partition("/")[0]
    with suppress(ImportError, ValueError):
        if package.isidentifier() and (spec := importlib.util.find_spec(package)):  # no import
            return [Path(folder).parent for folder in spec.submodule_search_locations or ()]
    return []


def name_in_module(node: pytest.Item | pytest.Collector) -> str:
    # Not from the node id, which xdist's groups add to.
    chain = node.listchain()
    files = [index for index, link in enumerate(chain) if isinstance(link, pytest.File)]
    name = "::".join(link.name for link in chain[files[-1] + 1 :]) if files else node.name
    if _REPEAT_PARAMETER in getattr(getattr(node, "callspec", None), "params", ()):
        # pytest-repeat ends the id with a count, as in [bf16-2-5]. Each repeat is the same test.
        return re.sub(r"-?\d+-\d+\]$", "]", name).removesuffix("[]")
    return name


def is_of_a_script(case_id: str) -> bool:
    return case_id.split("::")[1:2] == [SCRIPT_TEST]


def looks_like_a_root(folder: Path) -> bool:
    return any(os.path.exists(folder / marker) for marker in _ROOT_MARKERS)


def _find_root(config: pytest.Config) -> Path:
    """Find the root from the tests themselves.

    pytest's rootdir will not do. It follows the working directory where there is no ini file, and
    it is chosen before plugins load, when the value in `--perf-json out.json` looks like a test.
    """
    # `-c /dev/null` turns the ini file off, and names no root.
    named_ini = config.getoption("inifilename") and config.inipath and config.inipath.is_file()
    if config.getoption("rootdir") or named_ini:
        return config.rootpath
    started_in = config.invocation_params.dir
    given = [Path(os.path.normpath(started_in / arg.split("::")[0])) for arg in config.args]
    # The installed suite is no part of the project: what it records must not land beside it.
    own = [path for path in given if os.path.exists(path) and not path.is_relative_to(_PACKAGE)]
    folders = [path if path.is_dir() else path.parent for path in own] or [started_in]
    tests = Path(os.path.commonpath(folders))
    if config.inipath and config.inipath.is_file() and tests.is_relative_to(config.inipath.parent):
        return config.inipath.parent
    for folder in (tests, *tests.parents):
        if looks_like_a_root(folder):
            return folder
    return started_in if tests.is_relative_to(started_in) else tests
