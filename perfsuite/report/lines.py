"""Coloured lines of text."""

from collections.abc import Sequence
from typing import NamedTuple

from perfsuite.model.verdicts import Case

_OUTCOME_COLOURS = {"failed": "red", "skipped": "yellow"}


class Line(NamedTuple):
    text: str = ""
    colour: str | None = None


def colour_of(case: Case) -> str | None:
    if case.excused or case.only_informs:
        return "yellow"
    return "green" if case.judgement.verdict == "faster" else _OUTCOME_COLOURS.get(case.outcome)


def joined(*sections: Sequence[Line]) -> list[Line]:
    """Put a blank line between the sections that have lines, and make every line printable."""
    lines = [line for section in sections if section for line in (Line(), *section)]
    return [Line(printable(line.text), line.colour) for line in lines[1:]]


def printable(text: str) -> str:
    """Keep names from files and tests from sending the terminal control codes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
