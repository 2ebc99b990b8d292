"""Reads the GPU's activity records, as a Chrome trace holds them, into one summary for each call.

A call is bracketed by two launches of a marker kernel. CUPTI numbers API calls in order and gives
each GPU record its launch's number, so what lies between two markers is the call's own, whatever
its stream or thread. No host clock is compared with the GPU's.
"""

import bisect
import functools
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from perfsuite.model.records import KERNELS_VARY, Kernel

Event = dict[str, Any]

GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")
API_CATEGORIES = ("cuda_runtime", "cuda_driver")
_SYNC_CATEGORY = "cuda_sync"
_CATEGORIES = (*GPU_CATEGORIES, *API_CATEGORIES, _SYNC_CATEGORY)
_KERNEL_LAUNCH = re.compile(r"Launch(Cooperative)?Kernel|GraphLaunch")
_SYNC = re.compile(r"(Stream|Device|Event|Ctx)Synchronize|^cudaMemcpy(_ptds)?$")
_HOST_WAITS = ("Context Sync", "Stream Sync", "Event Sync")
_HOST_COPY = re.compile(r"Memcpy (HtoD|DtoH) ")
_BULK_BYTES = 2**20  # a smaller copy's time says little of the link's bandwidth
_MAX_NAME = 80


class IncompleteTraceError(Exception):
    """The records cannot be trusted to hold all of the call's time."""


class Route(NamedTuple):
    """One way for data to cross the host link."""

    upload: bool
    pinned: bool

    @property
    def control(self) -> str:
        memory = "pinned" if self.pinned else "pageable"
        return f"{memory} {'upload' if self.upload else 'download'}"


class CallActivity(NamedTuple):
    busy_us: float  # overlaps counted once
    span_us: float
    launches: int  # a CUDA Graph is one, however many kernels it holds
    syncs: int
    kernels: tuple[Kernel, ...]
    elsewhere: bool  # all of it ran on another GPU than the markers
    link_us: dict[Route, float]  # the time in bulk copies to and from the host
    off_link_us: float  # the time in everything else, which may run beside those
    kernels_us: Mapping[str, float] = {}  # each name's launches added up, overlaps too
    replays_graph: bool = False
    waited_us: float = 0  # the host's time in its synchronisations


def split_calls(events: Iterable[Event], marker: str, calls: int) -> list[CallActivity]:
    """Summarise each of `calls` bracketed calls, or raise if any record may be missing."""
    relevant = sorted(
        (event for event in events if event.get("cat") in _CATEGORIES),
        key=number_of,
    )
    numbers = [number_of(event) for event in relevant]
    markers = [event for event in relevant if event["cat"] == "kernel" and event["name"] == marker]
    if len(markers) != 2 * calls:
        raise IncompleteTraceError(
            "the profiler lost records" if markers else "the profiler recorded nothing"
        )
    activities = []
    for before, after in zip(markers[::2], markers[1::2], strict=True):
        first = bisect.bisect_right(numbers, number_of(before))
        end = bisect.bisect_left(numbers, number_of(after))
        activities.append(_summarise(relevant[first:end], before["args"].get("device")))
    # The body of a graph's conditional node may be recorded with no number, and so in no call.
    if any(event["cat"] == "kernel" and number_of(event) == 0 for event in relevant):
        activities = [activity._replace(replays_graph=True) for activity in activities]
    # A graph's kernels share one number, so losing some of them shows only here.
    if len({_signature(activity) for activity in activities}) > 1:
        raise IncompleteTraceError(KERNELS_VARY)
    return activities


def busy_time(intervals: Iterable[tuple[float, float]]) -> float:
    """Return the length of the union of (start, duration) intervals."""
    total, reached = 0.0, float("-inf")
    for start, duration in sorted(intervals):
        total += max(0.0, min(duration, start + duration - reached))
        reached = max(reached, start + duration)
    return total


def number_of(event: Event) -> int:
    return int(event.get("args", {}).get("correlation", -1))


def _signature(activity: CallActivity) -> frozenset[tuple[str, int]]:
    counts: Counter[str] = Counter()
    for kernel in activity.kernels:
        counts[kernel.name] += kernel.count
    return frozenset(counts.items())


def _summarise(events: Sequence[Event], device: int | None) -> CallActivity:
    on_gpu = [event for event in events if event["cat"] in GPU_CATEGORIES]
    api_calls = [event for event in events if event["cat"] in API_CATEGORIES]
    recorded = {number_of(event) for event in on_gpu}
    launched = {number_of(event) for event in api_calls if _KERNEL_LAUNCH.search(event["name"])}
    if launched - recorded or any(e["dur"] <= 0 for e in on_gpu if e["cat"] == "kernel"):
        raise IncompleteTraceError("the profiler lost records")
    origin = min((event["ts"] for event in on_gpu), default=0)
    intervals = [(event["ts"] - origin, event["dur"]) for event in on_gpu]
    copies: dict[Route, list[tuple[float, float]]] = {}
    off_link = []
    for event, interval in zip(on_gpu, intervals, strict=True):
        if _is_bulk_host_copy(event):
            route = Route("HtoD" in event["name"], "Pageable" not in event["name"])
            copies.setdefault(route, []).append(interval)
        else:
            off_link.append(interval)
    syncs = _syncs(events, api_calls)
    kernels_us: dict[str, float] = defaultdict(float)
    for event in on_gpu:
        kernels_us[short_name(event["name"])] += event["dur"]
    return CallActivity(
        busy_us=busy_time(intervals),
        span_us=max((start + duration for start, duration in intervals), default=0),
        launches=len(recorded),
        syncs=len(syncs),
        kernels=_kernels(on_gpu),
        elsewhere=bool(on_gpu) and all(event["args"].get("device") != device for event in on_gpu),
        link_us={route: busy_time(copies[route]) for route in sorted(copies)},
        off_link_us=busy_time(off_link),
        kernels_us=dict(kernels_us),
        replays_graph=any("GraphLaunch" in event["name"] for event in api_calls)
        # The profiler leaves out the driver API's launch of a graph.
        or bool({number_of(event) for event in on_gpu if event["cat"] == "kernel"} - launched),
        waited_us=sum(event["dur"] for event in syncs),
    )


def _syncs(events: Sequence[Event], api_calls: Sequence[Event]) -> list[Event]:
    """The profiler leaves out the driver API's waits, but CUPTI's own record of each remains."""
    named = {number_of(event) for event in api_calls}
    waits = (event for event in events if event["cat"] == _SYNC_CATEGORY)
    unnamed = [one for one in waits if one["name"] in _HOST_WAITS and number_of(one) not in named]
    return [event for event in api_calls if _SYNC.search(event["name"])] + unnamed


def _is_bulk_host_copy(event: Event) -> bool:
    return bool(_HOST_COPY.match(event["name"])) and event["args"].get("bytes", 0) >= _BULK_BYTES


def _kernels(on_gpu: Sequence[Event]) -> tuple[Kernel, ...]:
    counts = Counter(
        (
            short_name(event["name"]),
            tuple(event["args"].get("grid", ())),
            tuple(event["args"].get("block", ())),
            event["args"].get("registers per thread"),
            event["args"].get("shared memory"),
        )
        for event in on_gpu
    )
    return tuple(
        Kernel(name, count, grid, block, registers, shared_bytes)
        for (name, grid, block, registers, shared_bytes), count in counts.items()
    )


@functools.lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """Fit a C++ template's name on a line. A digest keeps different ones apart."""
    name = re.sub(r"^void |at::native::|\(anonymous namespace\)::", "", name)
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[: _MAX_NAME - 7]}…{hashlib.sha256(name.encode()).hexdigest()[:6]}"
