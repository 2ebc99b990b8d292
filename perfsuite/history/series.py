"""One case's comparable runs: their fitted level, and which of them are outliers."""

import math
from collections.abc import Sequence

import numpy as np

from perfsuite.history import fit
from perfsuite.history.fit import Floats, Indices, Move
from perfsuite.history.log import DataPoint
from perfsuite.judge.timing import tolerance_of

MIN_RUNS = 3  # on each side of a change point, or two if it is `LARGE`
LARGE = 4  # tolerances
MAX_RUNS = 60  # on a side
_MAX_REFITS, _MAX_OUTLIERS_IN_A_ROW = 12, 7
_BY_CHANCE = 1e-4  # the probability that one case's outliers ever line up into a change
_RECENT, _OFTEN = 14, 3  # runs


class Series:
    """The fit and its moves index `kept`, the runs that are no outliers."""

    def __init__(self, points: Sequence[DataPoint], tolerance: float | None) -> None:
        self.points, self.timer = points, points[-1].timing.method.timer
        self.tolerance = tolerance_of(points[-1].timing, tolerance)
        self.limit = math.log1p(self.tolerance)
        self.logs = np.log([point.time_us for point in points])
        self.gpus = np.unique([point.card for point in points], return_inverse=True)[1]
        self._keep(np.flatnonzero(~fit.spikes(self.logs, self.limit)))
        for _ in range(_MAX_REFITS):
            sides = (self.outlying_side(step, self.fit.level) for step in self.large_steps())
            if not (short := [side for side in sides if 0 < len(side) <= _MAX_OUTLIERS_IN_A_ROW]):
                break
            self._keep(np.delete(self.kept, min(short, key=self._typicality)))

    def _keep(self, kept: Indices) -> None:
        self.kept = kept
        self.fit = fit.fit(self.logs[kept], self.gpus[kept], self.limit)
        previous = np.maximum(np.searchsorted(kept, np.arange(len(self.logs)), "right") - 1, 0)
        by_gpu = np.zeros(self.gpus.max() + 1)
        by_gpu[self.gpus[kept]] = self.fit.offsets
        self.levels, self.offsets = self.fit.level[previous], by_gpu[self.gpus]
        self.residuals = self.logs - self.levels - self.offsets

    def _typicality(self, side: range) -> tuple[int, float]:
        """Sort first the side that is likeliest to be outliers: the shortest, the most unusual."""
        distance = abs(
            self.logs[self.kept[side]].mean() - np.quantile(self.logs, 0.5, method="lower")
        )
        return len(side), -float(distance)

    @property
    def outliers(self) -> frozenset[int]:
        return frozenset(range(len(self.logs))).difference(self.kept.tolist())

    def large_steps(self) -> list[Move]:
        sizes = self.fit.sizes.items()
        return [move for move, size in sizes if move.is_step and abs(size) > self.limit / 2]

    def outlying_side(self, move: Move, level: Floats) -> range:
        """Return the side of a move that outlying runs or GPUs could explain, or no runs."""
        before, after = sides_of(move, level)
        size = level[move.end] - level[move.start]
        found = []
        for side, other, way in ((after, before, size), (before, after, -size)):
            gpus = self.gpus[self.kept[side]]
            known = np.isin(gpus, self.gpus[self.kept[other]])
            # Runs on a GPU that the other side lacks share that GPU's offset, so they count once.
            runs, other_gpus = int(known.sum()), len(set(gpus[~known]))
            least = 2 if runs and abs(size) > LARGE * self.limit else MIN_RUNS
            on_any, on_own = (
                outlier_share(np.delete(residuals, self.kept[side]), way)
                for residuals in (self.logs - self.levels, self.residuals)
            )
            chance = on_own**runs * on_any**other_gpus * len(self.logs)
            if runs + other_gpus < least or chance > _BY_CHANCE:
                found.append(side)
        return min(found, key=self._typicality, default=range(0))

    def at_level(self, anchor: int, way: int) -> list[int]:
        """List the kept runs from `anchor` on, backwards or forwards, that share its level."""
        moved = np.abs(self.fit.level - self.fit.level[anchor])[anchor::way][:MAX_RUNS]
        # On a ramp hardly any do, so a side takes its nearest runs up to the next step.
        may_end = (np.diff(moved, prepend=0) > self.limit / 2) | (np.arange(len(moved)) >= MIN_RUNS)
        beyond = np.flatnonzero((moved > self.limit / 4) & may_end)
        return sorted(self.kept[anchor::way][: beyond[0] if len(beyond) else len(moved)].tolist())

    @property
    def often_slower(self) -> bool:
        """Tell whether several recent runs were far slower than their level and than most runs."""
        usual = max(float(np.quantile(self.residuals, 0.5, method="lower")), 0)
        return bool((self.residuals[-_RECENT:] > usual + LARGE * self.limit).sum() >= _OFTEN)


def sides_of(move: Move, level: Floats) -> tuple[range, range]:
    """Return the runs around a move that are nearer its old level, and nearer its new."""
    old, new = level[move.start], level[move.end]
    moved = (level - (old + new) / 2) * (new - old) > 0
    middle = move.start + max(int(moved[move.start :].argmax()), 1)
    earlier, later = np.flatnonzero(moved[: move.start]), np.flatnonzero(~moved[move.end :])
    first = earlier[-1] + 1 if len(earlier) else 0
    return range(first, middle), range(middle, move.end + later[0] if len(later) else len(level))


def outlier_share(residuals: Floats, size: float) -> float:
    """Return the share of runs that went half of `size` its way. A single outlier is ignored."""
    outliers = int((residuals * np.sign(size) > abs(size) / 2).sum())
    return max(outliers - 1, 0) / max(len(residuals), 1)
