"""Writes a run's status beside pytest's own output, even while a test's output is captured."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import pytest

from perfsuite.report.progress import Status, log_line, terminal_line

_ERASE_BELOW = "\x1b[J"
# The line goes under pytest's unfinished one, and the cursor returns there. In order: make room,
# save the cursor, go down, turn wrapping off, write, turn it on, and restore the cursor.
_UNDER_CURSOR = "\x1bD\x1b[A\x1b7\x1b[B\r\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


class StatusLine:
    """Make it while nothing is captured."""

    def __init__(self, reporter: pytest.TerminalReporter) -> None:
        self._reporter, self._writer = reporter, reporter.config.get_terminal_writer()
        self._stream = sys.stdout
        self._drawn: str | None = None
        self._real_fd: int | None = None
        with suppress(OSError, ValueError):  # a stream in memory, which capturing leaves alone
            self._real_fd = os.dup(self._stream.fileno())
        self.rewrites = self._stream.isatty() and _has_terminal_to_itself(reporter.config)

    def draw(self, status: Status) -> None:
        text = terminal_line(status, self._writer.fullwidth - 1)
        if text != self._drawn:
            self._drawn = text
            self._send(_UNDER_CURSOR.format(text))

    def erase(self) -> None:
        if self._drawn is not None:
            self._drawn = None
            self._send(_ERASE_BELOW)

    def log(self, status: Status) -> None:
        with self._uncaptured():
            if self._writer.width_of_current_line:
                self._writer.line()
            if self._reporter.showlongtestinfo:
                # pytest then ends this line, and repeats the test's name before its outcome.
                self._writer.write(log_line(status))
                self._reporter.currentfspath = -2
            else:
                self._writer.line(log_line(status))

    def close(self) -> None:
        self.erase()
        if self._real_fd is not None:
            os.close(self._real_fd)
            self._real_fd = None

    def _send(self, text: str) -> None:
        encoding = self._stream.encoding or "ascii"
        with self._uncaptured():
            self._stream.write(text.encode(encoding, "replace").decode(encoding))

    @contextmanager
    def _uncaptured(self) -> Iterator[None]:
        # Suspending pytest's capture instead would undo a test's own `redirect_stdout`.
        # A closed pipe is for pytest to report, and must not fail the case that is starting.
        with suppress(OSError, ValueError), ExitStack() as stack:
            self._stream.flush()
            if self._real_fd is not None:
                fd = self._stream.fileno()
                captured = os.dup(fd)
                stack.callback(os.close, captured)
                stack.callback(os.dup2, captured, fd)
                os.dup2(self._real_fd, fd)
            yield
            self._stream.flush()


def _has_terminal_to_itself(config: pytest.Config) -> bool:
    """Tell whether only pytest's reports are written there, and whether it is no CI log."""
    logs = config.pluginmanager.has_plugin("logging") and (
        config.getini("log_cli") or config.getoption("log_cli_level") is not None
    )
    shared = logs or config.getoption("capture", "no") != "fd" or config.getoption("setupshow", 0)
    return not (shared or os.environ.get("CI") or os.environ.get("TERM", "dumb") == "dumb")
