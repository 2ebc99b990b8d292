"""Finds the entries that nothing measures any more, by collecting their modules."""

import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import chdir
from pathlib import Path

import pytest

from perfsuite.compare.sides import key_of
from perfsuite.errors import InputError
from perfsuite.model.baselines import is_adopted
from perfsuite.model.problems import id_of_test, own_problems, possible_tests
from perfsuite.model.runs import Run
from perfsuite.plugin.inventory import Inventory
from perfsuite.plugin.project import is_of_a_script, is_shipped
from perfsuite.plugin.standalone import Setup, quiet_pytest
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.places import Place


def find_orphans(setup: Setup, places: Sequence[Place], run: Run | None) -> list[Place]:
    modules = sorted({place.module for place in places})
    sources = {module: setup.project.sources(module) for module in modules}
    _check_ownership(setup, sources)
    inventory = Inventory(setup.project)
    # Importing a script would run it.
    with_tests = sorted({place.module for place in places if not is_of_a_script(place.id)})
    for batch in _without_namesakes(path for module in with_tests for path in sources[module]):
        _collect(setup, batch, inventory)
    unmeasured = _unmeasured(places, run) if run else set()
    if run and not any(record.facts.adopted for record in run.timings):
        folder = BaselineFolder(setup.settings.baselines)
        unmeasured = {
            p for p in unmeasured if not is_adopted(folder.entries(p.device, p.module)[p.id])
        }
    return [p for p in places if p in unmeasured or inventory.is_gone(p.module, p.id)]


def _check_ownership(setup: Setup, sources: dict[str, list[Path]]) -> None:
    """Seen from the wrong project, every test of a folder looks gone."""
    root, folder = setup.project.root, setup.settings.baselines
    missing = [module for module, paths in sources.items() if not paths]
    # Every project has the shipped suite, so its modules prove nothing.
    if not missing or any(not is_shipped(path) for paths in sources.values() for path in paths):
        return
    beside_it = (parent / f"{module}.py" for parent in folder.parents for module in missing)
    if not folder.resolve().is_relative_to(root.resolve()) or any(map(Path.is_file, beside_it)):
        raise InputError(
            f"The baselines in {folder} seem to be another project's, since {root} has none of "
            f"their test modules, such as {missing[0]}.py: run prune from inside that project."
        )


def _without_namesakes(paths: Iterable[Path]) -> list[list[Path]]:
    """Part files of one name, which pytest cannot import in one session."""
    batches: list[dict[str, Path]] = []
    for path in paths:
        if all(path.name in batch for batch in batches):
            batches.append({})
        next(batch for batch in batches if path.name not in batch)[path.name] = path
    return [list(batch.values()) for batch in batches]


class _CollectionWatcher:
    """A pytest plugin that keeps what went wrong."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.error: str | None = None
        self.interrupted = False

    def pytest_sessionstart(self) -> None:
        sys.path.append(str(self._root))  # as `python -m pytest` has it

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and not self.error:
            why = report.longreprtext.rpartition("\n")[2].removeprefix("E ").strip()
            self.error = f"{report.nodeid or 'the tests'}: {why.removesuffix('.')}"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt


def _collect(setup: Setup, paths: Collection[Path], inventory: Inventory) -> None:
    root, watcher = setup.project.root, _CollectionWatcher(setup.project.root)
    ini = [f"--config-file={setup.ini_file}"] if setup.ini_file else []
    options = ["--collect-only", f"--rootdir={root}", f"--confcutdir={root}", *ini]
    options += ["-o", "perf_adopt=false"]
    with chdir(root):
        code, complaint = quiet_pytest([*options, *map(str, paths)], inventory, watcher)
    for path in paths:  # the next batch may have a namesake
        if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
            del sys.modules[path.stem]
    if watcher.interrupted:
        raise KeyboardInterrupt
    if watcher.error or code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise InputError(f"Cannot collect {watcher.error or f'the tests: {complaint}'}.")


def _unmeasured(places: Sequence[Place], run: Run) -> set[Place]:
    """Find the entries of tests that came to their end on a device without measuring them."""
    stopped = {problem.test for problem in own_problems(run)}
    finished = {
        (case.record.device, id_of_test(case))
        for case in run.cases
        if case.body == "finished" and id_of_test(case) not in stopped
    }
    measured = set(map(key_of, run.cases))
    return {
        place
        for place in places
        if (place.device, place.id) not in measured
        and any((place.device, test) in finished for test in possible_tests(place.id))
    }
