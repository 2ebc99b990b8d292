"""Replaces files in one step, so that a crash or a full disk leaves the old ones whole."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from perfsuite.errors import WriteError

_DRAFT = ".perfsuite-{}.tmp"


def write_text(path: Path, text: str) -> None:
    with _reported(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay what it is
            path.write_bytes(_encoded(text))
            return
    replace_files({path: text})


def replace_files(texts: Mapping[Path, str]) -> None:
    """Write every draft before replacing any file, so that a full disk changes none of them."""
    drafts: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            with _reported(path):
                drafts[path] = _behind_links(path).with_name(_DRAFT.format(uuid.uuid4().hex))
                _write_draft(drafts[path], text, path)
        for path, draft in drafts.items():
            with _reported(path):
                draft.replace(_behind_links(path))
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Clear up after a writer that was killed. The caller must keep other writers out."""
    for draft in folder.glob(_DRAFT.format("*")):
        draft.unlink(missing_ok=True)


def _write_draft(draft: Path, text: str, path: Path) -> None:
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("xb") as file:
        file.write(_encoded(text))
        file.flush()
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        draft.chmod(path.stat().st_mode)


def _behind_links(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError.of(path, error.strerror) from None
