"""Starts a script's process, answers its questions, and says how it ended.

A process of its own gives each script the state that `python script.py` would, whatever ran
before, and leaves its finished cases here when it dies.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from perfsuite.plugin.adopt.protocol import STACK_SIGNAL, ScriptEnd, ScriptOrders
from perfsuite.plugin.lifetime import ending_with_parent

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from perfsuite.plugin.adopt.script_process import main; main(int(sys.argv[1]))"
)
_POLL_S, _DUMP_S, _EXIT_S = 1.0, 0.5, 30.0
_FRAMEWORK = re.compile(r'"<string>"|runpy|[/\\]perfsuite[/\\](plugin|timing)[/\\]')


class ScriptRunner:
    def __init__(
        self,
        orders: ScriptOrders,
        answers: Mapping[str, Callable[..., object]],
        hang_s: float,
    ) -> None:
        self._orders, self._answers, self._hang_s = orders, answers, hang_s

    def run(
        self, folder: Path, import_path: Sequence[str], environment: Mapping[str, str]
    ) -> ScriptEnd:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *import_path],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                preexec_fn=ending_with_parent(),
            )
        try:
            with Connection(ours.detach()) as connection:
                return self._serve(connection, process)
        finally:
            with suppress(ProcessLookupError):  # what it started would go on using the GPU
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _serve(self, connection: Connection, process: "subprocess.Popen[bytes]") -> ScriptEnd:
        latest = time.monotonic()
        with suppress(EOFError, ConnectionError):
            connection.send(self._orders)
            # A fork of the script's may hold the connection open after the script has died.
            while (ready := connection.poll(_POLL_S)) or _runs(process):
                if ready:
                    question, arguments = connection.recv()
                    if question == "end":
                        connection.send(None)
                        return self._after_exit(process, *arguments)
                    connection.send(self._answers[question](*arguments))
                    latest = time.monotonic()
                elif time.monotonic() - latest > self._hang_s:
                    return self._hung(process)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_S)
        return self._died(process.returncode)

    def _after_exit(self, process: "subprocess.Popen[bytes]", end: ScriptEnd) -> ScriptEnd:
        """Let it close its files. Its cases stand, however its libraries then shut down."""
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_S)
        return end

    def _hung(self, process: "subprocess.Popen[bytes]") -> ScriptEnd:
        process.send_signal(STACK_SIGNAL)
        time.sleep(_DUMP_S)
        return self._failed(
            f"hung, and was stopped after {self._hang_s:g} s without a measurement "
            "(set faulthandler_timeout to change that)"
        )

    def _died(self, status: Any) -> ScriptEnd:
        if status == -signal.SIGKILL:
            return self._failed("was killed, as happens when the host runs out of memory")
        if status and status < 0:
            return self._failed(f"crashed: {signal.strsignal(-status)}")
        return self._failed(f"ended its process early, with status {status}")

    def _failed(self, how: str) -> ScriptEnd:
        stacks = Path(self._orders.crash_log).read_text("utf-8", "replace").split("\n\n")
        stack = next((one for one in stacks if self._orders.path in one), "")
        frames = re.findall(r"^  File .*", stack, re.MULTILINE)
        own = (frame for frame in reversed(frames) if not _FRAMEWORK.search(frame))
        return ScriptEnd("\n".join((f"{how}.", *own)))


def _runs(process: "subprocess.Popen[bytes]") -> bool:
    return process.poll() is None
