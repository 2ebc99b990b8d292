"""Adopts `do_bench`, `do_bench_cudagraph` and `perf_report`.

It uses Triton's private `Mark._run`. tests/harness/test_private_apis.py guards that.
"""

import functools
import inspect
import statistics
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from perfsuite.model.records import CacheState
from perfsuite.plugin.adopt import interception
from perfsuite.plugin.adopt.seeding import seed_generators

if TYPE_CHECKING:
    from perfsuite.plugin.adopt.adopter import Times
    from perfsuite.plugin.adopt.naming import Labels

_SUMMARIES: dict[str, Callable[[list[float]], object]] = {
    "min": min,
    "max": max,
    "median": statistics.median,
    "all": list,
}


@dataclass
class _Point:
    """One line of a `perf_report` at one x."""

    labels: "Labels"
    is_timed: bool = False


_points: list[_Point] = []


def replace_in(testing: Any) -> None:
    interception.rebind(testing.do_bench, _adopted(testing.do_bench, "cold"))
    # A graph's calls follow one another with no eviction between them.
    interception.rebind(testing.do_bench_cudagraph, _adopted(testing.do_bench_cudagraph, "warm"))
    testing.Mark._run = _labelling(testing.Mark._run)


def labels_of_point(own: "Labels") -> "Labels":
    """Within a `perf_report`, name a timing by its plot, line and x values."""
    if not _points:
        return own
    _points[-1].is_timed = True
    texts = (*filter(None, [own.title]), *own.texts)
    return _points[-1].labels._replace(texts=texts, details=own.details)


def _adopted(original: Callable[..., object], cache: CacheState) -> Callable[..., object]:
    @functools.wraps(original)
    def timer(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        caller = sys._getframe(1)
        if not interception.applies(caller):
            return original(*args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        mode = given.get("return_mode", "mean")
        if mode not in ("mean", *_SUMMARIES):
            return original(*args, **kwargs)  # which refuses it
        times = _time(caller, given["fn"], given.get("grad_to_none"), cache)
        return _summary(times, given.get("quantiles"), mode)

    return timer


def _time(caller: FrameType, fn: Any, grad_to_none: Any, cache: CacheState) -> "Times":
    __tracebackhide__ = True
    from perfsuite.plugin.adopt import adopter, naming, timed_code  # these import torch

    trained = [] if grad_to_none is None else list(grad_to_none)

    def clear_gradients() -> None:
        for tensor in trained:
            tensor.grad = None

    code = timed_code.TimedCode()
    own = naming.Labels(texts=["cudagraph"] if cache == "warm" else [])
    name = adopter.name_for(caller, fn, code.of_function(fn), labels_of_point(own))
    setup = clear_gradients if trained else None
    return adopter.adopt(name, adopter.Timing(fn, code.held, setup=setup, cache=cache))


def _summary(times: "Times", quantiles: Sequence[float] | None, mode: str) -> object:
    import numpy as np

    samples_ms = [seconds * 1e3 for seconds in times.samples_s]
    if quantiles is not None:
        found = np.quantile(samples_ms, list(quantiles)).tolist()
        return found[0] if len(found) == 1 else found
    return times.seconds * 1e3 if mode == "mean" else _SUMMARIES[mode](samples_ms)


def _labelling(run: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(run)
    def run_plot(mark: Any, bench: Any, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        if not interception.applies(sys._getframe(1)):
            return run(mark, bench, *args, **kwargs)
        with patch.object(mark, "fn", functools.partial(_run_point, mark.fn, bench)):
            return run(mark, bench, *args, **kwargs)

    return run_plot


def _run_point(fn: Callable[..., object], bench: Any, /, **given: object) -> object:
    __tracebackhide__ = True
    from perfsuite.plugin.adopt import adopter, naming, values

    line = given[bench.line_arg]
    if not values.is_scalar(line):
        names = zip(bench.line_vals, bench.line_names, strict=False)
        line = next((name for value, name in names if value is line), line)
    variables = {bench.line_arg: line} | {name: given[name] for name in bench.x_names}
    settings = {name: given[name] for name in sorted(given.keys() - variables.keys())}
    point = _Point(naming.Labels(bench.plot_name or values.name_of(fn), (), variables, settings))
    # Each line gets the same inputs, whichever points came before.
    seed_generators(zlib.crc32(values.text_of([given[name] for name in bench.x_names]).encode()))
    _points.append(point)
    try:
        result = fn(**given)
    finally:
        _points.pop()
    if not point.is_timed:
        name = adopter.name_for(sys._getframe(1), fn, "", point.labels)
        adopter.leave(name, "this point of the plot called no timer that perfsuite adopts")
    return result
