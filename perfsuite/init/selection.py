"""Finds what a repository can measure, and the paths that select it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfsuite.plugin.adopt.discovery import Benchmark, find_benchmarks

_BENCHMARK_FOLDER = re.compile(r"(.*[-_])?(perf|bench(es|marks?)?)([-_].*)?")
_TEST_FILES = ("test_*.py", "*_test.py")
_OWN_TEST = re.compile(rb"^\s*(async )?def test\w*\([^)]*\b(perf|codegen)\b", re.MULTILINE)


@dataclass(frozen=True)
class Selection:
    benchmarks: Sequence[Benchmark]
    tests: Sequence[Path]  # the files that use perfsuite's own fixtures
    paths: Sequence[Path]  # for the command line

    @property
    def adopts(self) -> bool:
        """A project with only tests of its own gains nothing, and `ab` would run its unit tests."""
        return bool(self.benchmarks or not self.tests)


def select(root: Path, files: Iterable[Path], chosen: Sequence[Path]) -> Selection:
    """Look among `files`, under the chosen paths or else everywhere. All paths are absolute."""
    places = chosen or [root]
    sources = {
        file
        for file in files
        if file.suffix == ".py" and file.is_file() and any(map(file.is_relative_to, places))
    }
    folders = {place if place.is_dir() else place.parent for place in places}
    found = {one.path: one for folder in folders for one in find_benchmarks(folder, root)}
    benchmarks = [found[path] for path in sorted(sources.intersection(found))]
    tests = sorted(file for file in sources if _OWN_TEST.search(file.read_bytes()))
    measured = {*(one.path for one in benchmarks), *tests}
    others = (file for file in sources - measured if any(map(file.match, _TEST_FILES)))
    mixed = {folder for file in others for folder in file.parents}
    paths = chosen or sorted({_path_for(file, root, mixed) for file in measured})
    return Selection(benchmarks, tests, paths)


def _path_for(file: Path, root: Path, mixed: set[Path]) -> Path:
    """A folder takes in later benchmarks, but one that is `mixed` would run its other tests too."""
    for folder in reversed(file.relative_to(root).parents):
        if any(map(_BENCHMARK_FOLDER.fullmatch, folder.parts)) and root / folder not in mixed:
            return root / folder
    return file
