"""Reading and writing versioned JSON documents."""

import json
import math
import os
import re
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import msgspec

from perfsuite.core.errors import FileError

_T = TypeVar("_T")
_LARGEST_BYTES = 256_000_000
_LINE_WIDTH = 160


class Format(NamedTuple):
    name: str
    version: int  # raise it with any change to what is written, and migrate the older ones

    def decode(self, document: Any, schema: type[_T], path: Path) -> _T:
        """Check a document's format, and the rest of it against `schema`."""
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise unreadable(path, f"it is not a {self.name} file")
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise unreadable(path, f"its format version is {version!r}")
        if version > self.version:
            raise unreadable(
                path,
                f"its format version is {version} and this perfsuite reads up to {self.version}, "
                "so upgrade perfsuite",
            )
        content = {
            key: value for key, value in document.items() if key not in ("format", "version")
        }
        return convert(content, schema, path)

    def write(self, path: Path, content: object) -> None:
        fields = msgspec.to_builtins(content, order="sorted", str_keys=True)
        write_text(path, _lay_out({"format": self.name, "version": self.version, **fields}) + "\n")


def unreadable(path: Path, cause: str) -> FileError:
    return FileError(f"Cannot read {path}: {cause}.")


def convert(content: object, schema: type[_T], path: Path) -> _T:
    try:
        return msgspec.convert(content, schema, str_keys=True)
    except msgspec.ValidationError as error:
        raise unreadable(path, str(error).replace("`", "").rstrip(".")) from None


def read_json(path: Path) -> Any:
    """Parse JSON in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > _LARGEST_BYTES else file.read(_LARGEST_BYTES)
            if file.read(1):
                raise unreadable(path, f"it is larger than {_LARGEST_BYTES // 10**6} MB")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None
    except UnicodeDecodeError:
        raise unreadable(path, "it is not UTF-8 or UTF-16 text") from None
    if not text.strip():
        raise unreadable(path, "it is empty")
    try:
        return json.loads(
            text, parse_constant=_not_finite, parse_float=_finite, object_pairs_hook=_unique_keys
        )
    except json.JSONDecodeError as error:
        if re.search(r"^(<{7}|>{7})", text, re.MULTILINE):
            raise unreadable(path, "it has merge-conflict markers") from None
        cause = f"it is cut short or not JSON (line {error.lineno}, column {error.colno})"
        raise unreadable(path, cause) from None
    except RecursionError:
        raise unreadable(path, "it is nested too deeply") from None
    except ValueError as error:
        raise unreadable(path, str(error)) from None


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one whole."""
    data = text.encode("utf-8", "backslashreplace")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay what it is
            path.write_bytes(data)
            return
        _replace(path.resolve(), data)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {str(error.strerror).lower()}.") from None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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


def _lay_out(value: Any, indent: str = "") -> str:
    """Write JSON for review: what is short stays on one line, and so does a list of numbers."""
    line = json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + "  "
    long = len(inner + line) > _LINE_WIDTH
    if isinstance(value, dict) and (long or not indent):
        fields = (f"{inner}{_lay_out(key)}: {_lay_out(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and long and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _lay_out(item, inner) for item in value) + f"\n{indent}]"
    return line
