"""What a run says of itself while it is under way."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple
from unicodedata import east_asian_width

from perfsuite.report.lines import printable
from perfsuite.units import counted

_MIN_NAME_WIDTH = 24


class Status(NamedTuple):
    running: Sequence[str]  # the case, or else the test, of each worker; the oldest first
    tests_done: int
    tests: int
    cases_started: int  # by the oldest running test
    elapsed_s: float
    left_s: float | None
    target: str | None = None  # that of this process, in a run of several


def log_line(status: Status) -> str:
    return f"perfsuite: {_counts(status)}: {_running(status)}"


def terminal_line(status: Status, width: int) -> str:
    """Cut the start of a long name, since its end tells it from its neighbours."""
    counts, name = f"{_counts(status)}: ", _running(status)
    room = max(width - len(counts), _MIN_NAME_WIDTH)
    if sum(map(_columns, name)) > room:
        kept = sum(used <= room - 3 for used in accumulate(map(_columns, reversed(name))))
        name = "..." + name[-kept:]
    return (counts + name)[:width]


def _columns(char: str) -> int:
    return 2 if east_asian_width(char) in ("W", "F") else 1


def _counts(status: Status) -> str:
    facts = [
        status.target,
        f"{status.tests_done}/{counted(status.tests, 'test')}" if status.tests > 1 else "",
        f"case {status.cases_started}" if status.cases_started > 1 else "",
        f"{_duration(status.elapsed_s)} so far"
        if status.left_s is None
        else f"about {_duration(max(5, 5 * round(status.left_s / 5)))} left",
    ]
    return ", ".join(filter(None, facts))


def _running(status: Status) -> str:
    first, *others = status.running
    return printable(first) + (f" (+{len(others)})" if others else "")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
