"""Checks on the arguments that the fixtures share."""

from collections.abc import Mapping

from perfsuite.errors import InputError


def require(holds: bool, argument: str, wanted: str, value: object) -> None:
    if not holds:
        simple = value is None or isinstance(value, str | int | float)
        shown = repr(value) if simple else f"of type {type(value).__name__}"
        raise InputError(f"{argument} must be {wanted}, not {shown}.")


def check_name(name: object) -> None:
    printable = isinstance(name, str) and name.strip() != "" and name.isprintable()
    require(name is None or printable, "name", "a line of text", name)


def check_keywords(kwargs: object) -> None:
    keywords = isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)
    require(keywords, "kwargs", "a mapping with string keys", kwargs)
