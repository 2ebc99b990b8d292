"""What the plugin needs of pytest-benchmark that it has no public interface for."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import pytest

_LABELS = ("name", "fullname", "group", "param", "params", "extra_info")


def session_of(config: pytest.Config) -> Any:
    """Return its session, whose `benchmarks` are its table's rows, or None if it is turned off."""
    return getattr(config, "_benchmarksession", None)


def turn_on(config: pytest.Config, *, saving: bool) -> None:
    """Undo its turning itself off under xdist, going by the options as they are now."""
    option, session = config.option, session_of(config)
    session.disabled = option.benchmark_disable and not option.benchmark_enable
    session.only = option.benchmark_only
    session.skip = session.skip and not session.only
    if not saving:
        session.json = session.save = session.autosave = None
        session.compare = session.compare_fail = session.histogram = None


def is_fixture(value: object) -> bool:
    return type(value).__module__ == "pytest_benchmark.fixture"


def replace_timing(fixture: Any, call: Callable[..., Any], pedantic: Callable[..., Any]) -> None:
    fixture._raw, fixture._raw_pedantic = call, pedantic


def fill_stats(fixture: Any, seconds: Iterable[float]) -> None:
    """Give an adopted fixture its row, with the test's own group, parameters and extra_info."""
    fixture.extra_info["perfsuite"] = {"adopted": True}
    row = fixture._make_stats(1)
    for duration in seconds:
        row.update(duration)


def new_row(
    seconds: Iterable[float],
    iterations: int,
    options: dict[str, object],
    profile: list[Any] | None = None,
    **labels: object,
) -> Any:
    from pytest_benchmark.stats import Metadata

    # Metadata copies its labels from a fixture, which the controller does not have.
    fixture = SimpleNamespace(**labels, cprofile_stats=None, has_error=False)
    row = Metadata(fixture, iterations, options)
    for duration in seconds:
        row.stats.update(duration)
    if profile:
        row.cprofile_stats = SimpleNamespace(stats={tuple(at): counts for at, counts in profile})
    return row


def packed(row: Any) -> dict[str, object]:
    """Return the arguments from which `new_row` makes this row again."""
    calls = row.cprofile_stats
    return {
        "seconds": list(row.stats.data),
        "iterations": row.iterations,
        "options": row.options,
        "profile": calls and [(place, counts[:4]) for place, counts in calls.stats.items()],
        **{label: getattr(row, label) for label in _LABELS},
    }
