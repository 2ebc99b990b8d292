"""The files that one side's processes loaded, as their child plugins noted them."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class LoadedFiles:
    modules: dict[str, Path] = field(default_factory=dict)
    native_files: set[Path] = field(default_factory=set)  # loaded or read
    tolerance: str | None = None  # from the project's settings
    has_tests: bool = False  # that use perfsuite, chosen or not
    left_out: set[str] = field(default_factory=set)  # tests that only pytest-benchmark times

    @property
    def loaded(self) -> set[Path]:
        return {*self.modules.values(), *self.native_files}

    def add(self, notes: Path) -> None:
        for file in notes.glob("*.jsonl"):
            for line in file.read_text("ascii").split("\n")[:-1]:  # a kill may cut the last short
                seen = json.loads(line)
                self.modules |= {name: _real(path) for name, path in seen["modules"].items()}
                self.native_files.update(map(_real, seen["files"]))
                if "has_tests" in seen:  # and not from a script's process
                    self.tolerance = seen["tolerance"]
                    self.has_tests |= seen["has_tests"]
                    self.left_out.update(seen["left_out"])


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))
