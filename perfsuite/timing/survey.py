"""A first look at a warmed-up call: how long it roughly takes, and what it does on the GPU."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from msgspec.structs import replace

from perfsuite.model.records import GRAPH_HIDES_WORK, Facts, Kernel, Method, TimerName
from perfsuite.model.steps import Origin
from perfsuite.timing import instruments, profiler, sources
from perfsuite.timing.activity import CallActivity, IncompleteTraceError, Route, short_name
from perfsuite.timing.call import Call
from perfsuite.timing.launched import Launched, code_launched_by
from perfsuite.timing.origins import origins_in
from perfsuite.timing.timers import EventsTimer, Pace

_T = TypeVar("_T")
_TRACE_TRIES = 3
_CALLS = 2
_MIN_LINK_SHARE = 0.1  # a route with less is not worth the time that its control takes
_KERNELS = "kernels"
_MIN_HOST_CALLS, _MAX_HOST_CALLS, _LONG_ON_HOST_S = 2, 4, 0.005
# Calls in a row for much longer meet the power cap, which slows the next sample.
_UNRESTED_S = 0.008
# Launching a graph takes a while before its first kernel starts, and events see that.
_GRAPH_EXCESS, _GRAPH_LAUNCH_US = 1.2, 15
_WAKING_US = 100  # the most that a wait outlasts the work
_MAX_LAUNCH_S = 0.002  # events would see the Python of a call that takes longer to return


class Survey(NamedTuple):
    pace: Pace
    facts: Facts = Facts()
    activity: CallActivity | None = None
    trace_problem: str | None = None
    wall_s: float = 0  # until the call has returned and the GPU has finished

    def routes(self, timer: TimerName) -> list[Route]:
        """List the routes over the host link that need a control."""
        shares = self.link_shares(timer)
        used = self.activity.link_us if self.activity else {}
        return [route for route in used if route.control in shares]

    def link_shares(self, timer: TimerName) -> dict[str, float]:
        """Return the part of what the timer sees that each route, and the kernels, take."""
        activity = self.activity
        if activity is None or not activity.busy_us:
            return {}
        timed_us = max(activity.busy_us, self.wall_s * 1e6 if timer == "host" else 0)
        parts_us = {route.control: us for route, us in activity.link_us.items()}
        parts_us[_KERNELS] = activity.off_link_us
        shares = {name: round(us / timed_us, 2) for name, us in parts_us.items()}
        shares = {name: share for name, share in shares.items() if share >= _MIN_LINK_SHARE}
        return shares if shares.keys() - {_KERNELS} else {}


def retrying(traced: Callable[[], _T]) -> _T:
    for _ in range(_TRACE_TRIES - 1):
        try:
            return traced()
        except IncompleteTraceError:
            continue
    return traced()


def survey_host(call: Call) -> Survey:
    return Survey(Pace(min(_timed_call(call)[0] for _ in range(_CALLS)), 0))


def survey_gpu(call: Call) -> Survey:
    """This also attaches CUPTI, so every host timing pays its overhead, whatever ran before."""
    call.prepare()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = _requested_bytes("current")
    launched = code_launched_by(call)
    facts = Facts(peak_memory_bytes=_requested_bytes("peak") - before)

    def run() -> None:
        for _ in range(_CALLS):
            call.prepare()
            torch.cuda.synchronize()  # or the call's own waits would include the preparing
            instruments.mark()
            call()
            instruments.mark()

    try:
        activity, problem = retrying(lambda: profiler.trace(run, _CALLS, with_syncs=True))[-1], None
    except IncompleteTraceError as error:
        activity, problem = None, str(error)
    host_s = _timed_call(call, torch.cuda.synchronize)[0]
    start = time.perf_counter()
    torch.cuda.synchronize()
    wall_s = host_s + time.perf_counter() - start
    if activity is None:
        return Survey(Pace(host_s, wall_s), facts, None, problem)
    if not activity.launches:
        # A graph that the profiler sees nothing of still keeps the GPU busy, after the call or
        # while it waits.
        busy = wall_s - host_s > _GRAPH_LAUNCH_US / 1e6 and host_s < _MAX_LAUNCH_S
        busy = busy or activity.syncs > 0
        if busy and (seen_us := _time_beyond_records(call, Pace(host_s, wall_s), activity)):
            return Survey(Pace(host_s, seen_us / 1e6), facts, None, GRAPH_HIDES_WORK, wall_s)
        return Survey(Pace(host_s, 0), Facts(), activity)
    kernels = tuple(_with_code(kernel, launched) for kernel in activity.kernels)
    facts = replace(facts, launches=activity.launches, syncs=activity.syncs, kernels=kernels)
    facts = replace(facts, origins=_origins(call, facts))
    pace = Pace(host_s, activity.busy_us / 1e6)
    if activity.replays_graph and (seen_us := _time_beyond_records(call, pace, activity)):
        return Survey(Pace(host_s, seen_us / 1e6), facts, activity, GRAPH_HIDES_WORK, wall_s)
    return Survey(pace, facts, activity, wall_s=wall_s)


def _origins(call: Call, facts: Facts) -> tuple[Origin, ...]:
    call.prepare()
    torch.cuda.synchronize()
    try:
        events = profiler.events_of(lambda: sources.run_marked(call), with_operators=True)
    except IncompleteTraceError:
        return ()
    return origins_in(events, facts.kernel_names)


def _time_beyond_records(call: Call, pace: Pace, activity: CallActivity) -> float | None:
    """Return how long a graph really runs, if its records fall short, as a WHILE node's do."""
    if activity.syncs:  # events would also see the host's time after the wait
        waited_us = activity.waited_us
        return waited_us if waited_us > 2 * activity.span_us + activity.syncs * _WAKING_US else None
    # A busy host may stall between the events, so the stream is held as for the slowest launch.
    pace = pace._replace(host_s=pace.host_s + _MAX_LAUNCH_S)
    timer = EventsTimer(call, Method("events", "warm", sustained=False, move=False), pace, None)
    seen_us = min(timer.time_calls(_CALLS).times_us)
    # A copy over a shared host link can take twice as long from one call to the next.
    most_us = _GRAPH_EXCESS * activity.span_us + sum(activity.link_us.values()) + _GRAPH_LAUNCH_US
    return seen_us if seen_us > most_us else None


def _with_code(kernel: Kernel, launched: list[Launched]) -> Kernel:
    # One name can have several specialisations, which their registers mostly tell apart.
    named = [one for one in launched if short_name(one.code.name) == kernel.name]
    best = min(named, key=lambda one: one.code.registers != kernel.registers, default=None)
    return replace(kernel, code=best.code, settings=best.settings) if best else kernel


def time_host(call: Call, pace: Pace) -> tuple[float, object]:
    """Return the µs for which the call keeps the host with no profiler attached, and its result.

    A launch that follows a wait finds the CPU's caches cold, by more the longer the GPU took. So
    short calls follow one another, and the fastest counts.
    """
    count = min(max(int(_UNRESTED_S / pace.gpu_s), _MIN_HOST_CALLS), _MAX_HOST_CALLS)
    seconds = []
    torch.cuda.synchronize()
    for _ in range(count if pace.host_s < _LONG_ON_HOST_S else 1):
        result = None
        taken, result = _timed_call(call)
        seconds.append(taken)
    torch.cuda.synchronize()
    return min(seconds) * 1e6, result


def _timed_call(call: Call, wait: Callable[[], None] = lambda: None) -> tuple[float, object]:
    call.prepare()
    wait()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _requested_bytes(which: str) -> int:
    # Requested, not allocated: the allocator rounds up by what happens to be in its cache.
    stats = torch.cuda.memory_stats()
    return int(stats.get(f"requested_bytes.all.{which}") or stats[f"allocated_bytes.all.{which}"])
