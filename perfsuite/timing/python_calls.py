"""What a call does in Python, from one untimed call under the standard profiler."""

import cProfile
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple

import torch

from perfsuite.timing import memory, torch_internals
from perfsuite.timing.call import Call


class PythonCalls(NamedTuple):
    total: int | None = None  # None if another profiler is running
    autocasts: bool = False
    uncompiled: str | None = None  # a function that is past torch.compile's recompile limit


def observe(call: Call) -> PythonCalls:
    call.prepare()
    profile = cProfile.Profile(builtins=False, subcalls=False)
    with untraced():
        try:
            profile.enable()
        except ValueError:
            return PythonCalls()
        try:
            call()
        finally:
            profile.disable()
    memory.wait_for_gpu()
    counts = {e.code: e.callcount for e in profile.getstats() if isinstance(e.code, CodeType)}
    return PythonCalls(
        sum(counts.values()) - 1,  # one is `Call.__call__`
        torch.autocast.__enter__.__code__ in counts,
        torch_internals.past_recompile_limit(counts),
    )


@contextmanager
def untraced() -> Iterator[None]:
    """Suspend coverage and debuggers, which would slow both a call's Python and the CPU control."""
    tracer, profiler = sys.gettrace(), sys.getprofile()
    sys.settrace(None)
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
        if isinstance(profiler, cProfile.Profile):
            profiler.enable()
        else:
            sys.setprofile(profiler)
