"""Has a user's builder make one shape's case, and times it for a search."""

import dataclasses
import gc
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

import torch

from perfsuite.cliffs.cliff import Timing
from perfsuite.cliffs.observations import Refusal
from perfsuite.cliffs.shapes import Shape
from perfsuite.errors import InputError
from perfsuite.hardware.roofline import traffic
from perfsuite.model.records import Record
from perfsuite.plugin.cliffs.request import SearchRequest
from perfsuite.plugin.cliffs.strategies import assumptions_hold
from perfsuite.plugin.perf_fixture import Measurement, Perf
from perfsuite.plugin.xdist.faults import is_out_of_memory
from perfsuite.timing.request import Request

TakeRounds = Callable[[Request, int], Record]

_MAX_CACHED_SHARE = 0.25
_MEASURE_ONCE = "A search's builder must call measure once, and return what that returns."


class Prober:
    """Stands in for the test's judge, so that nothing that a search times becomes a case."""

    def __init__(self, search: SearchRequest, module: str, test: str, take: TakeRounds) -> None:
        self.module, self.test = module, test
        self.device = ""
        self.at: Shape | None = None  # while it is being built or timed
        self._search, self._take = search, take
        self._rounds = 0
        self._timing: Timing | None = None

    def __call__(self, shape: Shape, rounds: int) -> Timing | Refusal:
        __tracebackhide__ = True
        self.at, self._rounds = shape, rounds
        found = self._try(shape)
        _release_memory(thoroughly=found == "out of memory")
        self.at = None
        return found

    def measure(self, request: Request) -> Record:
        __tracebackhide__ = True
        self._check(request)
        own, theirs = self._take(request, self._rounds), None
        if (reference := self._search.reference) and not own.fault:
            unchecked = dataclasses.replace(
                request, fn=reference, expect=None, rtol=None, work=None
            )
            theirs = self._take(unchecked, self._rounds)
        self._timing, self.device = Timing(own, theirs), own.device
        return own

    def baseline_kernels_us(self, record: Record) -> dict[str, float]:
        return {}

    def claim_speedup(self, fast: Record, slow: Record, factor: float) -> NoReturn:
        raise InputError("A search's builder cannot call assert_faster: give reference= instead.")

    def search(self, request: SearchRequest) -> NoReturn:
        raise InputError(_MEASURE_ONCE)

    def _try(self, shape: Shape) -> Timing | Refusal:
        __tracebackhide__ = True
        self._timing = None
        try:
            if not assumptions_hold(lambda: self._build(shape)):
                return "unsupported"
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error) or "can't allocate memory" in str(error):
                return "out of memory"
            raise
        assert self._timing is not None
        return self._timing

    def _build(self, shape: Shape) -> None:
        __tracebackhide__ = True
        returned = self._search.build(Perf(self).measure, shape.fresh_value())
        if self._timing is None or not isinstance(returned, Measurement):
            raise InputError(_MEASURE_ONCE)

    def _check(self, request: Request) -> None:
        if self._timing is not None:
            raise InputError(_MEASURE_ONCE)
        if request.name is not None or request.min_share is not None:
            raise InputError("A search's builder cannot give measure a name or a min_share.")
        work = request.work
        if not (self._search.reference or (work and (work.flops or any(traffic(work).values())))):
            raise InputError(
                "A search needs to know how much longer a larger shape may take: give measure a "
                "work= that is not empty, or give find_cliffs a reference=."
            )


def from_builder(traceback: TracebackType | None) -> TracebackType | None:
    """Cut the search's and Hypothesis's frames from above an error of the user's."""
    entry = traceback
    while entry and entry.tb_frame.f_code is not Prober._build.__code__:
        entry = entry.tb_next
    return entry or traceback


def _release_memory(*, thoroughly: bool) -> None:
    # With torch loaded, a full collection takes as long as a look does.
    gc.collect(2 if thoroughly else 1)
    if torch.cuda.is_initialized():
        # Blocks of ever new sizes pile up in torch's cache, and starve what does not use it.
        total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if thoroughly or cached > _MAX_CACHED_SHARE * total:
            torch.cuda.empty_cache()
