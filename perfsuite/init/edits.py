"""A planned change to one of the user's files, and its diff."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from perfsuite.errors import FileError

BOM = "\ufeff"


@dataclass(frozen=True)
class Edit:
    name: Path  # from the repository's root
    before: str | None  # None for a new file
    after: str

    def diff(self) -> Iterator[str]:
        old = "/dev/null" if self.before is None else f"a/{self.name}"
        sides = lines_of(self.before or ""), lines_of(self.after)
        for line in difflib.unified_diff(*sides, old, f"b/{self.name}"):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def read_exactly(path: Path) -> str | None:
    """Return a file's text with its own line endings and byte-order mark, or None if absent."""
    try:
        return path.read_bytes().decode("utf-8")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise FileError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
    except UnicodeDecodeError:
        raise FileError(f"Cannot read {path}: it is not in UTF-8.") from None


def lines_of(text: str) -> list[str]:
    """Split as git does. `splitlines` would also split at a form feed in a comment."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def inserted(text: str, place: int, *lines: str) -> str:
    """Add lines at an offset that is a line's start or the text's end, with the file's endings."""
    ending = match[0] if (match := re.search(r"\r\n|\n|\r", text)) else "\n"
    head = text[:place]
    if head.removeprefix(BOM) and not head.endswith(("\n", "\r")):
        head += ending
    return head + "".join(line + ending for line in lines) + text[place:]
