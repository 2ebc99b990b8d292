"""`--perf-explain` for the parts of a call: its kernels and its host time."""

import math
from collections.abc import Iterator

from perfsuite.judge.host import MIN_GROWTH_US
from perfsuite.model.arithmetic import HostArithmetic, KernelArithmetic, KernelGrowth
from perfsuite.units import counted, figure, first_few, percent

_FINDINGS = {"slower": "slower", "moved": "the time only moved", "unproven": "unproven"}


def of_kernels(found: KernelArithmetic) -> Iterator[tuple[str, str]]:
    yield (
        "kernels",
        f"{found.judged} judged, from {figure(found.least_us)} µs; "
        f"{len(found.grown)} over {percent(found.tolerance)}",
    )
    if found.grown:
        yield "given back", f"{figure(found.given_back_us)} µs by the other kernels"
    for one in found.grown:
        together = f"{counted(len(one.names), 'kernel')} whose launches changed: "
        yield "kernel", (together if len(one.names) > 1 else "") + first_few(one.names)
        yield from (("", text) for text in _of_kernel(one, found.tolerance))


def _of_kernel(one: KernelGrowth, tolerance: float) -> Iterator[str]:
    figures, change = one.figures, one.figures.difference
    yield (
        f"100 × ln({change.new.time_us:.6g} ÷ {change.old.time_us:.6g}) = "
        f"{100 * change.estimate:+.2f}"
    )
    yield (
        f"slower above {100 * figures.expected.high:+z.2f} + "
        f"max({100 * math.log1p(tolerance):.2f}, "
        f"{figures.z:.2f} × {100 * change.error:.3f} with the controls' error) = "
        f"{100 * figures.slower_above:+.2f}"
    )
    net = "" if one.net_us is None else f"{one.net_us:.6g} µs net of what was given back: "
    yield net + _FINDINGS[one.finding]


def of_host(found: HostArithmetic) -> Iterator[tuple[str, str]]:
    figures, change = found.figures, found.figures.difference
    old_us = change.old.time_us
    waited = (
        f", without {figure(found.waited_us)} µs of waiting for the GPU" if found.waited_us else ""
    )
    yield (
        "host",
        f"{figure(old_us)} → {figure(change.new.time_us)} µs{waited}; lower quartile "
        f"{figure(found.quartile_us)} µs; CPU control ×{found.control_ratio:.3f}",
    )
    if not found.same_cpu:
        yield "", "not judged, as the sides ran on different models of CPU"
        return
    yield (
        "",
        f"slower above max({figure(old_us)} × {math.exp(figures.slower_above):.3f}, "
        f"{figure(old_us)} × {math.exp(figures.expected.high):.3f} + {MIN_GROWTH_US}) = "
        f"{figure(found.limit_us)} µs",
    )
