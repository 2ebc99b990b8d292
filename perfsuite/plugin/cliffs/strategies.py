"""Hypothesis as a source of shapes.

It is driven through `fuzz_one_input`, which turns given bytes into one example and no more. So it
never sees a time, and has nothing to call flaky, to shrink, to store or to check the health of.
"""

from collections.abc import Callable
from typing import Any

import hypothesis
from hypothesis import errors, strategies

from perfsuite.cliffs.shape_space import Decode
from perfsuite.errors import InputError
from perfsuite.model.validation import require

_SETTINGS = hypothesis.settings(
    database=None, deadline=None, verbosity=hypothesis.Verbosity.quiet, backend="hypothesis"
)
_SPARE_BYTES = bytes(8)


def decoder(shapes: Any) -> Decode:
    is_strategy = isinstance(shapes, strategies.SearchStrategy)
    require(is_strategy, "shapes", "a Hypothesis strategy, such as st.integers(256, 8192)", shapes)
    drawn: list[object] = []
    try:
        feed = _fuzzed(shapes, drawn.append)
    except (errors.InvalidArgument, errors.Unsatisfiable) as error:
        raise InputError(f"The strategy gives no shape: {str(error).rstrip('.')}.") from None

    def decode(recipe: bytes) -> tuple[object, bytes] | None:
        used = feed(recipe)
        return None if used is None else (drawn.pop(), used)

    return decode


def assumptions_hold(action: Callable[[], object]) -> bool:
    """Do something in which `hypothesis.assume` may be called, and tell whether it got through."""
    return _fuzzed(strategies.none(), lambda _: action())(_SPARE_BYTES) is not None


def _fuzzed(
    strategy: strategies.SearchStrategy[Any], receive: Callable[[object], object]
) -> Callable[[bytes], bytes | None]:
    @_SETTINGS
    @hypothesis.given(strategy)
    def take(value: object) -> None:
        receive(value)

    test: Any = take
    feed: Callable[[bytes], bytes | None] = test.hypothesis.fuzz_one_input
    return feed
