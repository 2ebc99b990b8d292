"""Turns one call of a timer into a case, and gives back the times that the caller asked for."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import NamedTuple

import pytest
import torch

from perfsuite.errors import InputError
from perfsuite.gpu import query, usability
from perfsuite.model.records import CacheState, Method
from perfsuite.plugin.adopt import call_sites, interception
from perfsuite.plugin.adopt.naming import Labels, name_case
from perfsuite.plugin.adopt.protocol import CaseName
from perfsuite.timing import rough
from perfsuite.timing.request import Request

_ONE_AT_A_TIME = threading.RLock()


@dataclasses.dataclass(frozen=True)
class Timing:
    """What a benchmark asked to have timed."""

    fn: Callable[..., object]
    held: Sequence[object]
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = dataclasses.field(default_factory=dict)
    setup: Callable[[], object] | None = None
    cache: CacheState = "cold"


class Times(NamedTuple):
    seconds: float  # the time that is judged
    samples_s: list[float]
    result: object


def name_for(caller: FrameType, timed: object, code: str, labels: Labels) -> CaseName:
    assert interception.current
    return name_case(call_sites.sites(caller, interception.current.test_code), timed, code, labels)


def adopt(name: CaseName, timing: Timing) -> Times:
    __tracebackhide__ = True
    assert interception.current
    cases = interception.current.cases
    with _ONE_AT_A_TIME:
        selected, chosen = cases.begin(name)
        if not selected:
            # It still runs, so that autotuners and torch.compile see the whole sweep.
            _call(timing)
            return _call(timing, for_its_time=True)
        try:
            usability.check()
            method = Method("device" if query.has_gpu() else "host", timing.cache, False, True)
            record = cases.measure(
                Request(
                    cases.module,
                    cases.test,
                    timing.fn,
                    method,
                    timing.args,
                    timing.kwargs,
                    chosen,
                    timing.setup,
                    adopted=True,
                    held=tuple(timing.held),
                )
            )
        except (Exception, pytest.skip.Exception) as error:
            kind = (
                "" if isinstance(error, InputError) else f"its call raised {type(error).__name__}: "
            )
            cases.give_up(kind + str(error).partition("\n")[0])
            raise
        # Measuring leaves no trace of the call, and the benchmark may go on to check its output.
        if torch.cuda.is_initialized():  # its peak memory must not count our copies
            torch.cuda.reset_peak_memory_stats()
        last = _call(timing)
        if record.time_us is None:
            return last
        samples_s = [us / 1e6 for one in record.rounds for us in one.samples_us or [one.time_us]]
        return Times(_computed(record.time_us / 1e6), list(map(_computed, samples_s)), last.result)


def leave(name: CaseName, why: str) -> None:
    """Report a timing that cannot become a case."""
    assert interception.current
    with _ONE_AT_A_TIME:
        if interception.current.cases.begin(name)[0]:
            interception.current.cases.give_up(why)


def _call(timing: Timing, *, for_its_time: bool = False) -> Times:
    __tracebackhide__ = True
    call = functools.partial(timing.fn, *timing.args, **timing.kwargs)
    setup = timing.setup or (lambda: None)
    if for_its_time:
        seconds, result = rough.comparable_time(call, timing.cache, setup)
    else:
        setup()
        seconds, result = rough.wall_time(call)
    return Times(_computed(seconds), [_computed(seconds)], result)


def _computed(seconds: float) -> float:
    """A script may pass a time on to a later call, whose name must not take it for a setting."""
    return seconds * (1 + 1e-9)
