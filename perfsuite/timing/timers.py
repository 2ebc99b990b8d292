"""The three timers. Each takes one round's samples, in microseconds."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import torch

from perfsuite.core.records import Method
from perfsuite.timing import instruments, profiler
from perfsuite.timing.call import Call

# Resting this many of the kernel's lengths keeps the card under its power cap.
_REST_LENGTHS = 4
_LONGEST_REST_S = 0.5
_ROUND_S = 0.03
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 15
# The power cap takes about a second to settle, and the card cools a little between rounds.
_FIRST_HEAT_S, _HEAT_S, _TRACED_HEAT_S = 1.0, 0.2, 0.02
_HEAT_QUEUE_S = 0.02
_LONGEST_HOLD_S = 0.05
_HOST_SAMPLE_S = 0.004
_BRIEF_GPU_S = 0.005  # a round of such calls ends before the power cap reacts
_MOST_PREPARED_REPEATS = 10  # preparing may take far longer than the call


class Samples(NamedTuple):
    times_us: list[float]
    spans_us: list[float]


class Pace(NamedTuple):
    """Rough lengths of one call, in seconds, from which a round is planned."""

    host_s: float  # until the call returns
    gpu_s: float  # 0 for a call that does not use the GPU


class Timer(ABC):
    def __init__(
        self, call: Call, method: Method, pace: Pace, evict: instruments.CacheEvictor | None
    ) -> None:
        self._call, self._pace, self._sustained = call, pace, method.sustained
        self._on_gpu = pace.gpu_s > 0
        self._evict = evict if method.cache == "cold" else None
        self._rest_s = 0 if self._sustained else min(_REST_LENGTHS * pace.gpu_s, _LONGEST_REST_S)
        self._call_s = max(*pace, 1e-8)
        fitting = int(_ROUND_S / (self._call_s + self._rest_s))
        self._count = min(max(fitting, _FEWEST_SAMPLES), _MOST_SAMPLES)
        self._heat_s = _FIRST_HEAT_S

    def take_round(self) -> Samples:
        if self._sustained:
            self._heat(self._heat_s)
            self._heat_s = _HEAT_S
        return self._sample()

    @abstractmethod
    def _sample(self) -> Samples: ...

    def _before_sample(self) -> None:
        self._call.prepare()
        if self._rest_s:
            self._wait()
            time.sleep(self._rest_s)
        if self._evict:
            if not self._sustained:  # a hot loop's earlier calls are still running
                instruments.release_kept_lines()
            self._evict()
        if not self._sustained:
            self._wait()  # or work on a side stream would overlap the eviction

    def _heat(self, seconds: float) -> None:
        batch = math.ceil(_HEAT_QUEUE_S / max(self._call_s, 1e-4))
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for _ in range(batch):
                self._before_sample()
                self._call()
            self._wait()

    def _wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()


class DeviceTimer(Timer):
    """The time for which the GPU was busy with what the call launched, from its own records."""

    def _sample(self) -> Samples:
        activities = profiler.trace(self._run, self._count)
        return Samples([one.busy_us for one in activities], [one.span_us for one in activities])

    def _run(self) -> None:
        if self._sustained:
            self._heat(_TRACED_HEAT_S)
        for _ in range(self._count):
            self._before_sample()
            instruments.mark()
            self._call()
            if not self._sustained:
                self._wait()
            instruments.mark()


class EventsTimer(Timer):
    """The time between two events on the current stream."""

    def _sample(self) -> Samples:
        make_event: Callable[..., torch.cuda.Event] = torch.cuda.Event
        pairs = [
            (make_event(enable_timing=True), make_event(enable_timing=True))
            for _ in range(self._count)
        ]
        # The stream is held while the host launches, so that Python's time stays out. A hot loop
        # of long kernels holds it by itself.
        hold_s = min(2 * self._pace.host_s + 1e-4, _LONGEST_HOLD_S)
        for start, end in pairs:
            self._before_sample()
            if not (self._sustained and self._pace.gpu_s > hold_s):
                instruments.spin(hold_s * 1e6)
            start.record()
            self._call()
            end.record()
        self._wait()
        return Samples([start.elapsed_time(end) * 1000 for start, end in pairs], [])


class HostTimer(Timer):
    """The wall clock, until the call has returned and the GPU has finished."""

    def __init__(
        self, call: Call, method: Method, pace: Pace, evict: instruments.CacheEvictor | None
    ) -> None:
        super().__init__(call, method, pace, evict)
        # Launches that follow a pause cost more, by as much as the CPU's other users cooled its
        # caches meanwhile. So brief calls follow one another, and the card rests after the round.
        self._round_rest_s = 0.0
        if pace.gpu_s < _BRIEF_GPU_S:
            self._rest_s, self._round_rest_s = 0, self._count * self._rest_s

    def take_round(self) -> Samples:
        samples = super().take_round()
        if self._round_rest_s:
            time.sleep(self._round_rest_s)
        return samples

    def _sample(self) -> Samples:
        # A shared CPU changes speed from one moment to the next, so a round must span a while.
        repeats = 1 if self._on_gpu else math.ceil(_HOST_SAMPLE_S / self._call_s)
        if not self._call.needs_preparing:
            return Samples([self._time(repeats) for _ in range(self._count)], [])
        repeats = min(repeats, _MOST_PREPARED_REPEATS)
        times = (fmean(self._time(1) for _ in range(repeats)) for _ in range(self._count))
        return Samples(list(times), [])

    def _time(self, repeats: int) -> float:
        self._before_sample()
        self._wait()
        start = time.perf_counter()
        for _ in range(repeats):
            self._call()
        self._wait()
        return (time.perf_counter() - start) / repeats * 1e6


TIMERS: dict[str, type[Timer]] = {"device": DeviceTimer, "events": EventsTimer, "host": HostTimer}
