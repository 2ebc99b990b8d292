"""Fits one case's log times with a level that moves in steps and ramps, and an offset a GPU.

It is generalised least squares. Each move must earn a penalty, and they are chosen greedily. The
fit only proposes: whether a move is a change is for the judge to say.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# With fewer GPUs, nothing is assumed of how they differ, so each is compared only with itself.
GPUS_OF_A_FLEET = 8

# A step is the best of all the places where it could lie, so it needs more than the judge asks.
STEP_ERRORS = 5
_STEP_PENALTY, _RAMP_PENALTY = STEP_ERRORS**2, 10  # in units of the noise's variance
_AS_LIKELY = 9  # a place for a step that fits within this of the best cannot be ruled out
_SHORTEST_RAMP = 5
_MAX_MOVES = 40
_OUTLIER = 4  # standard deviations
_PRIOR_RUNS = 4
_FEW_GPUS = 12


class Move(NamedTuple):
    """The level leaves its old value after run `start`, and has its new one at run `end`."""

    start: int
    end: int

    @property
    def is_step(self) -> bool:
        return self.end == self.start + 1


class Fit(NamedTuple):
    level: Floats  # on the average GPU
    offsets: Floats  # of each run's GPU
    sizes: dict[Move, float]
    brackets: dict[Move, Move]  # for each step, the runs that are surely before and after it


def noise(differences: Floats, tolerance: float) -> float:
    """Return one run's standard deviation, from differences that steps hardly touch."""
    sizes = np.abs(differences) / np.sqrt(2)
    if len(sizes):
        typical = np.quantile(sizes, 0.75, method="lower") / 1.15
        # A case may hop between two close levels, so all that the tolerance allows is noise.
        sizes = sizes[sizes <= max(_OUTLIER * typical, tolerance / np.sqrt(2))]
    # A few runs can agree by chance, so they start from the noise that the tolerance allows for.
    squares = sizes @ sizes + _PRIOR_RUNS * (tolerance / 4) ** 2
    return max(float(np.sqrt(squares / (len(sizes) + _PRIOR_RUNS))), tolerance / 20)


def spikes(logs: Floats, tolerance: float) -> NDArray[np.bool_]:
    """Mark the runs that lie far to one side of both their neighbours."""
    rises = np.diff(logs)
    far = np.sign(rises) * (np.abs(rises) > _far(rises, tolerance))
    found = np.zeros(len(logs), dtype=bool)
    found[1:-1] = far[:-1] * far[1:] < 0
    return found


def far_from(logs: Floats, tolerance: float) -> float:
    """Return how far from the level of these runs another must lie to be an outlier."""
    return _OUTLIER * noise(np.diff(logs), tolerance)


def _far(rises: Floats, tolerance: float) -> float:
    return _OUTLIER * 2**0.5 * noise(rises, tolerance)


def fit(logs: Floats, gpus: Indices, tolerance: float) -> Fit:
    problem = _Problem(logs, gpus, tolerance)
    # A stretch that soon ends hardly shows in a single step, so the plain jumps are tried first.
    rises = np.abs(np.diff(logs))
    largest, far = np.argsort(-rises)[:_MAX_MOVES], _far(rises, tolerance)
    moves = [Move(int(run), int(run) + 1) for run in largest if rises[run] > far]
    moves = problem.revised(moves, moves[::-1])
    for _ in range(_MAX_MOVES):
        if not (move := _Search(problem, moves).best()):
            break
        nearest = sorted(moves, key=lambda other: (other.is_step, abs(sum(other) - sum(move))))
        moves = problem.revised([*moves, move], [*nearest[:2], move] if moves else [])
    return problem.solved(problem.revised(moves, moves if len(moves) > 1 else []))


class _Problem:
    """The runs, scaled so that their errors are independent and of unit variance."""

    def __init__(self, logs: Floats, gpus: Indices, tolerance: float) -> None:
        self.logs, self.runs = logs, np.arange(len(logs))
        _, self._gpus, counts = np.unique(gpus, return_inverse=True, return_counts=True)
        self._order = np.argsort(self._gpus, kind="stable")
        self._firsts = np.cumsum(counts) - counts
        self._noise, between = self._stdevs(len(counts), tolerance)
        own = self._noise**2 / (self._noise**2 + counts * between**2)
        self._offset_weights, self._root_weights = (1 - own) / counts, (1 - own**0.5) / counts
        self.values = self.whitened(logs - logs.mean())
        later = np.empty(len(logs))  # runs on the same GPU
        later[self._order] = np.repeat(self._firsts + counts, counts) - self.runs - 1
        added = 1 - self._offset_weights[self._gpus] * (2 * later + 1)
        self.step_norms = self.step_products(added / self._noise**2)

    def _stdevs(self, gpu_count: int, tolerance: float) -> tuple[float, float]:
        """Return the standard deviations from run to run and from GPU to GPU."""
        rises = np.diff(self.logs)
        repeats = np.diff(self.logs[self._order])[np.diff(self._gpus[self._order]) == 0]
        if gpu_count < GPUS_OF_A_FLEET:
            return noise(repeats, tolerance), 10.0
        whole = noise(rises[np.diff(self._gpus) != 0], tolerance)
        within = min(noise(repeats, tolerance), whole)
        # A few GPUs may agree by chance, so their deviation is widened as by Student's t.
        widening = 1 + (_FEW_GPUS / (gpu_count - 1)) ** 2
        return within, (max(whole**2 - within**2, within**2 / 4) * widening) ** 0.5

    def _by_gpu(self, rows: Floats, weights: Floats) -> Floats:
        sums = np.add.reduceat(rows[..., self._order], self._firsts, axis=-1)
        by_run: Floats = (sums * weights)[..., self._gpus]
        return by_run

    def whitened(self, rows: Floats) -> Floats:
        return (rows - self._by_gpu(rows, self._root_weights)) / self._noise

    def step_products(self, rows: Floats) -> Floats:
        """Multiply by every step at once. Item k is for the step from run k to the next."""
        return np.cumsum(rows[..., :0:-1], axis=-1)[..., ::-1]

    def shapes(self, moves: Sequence[Move]) -> Floats:
        starts, ends = np.array(moves, dtype=float).reshape(-1, 2).T[..., None]
        shapes: Floats = np.clip((self.runs - starts) / (ends - starts), 0, 1)
        return shapes

    def design(self, moves: Sequence[Move]) -> Floats:
        return np.vstack([np.ones(len(self.logs)), self.shapes(moves)])

    def revised(self, moves: Sequence[Move], chosen: Sequence[Move]) -> list[Move]:
        """Place each of `chosen` afresh, given the rest, or drop it."""
        kept = list(moves)
        for move in chosen:
            kept.remove(move)
            kept += filter(None, [_Search(self, kept).best(move)])
        return sorted(kept)

    def solved(self, moves: Sequence[Move]) -> Fit:
        design = self.design(moves)
        sizes = np.linalg.lstsq(self.whitened(design).T, self.values, rcond=None)[0]
        level = sizes @ design + self.logs.mean()
        brackets = {
            move: _Search(self, [other for other in moves if other != move]).bracket(move)
            for move in moves
            if move.is_step
        }
        offsets = self._by_gpu(self.logs - level, self._offset_weights)
        return Fit(level, offsets, dict(zip(moves, sizes[1:].tolist(), strict=True)), brackets)


class _Search:
    """Looks for one more move. A gain is the fall in the sum of squares."""

    def __init__(self, problem: _Problem, others: Sequence[Move]) -> None:
        self._problem = problem
        self._basis = np.linalg.qr(problem.whitened(problem.design(others)).T)[0].T
        self._rest = problem.values - (self._basis @ problem.values) @ self._basis
        products = problem.step_products(problem.whitened(np.vstack([self._rest, self._basis])))
        self._step_gains = _gains(products[0], problem.step_norms, products[1:])

    def best(self, previous: Move | None = None) -> Move | None:
        if not len(self._step_gains):
            return None
        run = int(self._step_gains.argmax())
        step, gain = Move(run, run + 1), self._step_gains[run]
        if gain > _STEP_PENALTY / 2:
            ramp, ramp_gain = self._ramp(previous if previous and not previous.is_step else step)
            if ramp_gain - _RAMP_PENALTY > max(gain, _STEP_PENALTY):
                return ramp
        return step if gain > _STEP_PENALTY else None

    def bracket(self, step: Move) -> Move:
        likely = np.flatnonzero(self._step_gains >= self._step_gains[step.start] - _AS_LIKELY)
        return Move(int(likely[0]), int(likely[-1]) + 1)

    def _ramp(self, move: Move) -> tuple[Move, float]:
        last, best = len(self._rest) - 1, 0.0
        reaches = [0, *(sign * 2**power for power in range(last.bit_length()) for sign in (1, -1))]
        while True:
            tried = {
                Move(max(move.start - early, 0), min(move.end + late, last))
                for reach in reaches
                for early, late in ((reach, 0), (0, reach), (reach, reach))
            }
            ramps = sorted(one for one in tried if one.end - one.start >= _SHORTEST_RAMP)
            rows = self._problem.whitened(self._problem.shapes(ramps))
            gains = _gains(rows @ self._rest, (rows**2).sum(axis=1), self._basis @ rows.T)
            if not ramps or gains.max() <= best + 0.1:
                return move, best
            move, best = ramps[gains.argmax()], float(gains.max())


def _gains(products: Floats, norms: Floats, overlaps: Floats) -> Floats:
    unexplained = norms - (overlaps**2).sum(axis=0)
    # What the other moves already explain leaves only rounding errors.
    gains: Floats = products**2 / np.where(unexplained > 1e-9 * norms + 1e-6, unexplained, np.inf)
    return gains
