"""Finds the files in a folder."""

from pathlib import Path

from perfsuite.store.parsing import unreadable


def files_of(path: Path) -> list[Path]:
    return json_files(path) if path.is_dir() else [path]


def json_files(folder: Path) -> list[Path]:
    """List a folder's JSON files at any depth. A subfolder that cannot be read is an error."""
    found, seen, waiting = [], set(), [folder]
    while waiting:
        current = waiting.pop()
        try:
            if current.resolve() in seen:  # a link that leads back
                continue
            seen.add(current.resolve())
            for path in current.iterdir():
                if path.is_dir():
                    waiting.append(path)
                # macOS puts a "._" file beside each one in an archive.
                elif path.suffix == ".json" and not path.name.startswith("._"):
                    found.append(path)
        except OSError as error:
            raise unreadable(current, str(error.strerror).lower()) from None
    return sorted(found)
