"""Versioned JSON documents: checking one that was read, and laying one out."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from perfsuite.store.parsing import parse_quickly, unreadable

_T = TypeVar("_T")
_LINE_WIDTH = 160

# msgspec's complaints, as patterns, and the same in plain words. The first that matches is used.
_PLAIN_WORDS = (
    (r"Expected float > 0.0( at .*(_us|median)(\[[\d.]+\])?)", r"a time is zero or negative\1"),
    (r"Expected float > 0.0(.*)", r"a number is zero or negative\1"),
    (r"Expected int >= 0(.*)", r"a count is negative\1"),
    (r"Expected float <= \S+(.*)", r"a time is too long to be true\1"),
    (r"Expected array of length >= 2(.*)", r"there are fewer than 2 rounds\1"),
    (r"Object missing required field (\S+)(.*)", r"the field \1 is missing\2"),
    (r"Object contains unknown field (.*)", r"there is an unknown field \1"),
    (r"Invalid (?:enum )?value (.*)", r"there is an unknown value \1"),
    (r"Expected (.*), got (\w+)(.*)", r"there is \2 in place of \1\3"),
)


class Format(NamedTuple):
    name: str
    version: int  # raise it with any change to what is written, and migrate the older ones

    def recognises(self, document: Any) -> bool:
        return isinstance(document, dict) and document.get("format") == self.name

    def decode(self, document: Any, schema: type[_T], path: Path) -> _T:
        """Check a document's format, and the rest of it against `schema`."""
        if not self.recognises(document):
            raise unreadable(path, f"it is not a {self.name} file")
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise unreadable(path, f"its format version is {version!r}, not a number such as 1")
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

    def decode_as_written(self, data: bytes, schema: type[_T]) -> _T | None:
        """Go straight from bytes to `schema`, in half the time. None leaves it to `decode`."""
        head = re.match(rb'\s*{\s*"format": "(.*?)",\s*"version": ([1-9]\d?),', data)
        if not head or head[1].decode() != self.name or int(head[2]) > self.version:
            return None
        content: _T | None = parse_quickly(b"{" + data[head.end() :], schema)
        return content

    def encode(self, content: object) -> str:
        fields = msgspec.to_builtins(content, order="sorted", str_keys=True)
        return _lay_out({"format": self.name, "version": self.version, **fields}) + "\n"


def convert(content: object, schema: type[_T], path: Path, *, within: str = "") -> _T:
    """Check `content` against `schema`. `within` names it, where it is only a part of its file."""
    try:
        return msgspec.convert(content, schema, str_keys=True)
    except msgspec.ValidationError as error:
        cause = _in_plain_words(str(error))
    except UnicodeEncodeError as error:  # a lone surrogate where a fixed word belongs
        cause = f"there is an unknown value {error.object!r}"
    raise unreadable(path, f"in {within}, {cause}" if within else cause)


def _in_plain_words(complaint: str) -> str:
    text = complaint.replace("`", "").replace(" - at $.", " at ").rstrip(".")
    for pattern, plain in _PLAIN_WORDS:
        if found := re.fullmatch(pattern, text):
            return found.expand(plain)
    return text[:1].lower() + text[1:]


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
