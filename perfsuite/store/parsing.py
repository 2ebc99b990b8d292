"""Reads JSON however it was saved, and says in plain words what is wrong with it."""

import json
import math
import re
from array import array
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from perfsuite.core.errors import FileError

_LARGEST_BYTES = 256_000_000
_DEEPEST_LEVELS = 100
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes: in and out


def unreadable(path: Path, cause: str) -> FileError:
    return FileError(f"Cannot read {path}: {cause}.")


def read_json(path: Path) -> Any:
    return parse_json(read_as_utf8(path), path)


def parse_json(data: bytes, path: Path) -> Any:
    if not data or data.isspace():
        raise unreadable(path, "it is empty")
    try:
        if _too_deep(data):
            raise ValueError(f"it is nested too deeply, past {_DEEPEST_LEVELS} levels")
        return parse_quickly(data) or _parse_carefully(data)
    except ValueError as error:
        cause = str(error)
        if re.search(rb"^(<{7}|>{7})", data, re.MULTILINE):
            cause = "it has merge-conflict markers"
        elif data.startswith(b"version https://git-lfs"):
            cause = "it is a Git LFS pointer, so fetch it with `git lfs pull`"
        elif isinstance(error, json.JSONDecodeError):
            cause = f"it is cut short or not JSON (line {error.lineno}, column {error.colno})"
        raise unreadable(path, cause) from None


def parse_quickly(data: bytes, schema: Any = Any) -> Any:
    """Parse what is beyond doubt, and return None for the rest.

    msgspec is several times as fast as `json`, but it explains little and lets a repeated key win.
    A key that it dropped takes its colon with it, unless an escaped colon makes up the count.
    """
    try:
        content = msgspec.json.decode(data, type=schema)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    whole = msgspec.json.encode(content).count(b":") == data.count(b":")
    return content if whole and b"\\u003" not in data else None


def read_as_utf8(path: Path) -> bytes:
    """Read text in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > _LARGEST_BYTES else file.read(_LARGEST_BYTES)
            if file.read(1):
                raise unreadable(path, f"it is larger than {_LARGEST_BYTES // 10**6} MB")
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" and data.isascii() else data.decode(encoding).encode()
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None
    except UnicodeDecodeError as error:
        cut = error.reason in ("unexpected end of data", "truncated data")
        cause = "it is cut short" if cut else "it is not UTF-8 or UTF-16 text"
        raise unreadable(path, cause) from None


def _too_deep(data: bytes) -> bool:
    """Count the brackets outside strings, so that no parser has to descend to find out."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"?', b"", structure)
    return _DEEPEST_LEVELS + 1 in accumulate(array("b", brackets.translate(_DEPTH_STEPS)))


def _parse_carefully(data: bytes) -> Any:
    return json.loads(
        data.decode(),
        parse_constant=_not_finite,
        parse_float=_finite,
        object_pairs_hook=_unique_keys,
    )


def _not_finite(token: str) -> NoReturn:
    raise ValueError(f"it holds {token}, which is not a finite number")


def _finite(token: str) -> float:
    number = float(token)
    return number if math.isfinite(number) else _not_finite(token)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:  # a bad merge; keeping the last one would lose the other
            raise ValueError(f"it has {key!r} twice")
        fields[key] = value
    return fields
