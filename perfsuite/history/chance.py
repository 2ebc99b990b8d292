"""Allows for the number of cases: of many that have two speeds, one has its slow runs last."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from perfsuite.history.series import Series
from perfsuite.history.splits import Split, revision

_FALSE_DISCOVERY_RATE = 0.01
# Two times from one revision are themselves a sign of two speeds, so they need three runs each.
_ORDERS_OF_ONE_REVISION = math.comb(6, 3)
_AS_FAR = 0.75


class Chance:
    def __init__(self, all_series: Iterable[Series]) -> None:
        self._excursions: dict[str, dict[Series, float]] = defaultdict(dict)  # by timer
        self._steps = Counter[object]()
        for series in all_series:
            self._excursions[series.timer][series] = _excursion(series)
            self._steps.update(
                series.points[series.kept[one.end]].run for one in series.large_steps()
            )

    def explains(self, series: Series, split: Split, size: float, since: int = 0) -> bool:
        """Tell whether the runs from `since` on could have fallen into this order by chance.

        Each other case that went as far and came back had one chance in all the orders of its runs.
        """
        middle = (split.good + split.bad + 1) // 2
        before, after = middle - max(split.old[0], since), split.new[-1] + 1 - middle
        orders = math.comb(max(before, 0) + max(after, 0), max(after, 0))
        good, bad = series.points[split.good], series.points[split.bad]
        if good.run.commit and revision(good) == revision(bad) and orders < _ORDERS_OF_ONE_REVISION:
            return True
        others = self._excursions[series.timer].items()
        erratic = sum(far > _AS_FAR * abs(size) for one, far in others if one is not series)
        found_together = max(self._steps[series.points[split.first].run], 1)
        return erratic > _FALSE_DISCOVERY_RATE * found_together * orders


def _excursion(series: Series) -> float:
    """Return how far its time ever went and came back."""
    logs, farthest = series.logs - series.offsets, 0.0
    for values in (logs, -logs):
        before, after = (np.minimum.accumulate(values[::way])[::way] for way in (1, -1))
        farthest = max(farthest, float((values - np.maximum(before, after)).max()))
    return farthest
