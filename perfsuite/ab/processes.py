"""Runs a build or a test process, and ends all that it started if we are interrupted."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from perfsuite.plugin.lifetime import ending_with_parent

Process = subprocess.Popen[bytes]
_GRACE_S = 5
# A compiler's or argparse's, pytest's, and then Python's.
_SIGNS = (r": (fatal )?error:", r"^ERROR: (?!usage)", r"(?i)error\b.*:")
_PIP_PREFACE = "error: subprocess-exited-with-error"


@contextmanager
def interrupted_once() -> Iterator[None]:
    """End on a cancelled job or a closed terminal as on Ctrl-C, and then clear up in peace."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {one: signal.getsignal(one) for one in endings}

    def interrupt(*_: object) -> None:
        for one in endings:
            signal.signal(one, signal.SIG_IGN)
        raise KeyboardInterrupt

    for one, handler in handlers.items():
        if handler != signal.SIG_IGN:  # as under nohup
            signal.signal(one, interrupt)
    try:
        yield
    finally:
        for one, handler in handlers.items():
            signal.signal(one, handler)


def start_logged(
    command: str | Sequence[str], folder: Path, environment: Mapping[str, str], log: Path
) -> Process:
    """A string is the user's command, for the shell."""
    with log.open("wb") as file:
        return subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            process_group=0,
            preexec_fn=ending_with_parent(),
        )


def finish(process: Process, timeout_s: float | None = None) -> int | None:
    """Return the exit status, or None if time ran out."""
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        stop([process])


def stop(processes: Sequence[Process]) -> None:
    running = [process for process in processes if process.returncode is None]
    for ending in (signal.SIGINT, signal.SIGKILL):  # the first lets it clear up its own files
        for process in running:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, ending)
        deadline = time.monotonic() + _GRACE_S
        for process in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())


def complaint(output: str) -> str:
    """Pick the line that best says why a command failed."""
    # pip wraps what a build said in errors of its own.
    output = (output.partition(_PIP_PREFACE)[2] or output).partition("[end of output]")[0]
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    # A traceback ends with its cause, and a compiler starts with it.
    in_order = lines[::-1] if "Traceback (most recent call last):" in lines else lines
    telling = (line for sign in _SIGNS for line in in_order if re.search(sign, line))
    line = next(telling, lines[-1] if lines else "no message")
    return re.sub(r"^(E|ERROR:) +", "", line).removesuffix(".")
