"""Decides what `perfsuite init` writes, and what it leaves to the user. It writes nothing."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from perfsuite.ab import git
from perfsuite.ab.checkouts import working_files
from perfsuite.errors import FileError, InputError
from perfsuite.init import workflows
from perfsuite.init.edits import BOM, Edit, inserted, read_exactly
from perfsuite.init.selection import select
from perfsuite.init.settings import KEY, find_settings
from perfsuite.init.strictness import strict_file
from perfsuite.units import first_few

_LOCK = ".perfsuite.lock"
_A_BASELINE = "baselines/h100/test.json"
_INSTALLABLE = re.compile(r"^\s*\[(project|build-system)\]", re.MULTILINE)


class Plan:
    def __init__(self, chosen: Sequence[Path], url: str | None) -> None:
        self.root = _find_root()
        self.edits: list[Edit] = []
        self.notes: list[str] = []
        self._files = [self.root / name for name in working_files(self.root)]
        self.selection = select(self.root, self._files, list(map(self._inside, chosen)))
        if self.selection.adopts:
            self._add_setting()
        self._add_ignore_line()
        self._add_workflows(url)
        self._note_ignored_files()

    def _inside(self, path: Path) -> Path:
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {path}.")
        if not path.resolve().is_relative_to(self.root):
            raise InputError(f"{path} is outside the repository, {self.root}.")
        return path.resolve()

    def _add_setting(self) -> None:
        folders = (path if path.is_dir() else path.parent for path in self.selection.paths)
        settings = find_settings(Path(os.path.commonpath([*folders] or [self.root])), self.root)
        name = Path(os.path.relpath(settings.path, self.root))
        if KEY in (settings.values or {}):
            return
        if strict := strict_file(settings, self._files):
            self.notes.append(
                f"{KEY} is not set: {os.path.relpath(strict, self.root)} makes an unknown setting "
                "an error, so pytest would fail where perfsuite is not installed. Give "
                "--perf-adopt, as the workflow does."
            )
        elif (text := settings.with_adoption()) is None:
            self.notes.append(f"Add {KEY} = true to pytest's table in {name}: it is on one line.")
        elif self._add(Edit(name, settings.text, text)):
            tests = [one.path for one in self.selection.benchmarks if not one.is_script]
            if names := [str(path.relative_to(self.root)) for path in tests]:
                self.notes.append(
                    f"With {KEY}, a plain pytest also judges the timings in {first_few(names)}. "
                    f"A job of unit tests can give -o {KEY}=false."
                )

    def _add_ignore_line(self) -> None:
        name = Path(".gitignore")
        try:
            text = read_exactly(self.root / name)
        except FileError as error:
            self.notes.append(f"{error} Add the line {_LOCK} to it.")
            return
        lines = (text or "").removeprefix(BOM).splitlines()
        if not any(line.rstrip().rpartition("/")[2] == _LOCK for line in lines):
            self._add(Edit(name, text, inserted(text or "", len(text or ""), _LOCK)))

    def _add_workflows(self, url: str | None) -> None:
        present = (self.root / workflows.PRE_MERGE.parent).glob("*.y*ml")
        if any(path.is_file() and b"perfsuite" in path.read_bytes() for path in present):
            return  # they may have been renamed, or some removed on purpose
        names = [path.relative_to(self.root) for path in self.selection.paths]
        if odd := [str(name) for name in names if not workflows.is_plain_text(name)]:
            self.notes.append(f"The workflow cannot name {first_few(odd)}: rename that.")
        pre_merge = workflows.pre_merge(
            list(filter(workflows.is_plain_text, names)),
            adopts=self.selection.adopts,
            installable=self._is_installable(),
        )
        if not self._create(workflows.PRE_MERGE, pre_merge):
            return
        self._create(workflows.COMMENT, workflows.shipped("comment.yml"))
        self._create(workflows.ACTION, workflows.shipped("action.yml"))
        if self._create(workflows.REQUIREMENTS, workflows.requirements(url)) and not url:
            self.notes.append(
                f"Fill in perfsuite's URL in {workflows.REQUIREMENTS}, so that CI can install it."
            )
        self.notes.append(
            "To time pull requests, set the GitHub variable PERF_GPU_RUNNER to a runner's label, "
            "and keep in the workflow's paths only what that runner can run."
        )

    def _is_installable(self) -> bool:
        project = read_exactly(self.root / "pyproject.toml") or ""
        return (self.root / "setup.py").exists() or bool(_INSTALLABLE.search(project.lstrip(BOM)))

    def _note_ignored_files(self) -> None:
        names = [*(str(edit.name) for edit in self.edits), _A_BASELINE]
        with suppress(git.GitError):  # it fails if it finds none
            ignored = git.git(self.root, "check-ignore", "--", *names).splitlines()
            shown = ["baselines/" if name == _A_BASELINE else name for name in ignored]
            self.notes.append(f"git ignores {', '.join(shown)}, which must be committed.")

    def _create(self, name: Path, text: str) -> bool:
        if os.path.lexists(self.root / name):
            self.notes.append(f"{name} exists, and was left as it is.")
            return False
        return self._add(Edit(name, None, text))

    def _add(self, edit: Edit) -> bool:
        if not Path(os.path.realpath(self.root / edit.name)).is_relative_to(self.root):
            self.notes.append(f"{edit.name} is outside the repository, and was left as it is.")
            return False
        self.edits.append(edit)
        return True


def _find_root() -> Path:
    try:
        return git.find_root(Path.cwd())
    except git.GitError as error:
        raise InputError(f"Run this in a git repository. {error}") from None
