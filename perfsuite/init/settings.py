"""Finds the file of settings that pytest reads, and adds `perf_adopt` to it."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import iniconfig

from perfsuite.ab.first_tests import SETTINGS_FILES
from perfsuite.errors import FileError
from perfsuite.init.edits import BOM, inserted, read_exactly

KEY = "perf_adopt"
# pytest reads the others even if they are empty.
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
_HEADER = re.compile(r"(?:^\ufeff?|(?<=[\r\n]))[ \t]*\[[^\r\n]*(?:\r\n|\n|\r|$)")

Document = dict[str, Any]


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, read_exactly(path)
        try:
            self._document = self._parse(self.text or "")
        except (tomllib.TOMLDecodeError, iniconfig.ParseError) as error:
            raise FileError(f"Cannot read {path}: {error}.") from None
        self._table = self._find_table()
        self.values = self._lookup(self._table)

    def with_adoption(self) -> str | None:
        """Return the text with the setting, or None if no added line gives just that."""
        expected = self._parse(self.text or "")
        table = expected
        for key in self._table:
            table = table.setdefault(key, {})
        table[KEY] = True if self.path.suffix == ".toml" else "true"
        for text in self._candidates():
            with suppress(tomllib.TOMLDecodeError, iniconfig.ParseError):
                if self._parse(text) == expected:
                    return text
        return None

    def _candidates(self) -> Iterator[str]:
        """TOML has several ways to write a table, so the parser decides which of these is right."""
        text, table = self.text or "", self._table
        places = [header.end() for header in _HEADER.finditer(text)]
        yield from (inserted(text, place, f"{KEY} = true") for place in places)
        gap = [""] if text.removeprefix(BOM).strip() else []
        yield inserted(text, len(text), *gap, f"[{'.'.join(table)}]", f"{KEY} = true")
        for start in range(len(table)):
            line = f"{'.'.join(table[start:])}.{KEY} = true"
            yield from (inserted(text, place, line) for place in (*places, text.startswith(BOM)))

    def _parse(self, text: str) -> Document:
        text = text.removeprefix(BOM)
        if self.path.suffix == ".toml":
            return tomllib.loads(text)
        sections = iniconfig.IniConfig(self.path.name, data=text).sections
        return {name: dict(values) for name, values in sections.items()}

    def _find_table(self) -> tuple[str, ...]:
        if self.path.name != "pyproject.toml":
            return ("tool:pytest" if self.path.name == "setup.cfg" else "pytest",)
        native = (self._lookup(("tool", "pytest")) or {}).keys() - {"ini_options"}
        return ("tool", "pytest") if native else ("tool", "pytest", "ini_options")

    def _lookup(self, table: tuple[str, ...]) -> Document | None:
        document = self._document
        for key in table:
            if key not in document:
                return None
            if not isinstance(document := document[key], dict):
                raise FileError(f"Cannot read {self.path}: {key} is not a table.")
        return document


def find_settings(folder: Path, root: Path) -> SettingsFile:
    """Return what pytest reads for tests in `folder`, or else where settings would hide none."""
    folders = (folder, *folder.parents)
    present = [up / name for up in folders for name in SETTINGS_FILES if (up / name).is_file()]
    for file in map(SettingsFile, present):
        if file.values is not None or file.path.name not in _SHARED_FILES:
            return file
    own = (path for path in present if path.name == "pyproject.toml" and path.is_relative_to(root))
    return SettingsFile(next(own, root / "pytest.ini"))
