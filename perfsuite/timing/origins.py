"""Reads, from a trace with the CPU's events in it, the operator and the line behind each kernel."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

from perfsuite.model.steps import Origin
from perfsuite.timing import sources
from perfsuite.timing.activity import API_CATEGORIES, GPU_CATEGORIES, Event, number_of, short_name

_BACKWARD = "autograd::engine::evaluate_function: "
_DOWNLOAD = "Memcpy DtoH"  # however short, it may stall the host, so all its origins are kept
_SEQUENCE = "Sequence number"
# A kernel's lesser origins are kept from this share of the call, so that baselines stay small.
_MIN_SHARE = 0.002


def origins_in(events: Sequence[Event], kernel_names: Sequence[str]) -> tuple[Origin, ...]:
    """List where the launches of these kernels came from, each kernel's longest first."""
    host = _Host(events)
    launches = {number_of(one): one for one in events if one.get("cat") in API_CATEGORIES}
    index = {name: position for position, name in enumerate(kernel_names)}
    durations: dict[tuple[int, str | None, str | None], list[float]] = defaultdict(list)
    for event in events:
        if event.get("cat") in GPU_CATEGORIES and (name := short_name(event["name"])) in index:
            launch = launches.get(number_of(event))
            op, source = host.origin_of(launch) if launch else (None, None)
            durations[index[name], op, source].append(event["dur"])
    least_us = _MIN_SHARE * sum(map(sum, durations.values()))
    kept: list[Origin] = []
    for (kernel, op, source), times in sorted(
        durations.items(), key=lambda x: (x[0][0], -sum(x[1]))
    ):
        waits = kernel_names[kernel].startswith(_DOWNLOAD)
        if sum(times) >= least_us or waits or not kept or kept[-1].kernel != kernel:
            kept.append(Origin(kernel, len(times), float(f"{sum(times):.3g}"), op, source))
    return tuple(kept)


class _Host:
    def __init__(self, events: Iterable[Event]) -> None:
        timed = sorted((one for one in events if "dur" in one), key=lambda e: (e["ts"], -e["dur"]))
        self._marks = [one for one in timed if one["name"].startswith(sources.MARK)]
        self._marks = [one for one in self._marks if one.get("cat") != "gpu_user_annotation"]
        self._mark_starts = [one["ts"] for one in self._marks]
        self._ops: dict[object, list[Event]] = defaultdict(list)
        self._parents: dict[int, Event | None] = {}
        self._forward: dict[object, Event] = {}
        for op in (one for one in timed if one.get("cat") == "cpu_op"):
            self._add(op)

    def _add(self, op: Event) -> None:
        of_thread = self._ops[op["tid"]]
        self._parents[id(op)] = self._enclosing(of_thread[-1] if of_thread else None, op["ts"])
        of_thread.append(op)
        # Autograd numbers the operators that it records. The last with a number is its owner.
        if _SEQUENCE in op.get("args", {}) and not op["args"].get("Fwd thread id"):
            self._forward[op["args"][_SEQUENCE]] = op

    def _enclosing(self, op: Event | None, time: float) -> Event | None:
        while op is not None and op["ts"] + op["dur"] < time:
            op = self._parents[id(op)]
        return op

    def origin_of(self, launch: Event) -> tuple[str | None, str | None]:
        ops = self._ops.get(launch["tid"], [])
        started = bisect.bisect_right(ops, launch["ts"], key=lambda op: op["ts"])
        innermost = outer = self._enclosing(ops[started - 1] if started else None, launch["ts"])
        while outer is not None and not outer["name"].startswith(_BACKWARD):
            outer = self._parents[id(outer)]
        # A backward kernel belongs to the line that made its forward one, if that is in the call.
        forward = outer and self._forward.get(outer["args"].get(_SEQUENCE))
        passed = bisect.bisect_right(self._mark_starts, (forward or launch)["ts"])
        source = sources.described(self._marks[passed - 1]["name"]) if passed else None
        op = innermost["name"].removeprefix(_BACKWARD) if innermost else None
        return op and short_name(op), source
