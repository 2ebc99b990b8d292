"""Takes rounds until the caller has enough."""

import gc
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from msgspec.structs import replace

from perfsuite.judge.sampling import MAX_ROUNDS
from perfsuite.model.breakdown import RESOLUTION_US
from perfsuite.model.records import KERNELS_VARY, Facts, GpuState, Method, Record, Round
from perfsuite.timing import controls, cycles, instruments
from perfsuite.timing.activity import IncompleteTraceError
from perfsuite.timing.call import Call
from perfsuite.timing.check.checker import Checker
from perfsuite.timing.host_link import LinkControls
from perfsuite.timing.placement import local_memory, workspaces
from perfsuite.timing.survey import Survey, retrying, time_host
from perfsuite.timing.timers import TIMERS, Samples, Timer
from perfsuite.units import microseconds

_RETRIES_WHEN_DISTURBED = 5
# A longer call may lower the clock for a while, so its controls do not start early.
_LEAVES_THE_CLOCK_S = 0.001


class Timing(NamedTuple):
    call: Call
    checker: Checker
    survey: Survey
    needs_more: Callable[[Record], bool]
    batch: int


def timed(timing: Timing, record: Record) -> Record:
    survey = timing.survey
    problem = survey.trace_problem
    if record.method.timer == "device":
        try:
            if problem is None:
                return _add_rounds(timing, record)
        except IncompleteTraceError as error:
            problem = str(error)
        record = replace(record, method=replace(record.method, timer="events"), fallback=problem)
    record = _add_rounds(timing, record)
    busy_us = survey.activity.busy_us if survey.activity and problem != KERNELS_VARY else 0
    if record.method.timer == "events" and record.time_us and record.time_us < busy_us / 2:
        unseen = (
            f"events saw {microseconds(record.time_us)} of the {microseconds(busy_us)} that the "
            'GPU worked; work on another stream needs timer="device"'
        )
        return replace(record, fault=record.fault or unseen)
    return record


def _add_rounds(timing: Timing, blank: Record) -> Record:
    call, pace, method = timing.call, timing.survey.pace, blank.method
    evict = instruments.CacheEvictor() if pace.gpu_s else None
    timer = TIMERS[method.timer](call, method, pace, evict, timing.checker)
    rounds = _rounds(timing, method, timer, evict)

    def with_batch(record: Record) -> Record:
        taken, faults = zip(*(next(rounds) for _ in range(timing.batch)), strict=True)
        fault = record.fault or next(filter(None, faults), None)
        fault = fault or timing.checker.after_rounds(timer.cycle)
        return replace(record, rounds=(*record.rounds, *taken), fault=fault)

    record = with_batch(blank)
    if not record.fault and any(
        timer.may_hide_uneven_calls(one.samples_us) for one in record.rounds
    ):
        timer.cycle = cycles.cycle_length(
            lambda count: retrying(lambda: timer.time_calls(count)).times_us,
            max(*pace, 1e-8),
            exact=method.timer == "device" or blank.fallback == KERNELS_VARY,
        )
    if timer.cycle > 1:
        # No one call's launches stand for all.
        facts = replace(blank.facts, launches=None, syncs=None, peak_memory_bytes=None)
        note = f"its calls differ, so each sample is the mean of {timer.cycle}"
        record = with_batch(replace(blank, facts=facts, notes=(*blank.notes, note)))
    while len(record.rounds) < MAX_ROUNDS and not record.fault and timing.needs_more(record):
        record = with_batch(record)
    return record


def _rounds(
    timing: Timing, method: Method, timer: Timer, evict: instruments.CacheEvictor | None
) -> Iterator[tuple[Round, str | None]]:
    """Yield each round, with what was wrong with its output."""
    call, survey = timing.call, timing.survey
    facts = survey.facts
    gpu = None
    if evict:
        call.state.read_pinned_memory()
        gpu = controls.GpuControls(evict, LinkControls(survey.routes(method.timer), evict.scratch))
        if survey.pace.gpu_s < _LEAVES_THE_CLOCK_S and not method.sustained:
            timer.while_reading = gpu.start
    retries = _RETRIES_WHEN_DISTURBED
    displacers = _displacers(facts) if method.move else []
    while True:
        host_us = control_us = result = None
        if gpu:
            host_us, result = time_host(call, survey.pace)
            host_us, control_us = _rounded(host_us), controls.cpu_control_us()
        elif method.move:
            call.prepare()
            result = call()
        if method.move:
            call.state.mover.move(
                result,
                facts.peak_memory_bytes or 0,
                [filler for displace in displacers for filler in displace()],
            )
        del result
        # One untimed call, so that the allocator and a warm cache are ready at these addresses.
        call.prepare()
        call()
        with _collector_paused():
            samples = retrying(timer.take_round)
        state = controls.read_state(gpu, on_host=method.timer == "host")
        if state.disturbance and retries and not samples.fault:
            retries -= 1
        else:
            taken = _round(samples, state, facts.kernel_names)
            yield replace(taken, host_us=host_us, cpu_control_us=control_us), samples.fault


def _displacers(facts: Facts) -> list[Callable[[], list[torch.Tensor]]]:
    """Return what moves the memory that the call uses, but that no argument holds."""
    return [kind.displace for kind in (workspaces, local_memory) if kind.should_move(facts)]


def _round(samples: Samples, state: GpuState, names: list[str]) -> Round:
    calls = samples.kernels_us if len(names) > 1 else ()
    # Where calls differ, a sample is the mean of several.
    typical = statistics.median if len(calls) == len(samples.times_us) else statistics.fmean
    kernels_us = (typical([one.get(name, 0) for one in calls]) for name in names if calls)
    return Round(
        time_us=_rounded(statistics.median(samples.times_us)),
        samples_us=tuple(map(_rounded, samples.times_us)),
        span_us=_rounded(statistics.median(samples.spans_us)) if samples.spans_us else None,
        state=state,
        kernels_us=tuple(float(f"{time_us:.4g}") for time_us in kernels_us),
    )


def _rounded(time_us: float) -> float:
    return float(f"{max(time_us, RESOLUTION_US):.6g}")


@contextmanager
def _collector_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
