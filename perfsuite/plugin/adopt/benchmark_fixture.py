"""Adopts pytest-benchmark's `benchmark` fixture."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from perfsuite.plugin import benchmark_private
from perfsuite.plugin.adopt.protocol import CaseName

_Function = Callable[..., Any]


def adopt_fixture(fixture: object, name: str | None) -> None:
    adopted = _AdoptedFixture(fixture, CaseName((name,)))
    benchmark_private.replace_timing(fixture, adopted.call, adopted.pedantic)


class _AdoptedFixture:
    def __init__(self, fixture: object, name: CaseName) -> None:
        self._fixture, self._name = fixture, name

    def call(self, target: _Function, /, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        return self.pedantic(target, args, kwargs)

    def pedantic(
        self,
        target: _Function,
        args: tuple[object, ...] = (),
        kwargs: Mapping[str, object] | None = None,
        setup: _Function | None = None,
        teardown: _Function | None = None,
        **repeats: object,
    ) -> object:
        __tracebackhide__ = True
        from perfsuite.plugin.adopt import adopter, timed_code  # these import torch

        rounds = _Rounds(tuple(args), kwargs or {}, setup, teardown)
        rounds.prepare()
        code = timed_code.TimedCode()
        code.of_function(target)
        held = [*code.held, rounds.args, rounds.kwargs]
        if rounds.has_fresh_arguments:
            timing = adopter.Timing(
                functools.partial(rounds.call, target), held, setup=rounds.prepare
            )
        else:
            prepare = rounds.prepare if setup or teardown else None
            timing = adopter.Timing(target, held, rounds.args, rounds.kwargs, prepare)
        rounds.keep_for_first_call()
        times = adopter.adopt(self._name, timing)
        rounds.finish()
        benchmark_private.fill_stats(self._fixture, times.samples_s)
        return times.result


class _Rounds:
    """Runs `setup` before each call and `teardown` after it, both outside the timing."""

    def __init__(
        self,
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        setup: _Function | None,
        teardown: _Function | None,
    ) -> None:
        self.args, self.kwargs, self._setup, self._teardown = args, kwargs, setup, teardown
        self._was_given_arguments = bool(args or kwargs)
        self.has_fresh_arguments = self._is_set_up = self._is_unused = False

    def keep_for_first_call(self) -> None:
        self._is_unused = True

    def prepare(self) -> None:
        if self._is_unused:
            self._is_unused = False
            return
        self.finish()
        self._is_set_up = True
        if made := self._setup and self._setup():
            if self._was_given_arguments:
                raise TypeError("Give `args` and `kwargs`, or have `setup` return them, not both.")
            self.args, self.kwargs = made
            self.has_fresh_arguments = True

    def call(self, target: _Function) -> object:
        return target(*self.args, **self.kwargs)

    def finish(self) -> None:
        if self._is_set_up and self._teardown:
            self._teardown(*self.args, **self.kwargs)
        self._is_set_up = False
