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


def comparable_time(call: Callable[[], object], cache: CacheState) -> Sample:
    """Take the GPU's time where there is one, as a case would. The wall clock can read 40× that."""
    if not torch.cuda.is_initialized():
        return wall_time(call)
    taken: list[Sample] = []

    def run() -> None:
        if cache == "cold":
            instruments.CacheEvictor()()
            torch.cuda.reset_peak_memory_stats()  # the benchmark's figure must not count that
        instruments.mark()
        taken.append(wall_time(call))
        instruments.mark()

    with suppress(IncompleteTraceError):
        if busy_us := retrying(lambda: profiler.trace(run, 1))[0].busy_us:
            return busy_us / 1e6, taken[-1][1]
    return taken[-1] if taken else wall_time(call)
