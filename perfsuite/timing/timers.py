"""The three timers. Each takes one round's samples, in microseconds."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from perfsuite.model.records import Method
from perfsuite.timing import cycles, instruments, profiler
from perfsuite.timing.call import Call
from perfsuite.timing.check.checker import Checker

# Resting this many of the kernel's lengths keeps the GPU under its power cap.
_REST_LENGTHS = 4
_MAX_REST_S = 0.5
_ROUND_S = 0.03
_MIN_SAMPLES, _MAX_SAMPLES = 3, 15
# The GPU's own times of so long a call agree within 0.1%, and have no outlier for a median to drop.
_LONG_SAMPLE_S, _LONG_SAMPLES = 0.05, 2
# Past this many of them, rounds differ by their placement and not by their samples.
_ENOUGH_ON_DEVICE = 8
# The power cap takes about a second to settle, and the GPU cools a little between rounds.
_FIRST_HEAT_S, _HEAT_S, _TRACED_HEAT_S = 1.0, 0.2, 0.02
_HEAT_QUEUE_S = 0.02
_MAX_HOLD_S = 0.05
_HOST_SAMPLE_S = 0.004
_BRIEF_GPU_S = 0.005  # a round of such calls ends before the power cap reacts
_MAX_REPEATS = 20_000
_MAX_PREPARED_REPEATS = 10  # preparing may take far longer than the call


class Samples(NamedTuple):
    times_us: list[float]
    spans_us: list[float]
    fault: str | None = None  # what is wrong with the last sample's result
    kernels_us: Sequence[Mapping[str, float]] = ()  # of each call

    def averaged(self, count: int) -> "Samples":
        """Make each `count` consecutive calls one sample."""
        times, spans = (
            [fmean(one[start : start + count]) for start in range(0, len(one), count)]
            for one in (self.times_us, self.spans_us)
        )
        return self._replace(times_us=times, spans_us=spans)


class Pace(NamedTuple):
    """Rough lengths of one call, in seconds, from which a round is planned."""

    host_s: float  # until the call returns
    gpu_s: float  # 0 for a call that does not use the GPU


class Timer(ABC):
    def __init__(
        self,
        call: Call,
        method: Method,
        pace: Pace,
        evict: instruments.CacheEvictor | None,
        checker: Checker | None = None,
    ) -> None:
        self._call, self._pace, self._sustained = call, pace, method.sustained
        self._on_gpu = pace.gpu_s > 0
        self._evict = evict if method.cache == "cold" else None
        self._rest_s = 0 if self._sustained else min(_REST_LENGTHS * pace.gpu_s, _MAX_REST_S)
        self._call_s = max(*pace, 1e-8)
        fitting = int(_ROUND_S / (self._call_s + self._rest_s))
        if method.timer == "device" and not self._sustained:
            fitting = max(fitting // 4, min(fitting, _ENOUGH_ON_DEVICE))
        is_long = self._call_s + self._rest_s > _LONG_SAMPLE_S and method.timer == "device"
        self._count = _LONG_SAMPLES if is_long else min(max(fitting, _MIN_SAMPLES), _MAX_SAMPLES)
        self._heat_s = _FIRST_HEAT_S
        self._checker = checker
        self.cycle = 1  # how many consecutive calls each sample is the mean of
        self.while_reading: Callable[[], object] = tuple  # for a timer that has a trace to read

    def may_hide_uneven_calls(self, samples_us: Sequence[float]) -> bool:
        return cycles.look_uneven(samples_us)

    def take_round(self) -> Samples:
        if self._sustained:
            self._heat(self._heat_s)
            self._heat_s = _HEAT_S
        return self._sample()

    @abstractmethod
    def time_calls(self, count: int) -> Samples:
        """Time consecutive calls, each on its own."""

    def _sample(self) -> Samples:
        cycle = self.cycle
        if cycle == 1:
            return self.time_calls(self._count)
        calls = self.time_calls(cycle * max(self._count // cycle, 1))
        return calls.averaged(cycle)

    def _spoil_if_next_is_checked(self, result: object, left: int) -> None:
        """The allocator hands a result's memory to the next call, with the answer still in it."""
        if self._checker and left == 1:
            self._checker.spoil(result)

    def _fault_in(self, result: object) -> str | None:
        return self._checker.after_timing(result) if self._checker else None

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

    def time_calls(self, count: int) -> Samples:
        last: list[object] = []
        activities = profiler.trace(
            lambda: last.append(self._run(count)), count, when_stopped=self.while_reading
        )
        times, spans = [one.busy_us for one in activities], [one.span_us for one in activities]
        kernels = [one.kernels_us for one in activities]
        return Samples(times, spans, self._fault_in(last.pop()), kernels)

    def _run(self, count: int) -> object:
        if self._sustained:
            self._heat(_TRACED_HEAT_S)
        for left in reversed(range(count)):
            result = None
            self._before_sample()
            instruments.mark()
            result = self._call()
            if not self._sustained:
                self._wait()
            instruments.mark()
            self._spoil_if_next_is_checked(result, left)
        return result


class EventsTimer(Timer):
    """The time between two events on the current stream."""

    def time_calls(self, count: int) -> Samples:
        make_event: Callable[..., torch.cuda.Event] = torch.cuda.Event
        pairs = [
            (make_event(enable_timing=True), make_event(enable_timing=True)) for _ in range(count)
        ]
        # The stream is held while the host launches, so that Python's time stays out. A hot loop
        # of long kernels holds it by itself.
        hold_s = min(2 * self._pace.host_s + 1e-4, _MAX_HOLD_S)
        for index, (start, end) in enumerate(pairs):
            result = None
            self._before_sample()
            if not (self._sustained and self._pace.gpu_s > hold_s):
                instruments.spin(hold_s * 1e6)
            start.record()
            result = self._call()
            end.record()
            self._spoil_if_next_is_checked(result, count - 1 - index)
        self._wait()
        times = [start.elapsed_time(end) * 1000 for start, end in pairs]
        return Samples(times, [], self._fault_in(result))


class HostTimer(Timer):
    """The wall clock, until the call has returned and the GPU has finished."""

    def __init__(
        self,
        call: Call,
        method: Method,
        pace: Pace,
        evict: instruments.CacheEvictor | None,
        checker: Checker | None = None,
    ) -> None:
        super().__init__(call, method, pace, evict, checker)
        # Launches that follow a pause cost more, by as much as the CPU's other users cooled its
        # caches meanwhile. So brief calls follow one another, and the GPU rests after the round.
        self._round_rest_s = 0.0
        # A shared CPU changes speed from one moment to the next, so a round must span a while.
        fitting = math.ceil(_HOST_SAMPLE_S / self._call_s)
        self._repeats = 1 if self._on_gpu else min(fitting, _MAX_REPEATS)
        self._repeats = self._repeats_that_fit()
        if pace.gpu_s < _BRIEF_GPU_S:
            self._rest_s, self._round_rest_s = 0, self._count * self._rest_s

    def may_hide_uneven_calls(self, samples_us: Sequence[float]) -> bool:
        return self._repeats > 1 or super().may_hide_uneven_calls(samples_us)

    def _repeats_that_fit(self) -> int:
        """Count them, since the calls that set the pace may have been the cheap ones."""
        if self._repeats == 1 or self._call.needs_preparing:
            return self._repeats
        end = time.perf_counter() + 2 * _HOST_SAMPLE_S
        for count in range(1, self._repeats):
            self._call()
            if time.perf_counter() > end:
                return max(count, 2)
        return self._repeats

    def take_round(self) -> Samples:
        samples = super().take_round()
        if self._round_rest_s:
            time.sleep(self._round_rest_s)
        return samples

    def time_calls(self, count: int) -> Samples:
        return self._time_runs(count, 1)

    def _sample(self) -> Samples:
        repeats = self._repeats
        one_by_one = self._call.needs_preparing or self._on_gpu
        if one_by_one:
            repeats = min(repeats, _MAX_PREPARED_REPEATS)
        whole_cycles = math.ceil(repeats / self.cycle) * self.cycle
        count, repeats = max(self._count * repeats // whole_cycles, _MIN_SAMPLES), whole_cycles
        if not one_by_one:
            return self._time_runs(count, repeats)
        return self.time_calls(count * repeats).averaged(repeats)

    def _time_runs(self, count: int, repeats: int) -> Samples:
        """Time `count` runs of calls, and return the mean call of each."""
        times, fault = [], None
        for left in reversed(range(count)):
            self._before_sample()
            self._wait()
            call, start = self._call, time.perf_counter()
            for _ in range(repeats - 1):
                call()
            result = call()
            if left > 1:
                result = None
            self._wait()
            elapsed = time.perf_counter() - start
            if left <= 1:
                self._spoil_if_next_is_checked(result, left)
                fault = None if left else self._fault_in(result)
                start = time.perf_counter()
                result = None  # freeing it is part of a call's time
                elapsed += time.perf_counter() - start
            times.append(elapsed / repeats * 1e6)
        return Samples(times, [], fault)


TIMERS: dict[str, type[Timer]] = {"device": DeviceTimer, "events": EventsTimer, "host": HostTimer}
