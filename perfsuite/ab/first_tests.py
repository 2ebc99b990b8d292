"""Compares a change that brings the first cases, by running its tests on the base's code."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from perfsuite.ab import checkouts, provenance
from perfsuite.ab.arguments import named_tests
from perfsuite.ab.interleave import doubts, interleave, judged
from perfsuite.ab.variant import DoesNotRunError, Variant
from perfsuite.compare.comparison import Comparison
from perfsuite.compare.sides import Side, side_of_runs
from perfsuite.judge.gate import Policy
from perfsuite.model.runs import Run
from perfsuite.units import counted, first_few

_TEST_FOLDER = re.compile(r"(.*[-_])?(tests?|perf|bench(es|marks?)?)([-_].*)?")
_MOVED_SIMILARITY = 0.5  # as for git's renames
# In the order in which pytest looks for them.
SETTINGS_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
_ROOT_MARKERS = (*SETTINGS_FILES, "setup.py")


class FirstTests:
    """Gives the base as little of the working tree as it needs, since a test may hold a kernel."""

    def __init__(self, old: Variant, new: Variant, first: Comparison) -> None:
        self._old, self._new, self._first = old, new, first
        self._changed = set(provenance.changed_files(old, new))
        modules = {case.record.module for case in first.cases.values()}
        self._modules = {module: file for module in modules if (file := self._file_of(module))}
        self._folders = {folder for file in self._modules.values() for folder in file.parents}
        self._settings = {
            up / name for up in self._folders for name in SETTINGS_FILES
        } & self._changed
        self._lent: set[Path] = set()  # the working tree's version
        self._moved: set[Path] = set()  # the base's own version, under its new name
        self._stopped: str | None = None  # why the base's pytest did not start

    def compare(self, policy: Policy) -> Comparison:
        old, new = self._old, self._new
        for files in self._steps():
            if files:
                self._measure_with(files)
        if not (self._lent or self._moved):
            return self._first
        if self._stopped:
            found = dataclasses.replace(judged(old.runs, new.runs, policy), names=self._first.names)
        else:
            found = interleave(old, new, policy, first_pair_done=True)
        base, reasons = self._without_expected_failures(found.old)
        only_borrowed = not base.cases and all(
            self._is_borrowed(case.record.module) for case in found.cases.values()
        )
        found = dataclasses.replace(found, old=base, may_compare_nothing=only_borrowed)
        notes = tuple(self._notes(found, reasons))
        return dataclasses.replace(found, doubts=doubts(found, old, new, policy), notes=notes)

    def _steps(self) -> Iterator[set[Path]]:
        """Yield the files to lend next, going by what the base measured with those before."""
        if self._first.old.cases:  # under other ids or for another target
            yield self._settings
            return
        tests, helpers = set(self._modules.values()) & self._changed, self._helpers()
        yield self._settings | (tests | helpers).difference(self._old.files)
        base = side_of_runs(self._old.runs)
        measured = {cases[0].record.module for cases in base.cases.values()}
        yield {
            file
            for module, file in self._modules.items()
            if file in tests - self._lent
            and module not in measured
            # Such a failure is the base's own, and the new version must not hide it.
            and (file in self._moved or not self._failures(base, module))
        }
        if self._lent & tests and not any(run.cases for run in self._old.runs):
            yield helpers - self._lent

    def _helpers(self) -> set[Path]:
        """List the changed files that serve the tests, as opposed to the code that they measure."""
        homes = {
            folder
            for folder in self._folders
            if _TEST_FOLDER.fullmatch(folder.name) or not (self._old.copy / folder).exists()
        }
        return {
            name
            for name in self._changed.intersection(self._new.files) - set(self._modules.values())
            if not homes.isdisjoint(name.parents)
            or (name.name == "conftest.py" and name.parent in self._folders)
        }

    def _measure_with(self, files: Collection[Path]) -> None:
        old, new = self._old, self._new
        for name in sorted(files):
            earlier = None if (old.copy / name).exists() else self._earlier_version(name)
            if checkouts.put_file(earlier or new.copy / name, old.copy, name):
                (self._moved if earlier else self._lent).add(name)
        old.runs, self._stopped = [], None
        old.workspace.say(f"Measuring {old.name} with {counted(len(files), 'file')} of {new.name}")
        try:
            old.measure()
        except DoesNotRunError as error:
            old.runs, self._stopped = [Run(())], error.why

    def _earlier_version(self, name: Path) -> Path | None:
        """Find the file of the base that was moved to `name`."""
        if name.suffix != ".py" or not (self._new.copy / name).is_file():
            return None
        lines = (self._new.copy / name).read_bytes().splitlines()
        gone = (self._old.copy / one for one in sorted(self._changed.difference(self._new.files)))
        similarity = {
            path: SequenceMatcher(None, path.read_bytes().splitlines(), lines).ratio()
            for path in gone
            if path.suffix == ".py" and path.is_file()
        }
        best = max(similarity, key=similarity.__getitem__, default=None)
        return best if best and similarity[best] >= _MOVED_SIMILARITY else None

    def _file_of(self, module: str) -> Path | None:
        """A module is named from its project's root, which may lie below the repository's."""
        workspace, copy = self._new.workspace, self._new.copy
        starts = (Path.cwd().resolve(), *named_tests(workspace.arguments).values())
        inside = (one for one in starts if one.is_relative_to(workspace.tree))
        places = [one.relative_to(workspace.tree) for one in inside]
        files = (
            root / f"{module}.py"
            for root in {up for place in places for up in (place, *place.parents)}
            if root == Path() or any((copy / root / one).exists() for one in _ROOT_MARKERS)
        )
        found = (file for file in files if (copy / file).is_file())
        return max(found, key=lambda file: len(file.parts), default=None)

    def _is_borrowed(self, module: str) -> bool:
        return self._modules.get(module) in self._lent

    def _failures(self, base: Side, module: str) -> list[str]:
        failed = (one for one in base.problems if one.outcome == "failed")
        return [
            *(one.reason for one in failed if one.test.partition("::")[0] == module),
            *(error for error in base.errors if f"{Path(module).name}.py" in error),
        ]

    def _without_expected_failures(self, base: Side) -> tuple[Side, list[str]]:
        """A borrowed test may call what the base does not have yet, which makes it a new test."""
        borrowed = sorted(filter(self._is_borrowed, self._modules))
        reasons = [reason for module in borrowed for reason in self._failures(base, module)]
        problems = (one for one in base.problems if one.test.partition("::")[0] not in borrowed)
        errors = (error for error in base.errors if error not in reasons)
        return dataclasses.replace(base, problems=tuple(problems), errors=tuple(errors)), reasons

    def _notes(self, found: Comparison, reasons: list[str]) -> Iterator[str]:
        old, new = self._old.name, self._new.name
        if self._lent:
            yield (
                f"{old} had no case to compare, so it was run with {_listed(self._lent)} as in "
                f"{new}."
            )
        if replaced := (self._lent & {*self._old.files, *self._moved}) - self._settings:
            yield f"What changed inside {_listed(replaced)} was not measured."
        if moved := self._moved - self._lent:
            yield f"{old} was run with its own version of {_listed(moved)}, which was moved."
        if found.only_new and (why := self._stopped or next(iter(reasons), None)):
            cases = first_few([key.id for key in found.only_new])
            yield f"{old} cannot run {cases}, so a slowdown there would not be seen: {why}"


def _listed(files: Iterable[Path]) -> str:
    return first_few(sorted(map(str, files)))
