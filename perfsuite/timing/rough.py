"""One unjudged sample of a call, for a benchmark's own table."""

import time
from collections.abc import Callable
from contextlib import suppress

import torch

from perfsuite.model.records import CacheState
from perfsuite.timing import instruments, memory, profiler
from perfsuite.timing.activity import IncompleteTraceError
from perfsuite.timing.survey import retrying

Sample = tuple[float, object]  # seconds, and what the call returned


def wall_time(call: Callable[[], object]) -> Sample:
    memory.wait_for_gpu()
    start = time.perf_counter()
    result = call()
    memory.wait_for_gpu()
    return time.perf_counter() - start, result


def comparable_time(
    call: Callable[[], object], cache: CacheState, setup: Callable[[], object]
) -> Sample:
    """Take the GPU's time where there is one, as a case would. The wall clock can read 40× that."""
    taken: list[Sample] = []

    def run() -> None:
        setup()
        if cache == "cold":
            instruments.CacheEvictor()()
            torch.cuda.reset_peak_memory_stats()  # the benchmark's figure must not count that
        instruments.mark()
        taken.append(wall_time(call))
        instruments.mark()

    if torch.cuda.is_initialized():
        with suppress(IncompleteTraceError):
            if busy_us := retrying(lambda: profiler.trace(run, 1))[0].busy_us:
                return busy_us / 1e6, taken[-1][1]
    if taken:
        return taken[-1]
    setup()
    return wall_time(call)
