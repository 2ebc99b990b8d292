"""Shortens a long list of messages, and keeps some of every sort."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_T = TypeVar("_T")
_MAX_WHOLE = 10
_SHOWN_OF_EACH = 3
_OPENING_WORDS = 3


def few_of_each(
    items: Sequence[_T], text: Callable[[_T], str], *, whole: bool = False
) -> Iterator[tuple[Sequence[_T], Sequence[_T]]]:
    """Yield, for the messages that open with the same words, those to show and the rest."""
    if whole or len(items) <= _MAX_WHOLE:
        yield items, ()
        return
    alike = defaultdict(list)
    for item in items:
        words = re.sub(r"\d+", "", text(item)).split()
        alike[tuple(words[:_OPENING_WORDS])].append(item)
    for members in alike.values():
        # Counting a single one would take a line too.
        count = len(members) if len(members) <= _SHOWN_OF_EACH + 1 else _SHOWN_OF_EACH
        yield members[:count], members[count:]
