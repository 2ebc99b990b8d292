"""Runs a build or a test process, and ends all that it started if we are interrupted."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_GRACE_S = 5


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
    telling = [line for line in lines if "error" in line.lower() and ":" in line]
    # A traceback ends with its cause, and a compiler starts with it.
    if telling and "Traceback (most recent call last):" not in lines:
        telling = [line for line in telling if "usage:" not in line][:1]
    line = (telling or lines or ["it printed nothing"])[-1]
    return line.removeprefix("E ").removeprefix("ERROR: ").strip().removesuffix(".")
