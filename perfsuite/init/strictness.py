"""Tells whether a setting of ours would fail the project's pytest where perfsuite is absent."""

import re
from collections.abc import Iterable
from pathlib import Path

from perfsuite.init.settings import SettingsFile

# pytest warns of a setting that it does not know, and each of these makes that an error.
_ERROR_FILTER = r"error:*(?:(?:_?pytest\.)?(?:Pytest(?:Config)?|User)?Warning)?"
_STRICT_OPTION = re.compile(
    r"--strict-config|strict_config=|pytest\b.*--strict(?![\w-])"
    # A C compiler takes -Werror too.
    r"|(?:(?:pytest|python).*(?:-W|--pythonwarnings)|PYTHONWARNINGS)"
    rf"[\s=:,\"']*{_ERROR_FILTER}(?![\w:])"
)
_COMMAND_FILES = ("*.yml", "*.yaml", "*.sh", "*.toml", "*.ini", "*.cfg", "*.mk")
_COMMAND_FILES_BY_NAME = ("Makefile", "justfile", "Jenkinsfile", "noxfile.py")


def strict_file(settings: SettingsFile, files: Iterable[Path]) -> Path | None:
    """Return the settings or the script that would make it an error."""
    if _is_strict(settings.values or {}):
        return settings.path
    patterns = (*_COMMAND_FILES, *_COMMAND_FILES_BY_NAME)
    for path in files:
        if any(map(path.match, patterns)) and path.is_file():
            text = path.read_text("utf-8", "replace").replace("\\\n", " ")
            if "pytest" in text and _STRICT_OPTION.search(text):
                return path
    return None


def _is_strict(values: dict[str, object]) -> bool:
    def words(key: str) -> list[str]:
        value = values.get(key, [])
        return list(map(str, value)) if isinstance(value, list) else str(value).split()

    switch = values.get("strict_config", values.get("strict", False))
    return (
        str(switch).lower() in ("true", "1", "yes", "on", "y", "t")
        or any(re.fullmatch(_ERROR_FILTER, word) for word in words("filterwarnings"))
        or bool(_STRICT_OPTION.search(" ".join(("pytest", *words("addopts")))))
    )
