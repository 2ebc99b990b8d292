"""What an adopted timer needs of its test, which for a script is in another process."""

import signal
from typing import NamedTuple, Protocol

from perfsuite.model.records import Record
from perfsuite.timing.request import Request

STACK_SIGNAL = signal.SIGUSR1  # has a script write its stacks to its crash log


class CaseName(NamedTuple):
    # Ever longer, each with all of the last. One after the first is for where calls share a name.
    forms: tuple[str | None, ...]
    keywords: str = ""  # for -k: all that the first form stands for


class Cases(Protocol):
    module: str
    test: str

    def begin(self, name: CaseName) -> tuple[bool, str | None]:
        """Start the next case. Return whether it is selected, and its name."""

    def measure(self, request: Request) -> Record: ...

    def give_up(self, why: str) -> None:
        """End the case without a record."""


class ScriptOrders(NamedTuple):
    path: str
    arguments: list[str]
    root: str
    module: str
    test: str
    crash_log: str
    # A module of `ab`'s, whose `observe_script()` returns a function to call after each case.
    observer: str | None
    alone: bool  # no other worker can be timing


class ScriptEnd(NamedTuple):
    failure: str | None = None
    skip: str | None = None
    bad_input: str | None = None
