"""What the plugin needs of pytest that pytest has no public interface for."""

import fnmatch
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from _pytest.mark import KeywordMatcher
from _pytest.mark.expression import Expression
from _pytest.pathlib import fnmatch_ex


def unittest_errors(item: pytest.Item) -> list[pytest.ExceptionInfo[BaseException]]:
    """Return the list in which pytest keeps a TestCase's errors, instead of raising them."""
    return getattr(item, "_excinfo", None) or []


def failed_fixtures(error: BaseException) -> Iterator[str]:
    """Name the fixtures from whose teardown an error came."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(owner := frame.f_locals.get("self"), pytest.FixtureDef):
            yield owner.argname
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from failed_fixtures(inner)


def matches(expression: str, has: Callable[[str], bool]) -> bool:
    """Evaluate the text of -k or -m. An empty one selects everything."""

    def matcher(name: str, /, **arguments: object) -> bool:
        return has(name)

    return not expression.strip() or Expression.compile(expression).evaluate(matcher)


def keyword_matcher(item: pytest.Item) -> Callable[[str], bool]:
    """Return what tells whether a word of -k matches the item as it is now."""
    return KeywordMatcher.from_item(item)


def is_test_file(config: pytest.Config, path: Path) -> bool:
    return any(fnmatch_ex(pattern, path) for pattern in config.getini("python_files"))


def is_test_name(config: pytest.Config, name: str) -> bool:
    patterns = (*config.getini("python_functions"), *config.getini("python_classes"))
    return any(name.startswith(one) or fnmatch.fnmatch(name, one) for one in patterns)


def is_used_by_a_fixture(item: pytest.Function, name: str) -> bool:
    return any(name in one.argnames for one in fixtures_of(item))


def fixtures_of(item: pytest.Function) -> list[pytest.FixtureDef[object]]:
    return [one for overrides in item._fixtureinfo.name2fixturedefs.values() for one in overrides]
