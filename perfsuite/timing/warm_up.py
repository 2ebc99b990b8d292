"""Brings a call to the state in which it is timed, or finds why it cannot be."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import torch

from perfsuite.model.steps import Choice
from perfsuite.timing import arrays, autotuners, python_calls
from perfsuite.timing.call import Call
from perfsuite.timing.check import outputs
from perfsuite.timing.check.checker import Checker
from perfsuite.timing.check.trial import RAISED, Trial
from perfsuite.timing.python_calls import PythonCalls
from perfsuite.timing.state.reach import reachable

_RESET = "torch.compile had reached its recompile limit, so its cache was reset"
_MIN_FLUSH_CALLS, _MAX_FLUSH_CALLS, _FLUSH_SECONDS = 16, 128, 0.1


class Readiness(NamedTuple):
    refusal: str | None = None  # why it is not timed at all
    wrong: str | None = None  # what is wrong with its output
    notes: tuple[str, ...] = ()
    python: PythonCalls = PythonCalls()
    choices: Mapping[str, Choice] = {}


def warm_up(call: Call, checker: Checker, baseline: Mapping[str, Choice]) -> Readiness:
    with autotuners.choices_made(baseline) as first:
        kind = outputs.unfinished(call.first())
    if kind:
        return Readiness(
            f"the call returns {kind}, so its work would not run while it is timed; "
            "measure a function that runs it to its end"
        )
    with autotuners.choices_made(baseline) as second:
        call.second()
    choices = second or first  # a CUDA Graph's replay asks no autotuner
    if call.state.logs and _output_drifts(call):
        call.state.restore_logs_too()
    if call.state.queues:
        with call.state.objects_left_alone():
            flushes = not _output_drifts(call) and _flushes(call)
        if flushes:
            call.state.restore_objects_only_at_the_end()
    if name := _growing(call):
        return Readiness(
            f"{name} grows with each call and cannot be put back, so every sample would time "
            "more work; reset it in setup="
        )
    notes: tuple[str, ...] = ()
    seen = python_calls.observe(call)
    if seen.uncompiled:  # usually earlier tests' shapes have used up the room
        torch.compiler.reset()
        for _ in range(2):
            call.prepare()
            with autotuners.choices_made(baseline) as choices:
                call.finish()
        notes, seen = (_RESET,), python_calls.observe(call)
    if seen.uncompiled:
        return Readiness(
            f"{seen.uncompiled} is past torch.compile's recompile limit within this one call, so "
            "it would be timed in eager mode; raise torch._dynamo.config.recompile_limit"
        )
    return Readiness(None, checker.before_timing(), notes, seen, choices)


def _output_drifts(call: Call) -> bool:
    trial = Trial(call, wants_sequence=False)
    first, second = trial.run(), trial.run()
    return not outputs.identical(first, second)


def _flushes(call: Call) -> bool:
    """Tell whether the call empties its queues itself, and so does their work only then."""
    queues, trial = call.state.queues, Trial(call, wants_sequence=False)
    end = time.monotonic() + _FLUSH_SECONDS
    for count in range(_MAX_FLUSH_CALLS):
        before = list(map(len, queues))
        if trial.run() is RAISED or (count >= _MIN_FLUSH_CALLS and time.monotonic() > end):
            break
        if any(len(queue) <= length for queue, length in zip(queues, before, strict=True)):
            return True
    return False


def _growing(call: Call) -> str | None:
    """Name an array that is larger after each of two calls, although the state is restored."""
    sizes = _sizes(call)
    for _ in range(2):
        call.prepare()
        call.finish()
        sizes = {name: size for name, size in _sizes(call).items() if size > sizes.get(name, size)}
        if not sizes:
            return None
    return next(iter(sizes))


def _sizes(call: Call) -> dict[str, int]:
    call.prepare_ahead()
    found = (one for one in reachable(call.state.roots, caches=True) if arrays.is_array(one.value))
    return {one.name: arrays.count(one.value) for one in found}
