"""Versioned JSON documents: checking and migrating one that was read, and laying one out."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from perfsuite.store.parsing import unreadable

_T = TypeVar("_T")
_LINE_WIDTH = 160

# Changes a document's fields in place. It sees them before they are checked against any schema.
Migration = Callable[[dict[str, Any]], None]


class Format(NamedTuple):
    name: str
    version: int
    migrations: Mapping[int, Sequence[Migration]]  # from each older version to the next

    def recognises(self, document: Any) -> bool:
        return isinstance(document, dict) and document.get("format") == self.name

    def decode(self, document: Any, schema: type[_T], path: Path) -> _T:
        """Check a document's format, bring it up to this version, and check it against `schema`."""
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
        for older in range(version, self.version):
            for migrate in self.migrations.get(older, ()):
                try:
                    migrate(content)
                except (AttributeError, LookupError, TypeError, ValueError) as error:
                    cause = f"it is not a valid file of format version {older} ({error!r})"
                    raise unreadable(path, cause) from None
        return convert(content, schema, path)

    def encode(self, content: object) -> str:
        fields = msgspec.to_builtins(content, order="sorted", str_keys=True)
        return _lay_out({"format": self.name, "version": self.version, **fields}) + "\n"


def convert(content: object, schema: type[_T], path: Path, *, within: str = "") -> _T:
    """Check `content` against `schema`. `within` names it, where it is only a part of its file."""
    try:
        return msgspec.convert(content, schema, str_keys=True)
    except msgspec.ValidationError as error:
        cause = str(error)[:1].lower() + str(error)[1:]
    except UnicodeEncodeError as error:  # a lone surrogate where a fixed word belongs
        cause = f"there is an unknown value {error.object!r}"
    raise unreadable(path, f"in {within}, {cause}" if within else cause)


def _lay_out(value: Any, indent: str = "") -> str:
    """Write JSON for review: what is short stays on one line, and so does a list of numbers."""
    line = json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + "  "
    long = len(inner + line) > _LINE_WIDTH
    if isinstance(value, dict) and (long or not indent):
        fields = (f"{inner}{_lay_out(key)}: {_lay_out(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
    if (
        isinstance(value, list | tuple)
        and long
        and value
        and isinstance(value[0], dict | list | tuple)
    ):
        return "[\n" + ",\n".join(inner + _lay_out(item, inner) for item in value) + f"\n{indent}]"
    return line
