"""Runs a build or a test process, and ends all that it started if we are interrupted."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_GRACE_S = 5
# A compiler's or argparse's, pytest's, and then Python's.
_SIGNS = (r": (fatal )?error:", r"^ERROR: (?!usage)", r"(?i)error\b.*:")


def run_logged(
    command: str | Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    log: Path,
    timeout_s: float | None = None,
) -> int | None:
    """Return the exit status, or None if time ran out. A string is the user's, for the shell."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            _stop(process)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    try:
        os.killpg(process.pid, signal.SIGINT)  # so that it clears up its own files
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def complaint(output: str) -> str:
    """Pick the line that best says why a command failed."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    # A traceback ends with its cause, and a compiler starts with it.
    in_order = lines[::-1] if "Traceback (most recent call last):" in lines else lines
    telling = (line for sign in _SIGNS for line in in_order if re.search(sign, line))
    line = next(telling, lines[-1] if lines else "no message")
    return re.sub(r"^(E|ERROR:) +", "", line).removesuffix(".")
