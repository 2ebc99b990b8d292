"""How many processes are worth running side by side."""

import math
import os
from contextlib import suppress
from pathlib import Path

# Each process holds torch and a compiler.
_MAX_CORES = 16
# A container shows all of the host's cores, whatever its share of them.
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    with suppress(OSError, ValueError):  # there is no such file, or its quota is "max"
        quota, period = map(int, _QUOTA.read_text("ascii").split())
        cores = min(cores, math.ceil(quota / period))
    return min(cores, _MAX_CORES)
