"""Finds a case's baseline where the run does not look, as after the project's root has moved."""

import functools
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perfsuite.errors import FileError
from perfsuite.model.records import Subject
from perfsuite.plugin.project import looks_like_a_root
from perfsuite.store.baselines import BaselineFolder


class MisplacedBaselines:
    def __init__(self, root: Path, folder: Path, recording: bool) -> None:
        self._root, self._folder, self._recording = root, folder, recording
        self._started_in = Path.cwd()
        self._candidates = functools.cache(self._find_candidates)

    def refuse(self, record: Subject, test_file: Path) -> None:
        """Raise if a case that has no baseline here has one under another root or folder."""
        within = record.id.removeprefix(record.module)
        for root, folder, module in self._candidates(test_file, record.device):
            entry = folder.entries(record.device, module).get(module + within)
            if entry and not entry.shipped:
                raise FileError(
                    f"The baselines of {test_file.name} are in {folder.root}, as those of "
                    f"{module}, but this run looks for {record.module} in {self._folder}: "
                    f"{self._remedy(root, folder.root, module)}."
                )

    def _remedy(self, root: Path, folder: Path, module: str) -> str:
        options = [] if root == self._root else [f"--rootdir={root}"]
        options += [] if folder == root / "baselines" else [f"--perf-baselines={folder}"]
        if not options:
            return f"run the file by the path {root / module}.py"
        return f"give {shlex.join(options)}, or delete those baselines and record anew"

    def _find_candidates(self, test: Path, device: str) -> list[tuple[Path, BaselineFolder, str]]:
        found = []
        for spelling in dict.fromkeys(self._spellings(test)):
            for root in spelling.parents:
                module = spelling.relative_to(root).as_posix().removesuffix(".py")
                for folder in map(BaselineFolder, self._folders_of(root)):
                    # A nested project may have a test file of the same name.
                    namesake = folder.root.parent / f"{module}.py"
                    if os.path.isfile(folder.path(device, module)) and (
                        not namesake.exists() or namesake.samefile(test)
                    ):
                        found.append((root, folder, module))
        return found

    def _spellings(self, test: Path) -> Iterator[Path]:
        """List the paths by which links may have led to a test file when it was recorded."""
        real = test.resolve()
        yield from (test, real)
        # The shell's working directory keeps the links that the process's has lost.
        entered = Path(os.environ.get("PWD", self._started_in))
        for link in (entered, *_subfolders(self._started_in), *_subfolders(self._root)):
            if link.is_absolute() and real.is_relative_to(link.resolve()):
                yield link / real.relative_to(link.resolve())

    def _folders_of(self, root: Path) -> list[Path]:
        """With no folder of its own, the run may have missed one of any name."""
        starts_anew = self._recording and root == self._root
        is_root = root == self._root or looks_like_a_root(root)
        if self._folder.exists() or starts_anew or not is_root:
            return [root / "baselines"]
        children = _subfolders(root)
        return [*children, *(folder for child in children for folder in _subfolders(child))]


def _subfolders(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(one) for one in entries if one.is_dir() and not one.name.startswith("."))
    return []
