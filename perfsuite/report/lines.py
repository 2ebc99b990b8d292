"""Coloured lines of text."""

from typing import NamedTuple

from perfsuite.core.gate import Case

_OUTCOME_COLOURS = {"failed": "red", "skipped": "yellow"}


class Line(NamedTuple):
    text: str = ""
    colour: str | None = None


def colour_of(case: Case) -> str | None:
    if case.waived or case.only_informs:
        return "yellow"
    return "green" if case.judgement.verdict == "faster" else _OUTCOME_COLOURS.get(case.outcome)
