"""Sets up the two sides of `perfsuite ab`."""

import dataclasses
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfsuite.ab import git, provenance
from perfsuite.ab.arguments import named_tests
from perfsuite.ab.first_tests import FirstTests
from perfsuite.ab.interleave import interleave
from perfsuite.ab.variant import Variant
from perfsuite.ab.workspace import find_interpreter, open_workspace
from perfsuite.compare.comparison import Comparison
from perfsuite.compare.sides import Side
from perfsuite.errors import InputError
from perfsuite.judge.gate import Policy
from perfsuite.store.runs import write_run
from perfsuite.units import first_few

_KEPT = ("old", "new")
_EMPTY = "No selected test has a case that runs on this machine, so this says nothing of speed."


@dataclass(frozen=True)
class AbCommand:
    base: str | None
    base_python: str | None
    python: str | None
    build: str | None
    arguments: Sequence[str]
    keep: Path | None
    allow_empty: bool = False

    def play(self, policy: Policy, say: Callable[[str], None]) -> Comparison:
        root = self._root()
        commit = git.resolve(root, self.base).id if root and self.base is not None else None
        old_python, new_python = (
            sys.executable if text is None else find_interpreter(text)
            for text in (self.base_python, self.python)
        )
        if self.keep and any(any((self.keep / side).glob("*")) for side in _KEPT):
            raise InputError(f"{self.keep} already holds runs, which would mix with these.")
        with open_workspace(root, self.arguments, self.build, say) as workspace:
            old = Variant(workspace, self._name(self.base, self.base_python), commit, old_python)
            new = Variant(workspace, self._name(None, self.python), None, new_python)
            try:
                # Two environments may each have the project installed, built for their own torch.
                for side in (new, old):  # the working tree first, since its owner may be editing
                    side.prepare(prefer_own_packages=commit is not None)
                found = interleave(old, new, policy)
                has_none = _ran_nothing(found) and not new.seen.has_tests
                if commit is None and has_none and not named_tests(self.arguments):
                    say("No test here uses perfsuite, so its own suite is compared.")
                    workspace.shipped_suite, old.runs, new.runs = True, [], []
                    found = interleave(old, new, policy)
                notes = tuple(self._notes(found, old, new))  # while the base has only its own files
                if commit and found.cases and not found.compared and _finished(found.new):
                    found = FirstTests(old, new, found).compare(policy)
            finally:
                self._keep_runs(old, new)
            if self.allow_empty and _has_no_case(found):
                return dataclasses.replace(found, notes=(_EMPTY, *notes), may_compare_nothing=True)
            if _ran_nothing(found) and not new.seen.left_out and not found.new.interrupted:
                raise InputError("On neither side did the selected tests hold a perfsuite case.")
            return dataclasses.replace(found, notes=(*found.notes, *notes))

    def _root(self) -> Path | None:
        try:
            return git.find_root(Path.cwd())
        except git.GitError:
            if self.base is None and self.build is None:
                return None
            raise

    def _name(self, ref: str | None, python: str | None) -> str:
        if self.base is None:
            return python or sys.executable
        ref = ref and re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,}$", r"\1", ref)
        return (ref or "the working tree") + (f" under {python}" if python else "")

    def _notes(self, found: Comparison, old: Variant, new: Variant) -> Iterator[str]:
        """Say why a pass may mean less than it seems to."""
        if self.base is not None and not provenance.changed_files(old, new):
            yield f"The working tree has the same files as {self._name(self.base, None)}."
        if (self.base_python or self.python) and found.compared and not found.versions:
            yield "No version that is recorded differs between the two environments."
        if left_out := sorted(new.seen.left_out):
            yield f"Only pytest-benchmark times {first_few(left_out)}, so that was not compared."

    def _keep_runs(self, *sides: Variant) -> None:
        for name, side in zip(_KEPT, sides, strict=True):
            for number, run in enumerate(side.runs if self.keep else (), 1):
                write_run(Path(self.keep or "", name, f"{number}.json"), run)


def _ran_nothing(found: Comparison) -> bool:
    return not any(side.cases or side.problems or side.errors for side in (found.old, found.new))


def _has_no_case(found: Comparison) -> bool:
    """Tell whether each side's tests were skipped or absent, as opposed to broken."""
    return all(
        _finished(side) and not side.cases and all(p.outcome == "skipped" for p in side.problems)
        for side in (found.old, found.new)
    )


def _finished(side: Side) -> bool:
    return not (side.errors or side.interrupted)
