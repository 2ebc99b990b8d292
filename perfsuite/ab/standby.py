"""Starts the coming processes together, so that they import at the same time and not in turn.

None is handed out until all of them wait, so nothing is ever imported beside a measurement. They
are fresh processes and not forks, which would share an address layout and so a bias.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from perfsuite.ab.pytest_process import PytestProcess
from perfsuite.hardware.cores import usable_cores

_POLL_S = 0.02
# Once one process waits, the others may take as long again, and this much at least. One that takes
# longer may need something that the first holds, such as a lock.
_MIN_PATIENCE_S = 15.0


class _Side(Protocol):
    def start(self, *, in_worker: bool) -> PytestProcess | None: ...


class Turn(NamedTuple):
    side: _Side
    in_worker: bool


class Standby:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._expected: list[Turn] = []
        self._started: list[tuple[Turn, PytestProcess | None]] = []
        self._given_up = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The sides' files must not change inside, since a waiting process has imported them."""
        try:
            yield
        finally:
            self._expected = []
            self._stop_all()

    def expect(self, turns: Sequence[Turn]) -> None:
        """List the processes that may be asked for next, in order."""
        self._expected = list(turns)

    def take(self, turn: Turn, timeout_s: float | None) -> PytestProcess | None:
        """Return a process that waits, or else one that starts now with no other beside it."""
        is_expected = self._expected[:1] == [turn]
        if is_expected and not self._started and not self._given_up:
            self._start_together(self._expected[: usable_cores()], timeout_s)
        self._expected = self._expected[is_expected:]
        if self._started and self._started[0][0] == turn:
            return self._started.pop(0)[1]
        self._stop_all()  # it may be a second try of one that they left too little memory
        return turn.side.start(in_worker=turn.in_worker)

    def _start_together(self, turns: Sequence[Turn], timeout_s: float | None) -> None:
        if len(turns) < 2:
            return
        for turn in turns:
            self._started.append((turn, turn.side.start(in_worker=turn.in_worker)))
        if why := self._wait([process for _, process in self._started if process], timeout_s):
            self._say(f"Starting one process at a time, since {why}")
            self._given_up = True
            self._stop_all()

    def _wait(self, starting: list[PytestProcess], timeout_s: float | None) -> str | None:
        """Return when each waits or has ended, with the reason if they are not to be used."""
        start = time.monotonic()
        waiting: list[PytestProcess] = []
        why, patience_s = None, None
        while starting:
            time.sleep(_POLL_S)
            elapsed_s = time.monotonic() - start
            for process in [one for one in starting if one.is_waiting() or one.ended]:
                starting.remove(process)
                waiting.append(process)
                why = why or ("one ended early" if process.ended else process.objection())
                patience_s = patience_s or elapsed_s + max(elapsed_s, _MIN_PATIENCE_S)
            if starting and patience_s and elapsed_s > patience_s:
                why = why or "one was slow to collect its tests beside another"
            if starting and timeout_s and elapsed_s > timeout_s:
                return why or "one did not finish collecting its tests"
            # Not those still starting: one may be building, and would leave a stale lock.
            if why:
                PytestProcess.stop(waiting)
                waiting = []
        return why

    def _stop_all(self) -> None:
        started, self._started = self._started, []
        PytestProcess.stop([process for _, process in started if process])
