"""The `perf` fixture, and what it returns. Both are public."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from perfsuite.errors import InputError
from perfsuite.hardware.work import Work
from perfsuite.model.breakdown import KernelTime, breakdown
from perfsuite.model.records import CacheState, Method, Record, TimerName
from perfsuite.plugin.cliffs.request import SearchRequest
from perfsuite.timing.request import Request
from perfsuite.units import is_finite_number, parse_tolerance


class _Judge(Protocol):
    module: str
    test: str

    def measure(self, request: Request) -> Record: ...

    def baseline_kernels_us(self, record: Record) -> Mapping[str, float]: ...

    def claim_speedup(self, fast: Record, slow: Record, factor: float) -> None: ...

    def search(self, request: SearchRequest) -> None: ...


class Measurement:
    """One timed call."""

    def __init__(self, record: Record, judge: _Judge) -> None:
        self._record, self._judge = record, judge

    @property
    def time_us(self) -> float:
        """The time of one call. It is NaN if nothing was launched, and the test then fails."""
        return self._record.time_us or math.nan

    @property
    def host_us(self) -> float | None:
        """The time that one call keeps the host before it returns."""
        return self._record.host_us

    @property
    def breakdown(self) -> list[KernelTime]:
        """Each kernel, longest first: name, count, time_us, baseline_us, op and source."""
        return breakdown(self._record, self._judge.baseline_kernels_us(self._record))

    @property
    def roofline_share(self) -> float | None:
        """The roofline's floor over the time, or None with no Work or no known peak."""
        return self._record.roofline_share

    @property
    def launches(self) -> int | None:
        """The kernels, copies and fills that one call launches. A CUDA Graph counts once."""
        return self._record.facts.launches

    @property
    def peak_memory_bytes(self) -> int | None:
        """The most GPU memory that one call holds through torch, its output included."""
        return self._record.facts.peak_memory_bytes

    @property
    def spill_bytes(self) -> int | None:
        """The most that a thread spills in any of the call's kernels whose binary can be read."""
        return self._record.facts.spill_bytes

    def speedup_over(self, other: "Measurement") -> float:
        """Return the other's time over this one's."""
        return _measurement(other).time_us / self.time_us

    def assert_faster(self, other: "Measurement", factor: float = 1.0) -> None:
        """Fail unless this is at least `factor` times as fast, allowing for both sides' noise."""
        __tracebackhide__ = True
        if not is_finite_number(factor) or factor <= 0:
            raise InputError(f"assert_faster needs a positive factor, not {factor!r}.")
        self._judge.claim_speedup(self._record, _measurement(other)._record, factor)

    def __repr__(self) -> str:
        return f"<Measurement {self._record.id}: {self.time_us:.4g} µs>"


class Perf:
    """Times calls for one test."""

    def __init__(self, judge: _Judge) -> None:
        self._judge = judge

    def measure(
        self,
        fn: Callable[..., object],
        /,
        *args: object,
        kwargs: Mapping[str, object] | None = None,
        setup: Callable[[], object] | None = None,
        expect: Any = None,
        rtol: float | None = None,
        work: Work | None = None,
        min_share: float | None = None,
        name: str | None = None,
        tolerance: str | float | None = None,
        timer: TimerName = "device",
        cache: CacheState = "cold",
        sustained: bool = False,
        move: bool = True,
    ) -> Measurement:
        """Check and time `fn(*args, **kwargs)`. It is judged when the test's body ends.

        kwargs: passed to `fn`. Tensors are found in nested arguments too.
        setup: runs untimed before each call, such as to clear gradients.
        expect: the right output, nested or not; or a callable that gets the result and raises.
        rtol: the most that the error's norm may be of the reference's. The default is by dtype.
        work, min_share: what the call must do, and the least share of that work's roofline.
        name: tells a test's measurements apart.
        tolerance: the slowdown that this case allows, such as "5%".
        timer: "device" for the GPU's own records, "events", or "host" for the wall clock.
        cache: "cold" evicts L2 before each call, and "warm" does not.
        sustained: time a hot loop, where the default rests the GPU between calls.
        move: False keeps tensors at their addresses, for CUDA Graphs and pointer tables.
        """
        __tracebackhide__ = True
        request = Request(
            module=self._judge.module,
            test=self._judge.test,
            name=name,
            fn=fn,
            args=args,
            kwargs={} if kwargs is None else kwargs,
            setup=setup,
            expect=expect,
            rtol=rtol,
            work=work,
            min_share=min_share,
            tolerance=None if tolerance is None else parse_tolerance(tolerance),
            method=Method(timer, cache, sustained, move),
        )
        return Measurement(self._judge.measure(request), self._judge)

    def find_cliffs(
        self,
        shapes: Any,
        build: Callable[[Callable[..., Measurement], Any], Measurement],
        *,
        reference: Callable[..., object] | None = None,
        seconds: float = 60,
        factor: float = 1.3,
        seed: int = 0,
    ) -> None:
        """Search for close shapes of which one takes far too long. A find fails the test.

        shapes: a Hypothesis strategy. The whole numbers in a shape are varied.
        build: gets a function like `perf.measure` and a shape, and returns its one measurement.
        reference: timed on the same arguments. A slowdown that it shares is no cliff.
        seconds: the budget, with building and compiling.
        factor: how many times too long a shape must take.
        seed: another one looks at other shapes.
        """
        __tracebackhide__ = True
        caller = sys._getframe(1)
        self._judge.search(SearchRequest(shapes, build, reference, seconds, factor, seed, caller))


def _measurement(other: object) -> Measurement:
    if not isinstance(other, Measurement):
        raise InputError(
            f"Compare with what perf.measure returned, not with {type(other).__name__}."
        )
    return other
