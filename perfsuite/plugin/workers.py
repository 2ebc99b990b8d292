"""Spreads the shipped suite's compiling over the cores, where there is nothing to time."""

import os
import sys

import pytest

from perfsuite.plugin.bridge import has_benchmark_option
from perfsuite.plugin.options import runs_shipped_suite

# Each worker holds torch and a compiler, and a container often shows more cores than it has.
_MOST_WORKERS = 16


def choose_workers(config: pytest.Config) -> None:
    option = config.option
    if not runs_shipped_suite(config) or has_benchmark_option(config):
        return
    option.benchmark_disable = True  # the suite has none, and each worker would warn about them
    undecided = getattr(option, "numprocesses", 0) is None and not hasattr(config, "workerinput")
    in_process = option.collectonly or option.help or getattr(option, "usepdb", False)
    if not undecided or in_process:
        return
    from perfsuite.gpu.query import has_gpu

    # Triton is for Linux alone, and workers that shared a card would disturb each other.
    if sys.platform == "linux" and not has_gpu():
        option.numprocesses = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
