"""Finds and runs Nsight Compute, and reads what it reports."""

import csv
import io
import math
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perfsuite.counters.metrics import METRICS, Readings
from perfsuite.errors import InputError

# Its installers do not put it on the PATH.
_USUAL_PLACES = ("usr/local/cuda/bin/ncu", "opt/nvidia/nsight-compute/*/ncu")
_ROOT = Path("/")
_OPTIONS = (
    "--config-file=off",
    "--clock-control=none",
    "--cache-control=all",  # or each replay of a kernel would find the last one's data in L2
    "--target-processes=all",
    "--profile-from-start=off",
    "--nvtx",
    "--check-exit-code=no",
    "--disable-extra-suffixes",
)
_RANGES_COLUMN = "Start/Stop_Range"
_STOPPING_S = 5

# What to do about each complaint, by a pattern of its text.
_REMEDIES = {
    "ERR_NVGPUCTRPERM": (
        "This user may not read the GPU's counters (ERR_NVGPUCTRPERM): run as root, in a container "
        "with --cap-add=SYS_ADMIN, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` "
        "in a file in /etc/modprobe.d and reboot."
    ),
    "driver resource was unavailable|ResourceUnavailable": (
        "Another program holds the GPU's counters: stop any other profiler, and pause DCGM with "
        "`dcgmi profile --pause`."
    ),
    "failed to connect to the CUDA driver": (
        "Nsight Compute found no NVIDIA driver: run on a machine with a GPU, in a container with "
        "--gpus, and keep CUDA's stubs folder out of LD_LIBRARY_PATH."
    ),
    "lock file": (
        "Nsight Compute cannot take its lock ({said}): set TMPDIR to a folder of your own."
    ),
    "unrecogni[sz]ed option": (
        "This Nsight Compute is too old ({said}): put a newer one first on the PATH."
    ),
    "": (
        "Nsight Compute cannot profile here ({said}): use a release that supports this GPU and "
        "driver, outside any sandbox that hides the counters, such as gVisor."
    ),
}


class Launch(NamedTuple):
    ranges: str  # the NVTX ranges that were open, as Nsight Compute writes them
    readings: Readings


class Profile(NamedTuple):
    launches: list[Launch]
    trouble: str | None  # what Nsight Compute complained of, and how to fix that
    last_line: str  # of the program's output
    interrupted: bool


def find_ncu() -> Path:
    toolkits = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    places = [
        "ncu",
        *(Path(toolkit, "bin/ncu") for toolkit in toolkits),
        *(path for place in _USUAL_PLACES for path in sorted(_ROOT.glob(place), reverse=True)),
    ]
    if found := next(filter(None, map(shutil.which, map(str, places))), None):
        return Path(found).absolute()
    raise InputError(
        "Nsight Compute's `ncu` was not found: install it, from the CUDA Toolkit or with "
        "`conda install -c conda-forge nsight-compute`, and put it on the PATH."
    )


def profile(
    ncu: Path,
    command: Sequence[str],
    stem: Path,
    variables: Mapping[str, str],
    metrics: Sequence[str],
) -> Profile:
    """Count the kernels that `command` launches between its starts and stops of the profiler.

    Nsight Compute's files are named after `stem`.
    """
    report, log = stem.with_suffix(".ncu-rep"), stem.with_suffix(".log")
    chosen = (f"--metrics={','.join(metrics)}", f"--export={report}", f"--log-file={log}")
    try:
        ran, interrupted = _run([str(ncu), *_OPTIONS, *chosen, *command], variables), False
    except KeyboardInterrupt:  # it still writes the report of what it had counted
        ran, interrupted = subprocess.CompletedProcess(command, 1, "", ""), True
    said = (log.read_text("utf-8", "replace") if log.exists() else "") + ran.stdout + ran.stderr
    launches = []
    if report.exists():
        reading = ("--config-file=off", f"--import={report}", "--csv", "--page=raw")
        # Its numbers follow the locale.
        read = _run([str(ncu), *reading, "--print-units=base"], {"LC_ALL": "C"})
        launches = read_launches(read.stdout)
        said += read.stdout + read.stderr if read.returncode else ""
    last_line = (ran.stderr.strip() or ran.stdout.strip()).rpartition("\n")[2]
    return Profile(launches, None if interrupted else diagnose(said), last_line, interrupted)


def read_launches(text: str) -> list[Launch]:
    """Read the raw page's CSV: a heading, a row of units, and a row for each launch."""
    table = text[max(text.find('"ID",'), 0) :]  # warnings may come first
    rows = (row for row in csv.DictReader(io.StringIO(table)) if row.get("ID", "").isdigit())
    return [
        Launch(
            " ".join(cell for heading, cell in row.items() if _RANGES_COLUMN in heading),
            {name: value for name in METRICS if (value := _number(row.get(name))) is not None},
        )
        for row in rows
    ]


def diagnose(said: str) -> str | None:
    errors = re.findall(r"^==ERROR== *(.*?)\.?\s*$", said, re.MULTILINE)
    if not errors:
        return None
    return next(
        remedy.format(said=error)
        for pattern, remedy in _REMEDIES.items()
        for error in errors
        if re.search(pattern, error)
    )


def _number(cell: str | None) -> float | None:
    try:
        value = float((cell or "").replace(",", ""))
    except ValueError:  # "n/a"
        return None
    # A metric that is a difference between replays can come out just under zero.
    return max(value, 0) if math.isfinite(value) else None


def _run(command: list[str], variables: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **variables},
            encoding="utf-8",
            errors="replace",
            process_group=0,  # `ncu` is a script, so stopping it alone would leave the GPU busy
        )
    except OSError as error:
        cause = str(error.strerror).lower()
        raise InputError(f"Cannot start {command[0]} ({cause}): install it again.") from None
    with process:
        try:
            output, errors = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)
                process.communicate(timeout=_STOPPING_S)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
