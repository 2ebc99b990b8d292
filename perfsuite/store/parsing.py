"""Reads a JSON file, and says what is wrong with one that cannot be read."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from perfsuite.errors import FileError

_MAX_BYTES = 256_000_000
_QUOTED_CHARACTERS = 40


def unreadable(path: Path, cause: str) -> FileError:
    return FileError(f"Cannot read {path}: {cause}.")


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:  # a pipe states no size, so the read has a limit too
            data = b"" if path.stat().st_size > _MAX_BYTES else file.read(_MAX_BYTES)
            if file.read(1):
                raise unreadable(path, f"it is larger than {_MAX_BYTES // 10**6} MB")
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None
    return data


def parse_json(data: bytes, path: Path) -> Any:
    try:
        return json.loads(
            data, parse_constant=_finite, parse_float=_finite, object_pairs_hook=_unique_keys
        )
    except RecursionError:
        cause = "it is nested too deeply"
    except UnicodeDecodeError as error:
        cut = error.reason in ("unexpected end of data", "truncated data")
        cause = "it is cut short" if cut else "it is not JSON, nor any text in UTF-8 or UTF-16"
    except json.JSONDecodeError as error:
        cause = _syntax_error(error)
    except ValueError as error:
        cause = str(error)
    raise unreadable(path, cause)


def _syntax_error(error: json.JSONDecodeError) -> str:
    text, where = error.doc.strip(), f"line {error.lineno}, column {error.colno}"
    if not text:
        return "it is empty"
    if re.search(r"^(<{7}|>{7})", text, re.MULTILINE):
        return "it has merge-conflict markers (in baselines, `perfsuite resolve` merges them)"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer, so fetch it with `git lfs pull`"
    if not text.startswith("{"):
        start = text[:_QUOTED_CHARACTERS].splitlines()[0]
        kind = "looks like CSV, not JSON" if re.match(r"[^<\[]*[,;\t]\S", start) else "is not JSON"
        return f"it {kind} (it starts {start!r})"
    in_last_token = re.fullmatch(r"[\w.+\\-]*", error.doc[error.pos :].rstrip())
    if error.msg.startswith("Unterminated string") or (in_last_token and error.msg != "Extra data"):
        return f"it is cut short ({where})"
    return f"it is not valid JSON ({where}: {error.msg.removesuffix(' at').lower()})"


def _finite(token: str) -> float:
    if not math.isfinite(number := float(token)):
        raise ValueError(f"it holds {token}, which is not a finite number")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):  # a bad merge; keeping the last one would lose the other
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has {key!r} twice")
    return fields
