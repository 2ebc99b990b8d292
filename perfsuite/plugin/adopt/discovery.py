"""Tells the benchmark scripts and tests of a project from its other files."""

import ast
import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfsuite.plugin.adopt.sources import MAX_IMPORTS, Function, Source, Sources, dotted

NEVER_SCRIPTS = ("__init__.py", "conftest.py", "setup.py")
_TEST_FILES = ("test_*.py", "*_test.py")
_NOT_SOURCES = ("build", "dist", "node_modules", "site-packages", "third_party", "venv")
_TIMER_WORDS = re.compile(r"do_bench|perf_report|(utils\.|import |[(,]\s*)benchmark\b")


class Benchmark(NamedTuple):
    path: Path
    is_script: bool  # or else it holds tests
    timers: tuple[str, ...]


def find_benchmarks(folder: Path, root: Path) -> list[Benchmark]:
    """List what `--perf-adopt FOLDER` would measure, under pytest's default names for tests."""
    sources, found = Sources(root), []
    for path in _candidates(folder, sources):
        source = sources[path]
        is_test_file = any(fnmatch.fnmatch(path.name, pattern) for pattern in _TEST_FILES)
        tests = tests_in(source, lambda name: name.startswith(("test", "Test")))
        collected = tests if is_test_file else []
        if (timers := script_timers(source, collected)) and not is_helper(source, sources):
            found.append(Benchmark(path, True, tuple(sorted(timers))))
        elif timers := test_timers(source, collected):
            found.append(Benchmark(path, False, tuple(sorted(timers))))
    return found


def tests_in(source: Source, is_test_name: Callable[[str], bool]) -> list[str]:
    """Name its tests. A function to which the file itself passes arguments is none."""
    calls = (node for node in ast.walk(source.tree) if isinstance(node, ast.Call))
    given_arguments = {dotted(call.func) for call in calls if call.args or call.keywords}
    names = []
    for one in source.definitions:
        if isinstance(one, ast.ClassDef):
            is_case = any((dotted(base) or "").endswith("TestCase") for base in one.bases)
            names += [one.name] if is_case or is_test_name(one.name) else []
        elif is_test_name(one.name) and (_is_marked(one) or one.name not in given_arguments):
            names.append(one.name)
    return names


def script_timers(source: Source, collected_tests: list[str]) -> set[str]:
    """Name the timers that running the file reaches, other than through tests that run anyway."""
    if source.path.name in NEVER_SCRIPTS:
        return set()
    return source.timers(source.calls_when_run, apart_from=collected_tests)


def test_timers(source: Source, tests: list[str]) -> set[str]:
    nodes = [one for one in source.definitions if one.name in tests]
    functions = (one for node in nodes for one in ast.walk(node) if isinstance(one, Function))
    has_fixture = any(arg.arg == "benchmark" for one in functions for arg in one.args.args)
    return source.timers(nodes) | ({"benchmark"} if has_fixture else set())


def is_helper(source: Source, sources: Sources) -> bool:
    """Tell whether it is there to be imported by the files beside it, and not to be run."""
    if source.has_main_guard:
        return False
    beside = (sources[path] for path in source.path.parent.glob("*.py") if path != source.path)
    return any(source.path in one.imported_files for one in beside)


def _is_marked(function: Function) -> bool:
    return any("mark." in ast.unparse(one) for one in function.decorator_list)


def _candidates(folder: Path, sources: Sources) -> list[Path]:
    """Rule out most files by their text, since parsing a large project would take minutes."""
    paths = {*_python_files(sources.root), *_python_files(folder)}
    texts = {path: path.read_text("utf-8", "replace") for path in paths if path.is_file()}
    found = latest = {path for path, text in texts.items() if _TIMER_WORDS.search(text)}
    for _ in range(MAX_IMPORTS):
        sources.ruled_out = texts.keys() - found
        lent = [
            (path.parent.name if path.stem == "__init__" else path.stem, names)
            for path in latest
            if (names := sources[path].timing_names())
        ]
        latest = {
            path
            for path in sources.ruled_out
            for module, names in lent
            if module in texts[path] and any(one in texts[path] for one in (*names, "import *"))
        }
        found = found | latest
    sources.ruled_out -= found
    return sorted(path for path in found if path.is_relative_to(folder))


def _python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and name not in _NOT_SOURCES
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        )
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(".py"))
