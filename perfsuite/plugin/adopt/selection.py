"""Has -k choose among a script's cases, whose names are not known until it runs."""

import itertools
import re
from collections.abc import Callable, Sequence

import pytest

from perfsuite.plugin import pytest_private

_MAX_OPEN_WORDS = 12


def admit(scripts: Sequence[pytest.Item], items: Sequence[pytest.Item], expression: str) -> None:
    """Let each script through -k if a case of it could match.

    A word that names a file or a test chooses among those, or it would start every script.
    """
    words = set(re.findall(r"[^\s()]+", expression)) - {"and", "or", "not"}
    tests = [pytest_private.keyword_matcher(item) for item in items]
    open_words = sorted(word for word in words if not any(has(word) for has in tests))
    choices = [
        set(chosen)
        for count in range(min(len(open_words), _MAX_OPEN_WORDS) + 1)
        for chosen in itertools.combinations(open_words[:_MAX_OPEN_WORDS], count)
    ]
    for script in scripts:
        has = pytest_private.keyword_matcher(script)
        for chosen in choices:
            if pytest_private.matches(expression, _either(has, chosen.__contains__)):
                script.extra_keyword_matches.update(chosen)
                break


def selector(script: pytest.Item, expression: str) -> Callable[[str], bool]:
    """Make one before `admit`, which adds to the script's keywords."""
    has = pytest_private.keyword_matcher(script)

    def selects(name: str) -> bool:
        text = name.lower().replace("=", ":")  # -k has no way to spell =
        return pytest_private.matches(expression, _either(has, lambda word: word.lower() in text))

    return selects


def _either(one: Callable[[str], bool], other: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda word: one(word) or other(word)
