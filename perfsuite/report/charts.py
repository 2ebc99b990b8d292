"""The axes of the plots in templates/charts.html.

A plot is SVG that is placed by percentages and coloured by the page's style. So it fits any width
with its text at one size, and follows the reader's theme, as a plotting library's picture cannot.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

_TICKS = 5
_PADDING = 0.06


class Axis(NamedTuple):
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...] = ()  # each value with its text
    label: str = ""
    log: bool = False

    def at(self, value: float) -> float:
        """Return how far along a value lies, from 0 to 100."""
        scale = math.log if self.log else float
        low, high = scale(self.low), scale(self.high)
        return round(100 * (scale(value) - low) / (high - low), 2)


def linear_axis(values: Iterable[float], label: str = "") -> Axis:
    """Span some values, with ticks at round numbers."""
    ordered = sorted(values)
    low, high = ordered[0], ordered[-1]
    margin = max((high - low) * _PADDING, abs(high) * 0.001) or 1
    low, high = low - margin, high + margin
    power = math.floor(math.log10((high - low) / _TICKS))
    step = next(s for s in (m * 10.0**power for m in (1, 2, 5, 10)) if s * _TICKS >= high - low)
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    marks = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(low, high, tuple((mark, f"{mark:.{decimals}f}") for mark in marks), label)


def log_axis(values: Iterable[float], label: str = "") -> Axis:
    """Span some positive values, with ticks at powers of ten."""
    logs = sorted(map(math.log10, values))
    low, high = logs[0] - 0.2, logs[-1] + 0.2
    if math.floor(high) <= math.ceil(low):  # too narrow for two ticks
        low, high = math.floor(low), math.ceil(high)
    powers = range(math.ceil(low), math.floor(high) + 1)
    ticks = tuple((10.0**power, f"{10.0**power:g}") for power in powers[:: len(powers) // 9 + 1])
    return Axis(10.0**low, 10.0**high, ticks, label, log=True)
