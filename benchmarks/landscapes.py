"""Made-up kernels, with and without cliffs, and a simulated GPU that times them.

A shape's time is a formula. Its noise is real: each shape borrows the rounds of one recorded case,
and each visit those of one recorded run, as shares of that case's time over all its runs.
Two harsher kinds are made up: that noise ten times over, and a busy machine.
"""

import functools
import math
import random
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

from hypothesis import strategies as st

from benchmarks.recorded_rounds import FOLDER, METHOD, load
from perfsuite.cliffs.cliff import Observation, Timing, drop
from perfsuite.cliffs.search import CliffSearch
from perfsuite.cliffs.shape_space import Decode
from perfsuite.cliffs.shapes import Shape
from perfsuite.hardware.work import Work
from perfsuite.model.records import Record, Round
from perfsuite.plugin.cliffs.strategies import decoder

# With these a look of one round takes 0.1 s, and five rounds take 0.3 s, as a case on an H100 does.
BUILD_S, ROUND_S = 0.05, 0.05
FACTOR = 1.3
SPELL_ROUNDS = 4
SMS = 132


class Landscape(NamedTuple):
    """A matrix product, whose shape is (m, n, k) or just n. `penalty` multiplies its time."""

    shapes: st.SearchStrategy[Any]
    penalty: Callable[[int, int, int], float] = lambda m, n, k: 1
    loudness: float = 1  # the power to which the recorded noise is raised
    busy_share: float = 0  # of the time, in spells when all is slower and no control shows it

    def work(self, shape: Any) -> Work:
        m, n, k = _sizes(shape)
        return Work(flops=2 * m * n * k, bytes=2 * (m * k + k * n + m * n))

    def true_drop(self, fast: Any, slow: Any) -> float:
        def look(shape: Any) -> Observation:
            work = self.work(shape)
            return Observation(self.time_us(shape), work=(work.flops, work.bytes))

        return drop(look(fast), look(slow))

    def time_us(self, shape: Any) -> float:
        work = self.work(shape)
        roof_us = math.hypot(work.flops / 700e6, work.bytes / 3e6)
        return (3 + roof_us) * self.penalty(*_sizes(shape))


def _sizes(shape: Any) -> tuple[int, int, int]:
    return shape if isinstance(shape, tuple) else (4096, shape, 4096)


def where(holds: Callable[[int, int, int], object], times: float = 1.7):
    return lambda m, n, k: times if holds(m, n, k) else 1


def waves(m: int, n: int, k: int) -> float:
    """Tiles of 128 by 256 run in whole waves, one tile an SM."""
    tiles = math.ceil(m / 128) * math.ceil(n / 256)
    return math.ceil(tiles / SMS) * SMS / (m * n / 128 / 256)


def eights(low: int, high: int) -> st.SearchStrategy[int]:
    return st.integers(low // 8, high // 8).map(lambda count: 8 * count)


ANY_N, N_BY_8 = st.integers(256, 8192), eights(256, 8192)
ANY_MNK, MNK_BY_8 = st.tuples(*[ANY_N] * 3), st.tuples(*[N_BY_8] * 3)

PLANTED = {
    "n: slow unless n % 16 = 0": Landscape(ANY_N, where(lambda m, n, k: n % 16)),
    "n: slow if n % 1024 = 0": Landscape(ANY_N, where(lambda m, n, k: n % 1024 == 0)),
    "n: slow from 2049 to 2080": Landscape(ANY_N, where(lambda m, n, k: 2048 < n <= 2080)),
    "n: slow from 5011 to 5040": Landscape(ANY_N, where(lambda m, n, k: 5010 < n <= 5040)),
    "m, n, k: slow unless n and k % 16 = 0": Landscape(
        ANY_MNK, where(lambda m, n, k: n % 16 or k % 16)
    ),
    "m, n, k: slow if k % 1024 = 0": Landscape(ANY_MNK, where(lambda m, n, k: k % 1024 == 0)),
    "m, n, k: slow from n = 5011 to 5040": Landscape(
        ANY_MNK, where(lambda m, n, k: 5010 < n <= 5040)
    ),
    "m, n, k by 8: 1.4× past k = 3000": Landscape(MNK_BY_8, where(lambda m, n, k: k > 3000, 1.4)),
    "m, n, k by 8: slow if m < 1000 and k > 7000": Landscape(
        MNK_BY_8, where(lambda m, n, k: m < 1000 and k > 7000)
    ),
    "n: slow from 5011 to 5040, 10× the noise": Landscape(
        ANY_N, where(lambda m, n, k: 5010 < n <= 5040), loudness=10
    ),
    "n: slow from 5001 to 5200, on a busy machine": Landscape(
        ANY_N, where(lambda m, n, k: 5000 < n <= 5200), busy_share=0.3
    ),
    "m, n, k by 8: whole waves": Landscape(st.tuples(*[eights(1536, 8192)] * 3), waves),
}
SMOOTH = {
    "n: a launch-bound ramp": Landscape(st.integers(1, 8192)),
    "n: the same, 10× the noise": Landscape(st.integers(1, 8192), loudness=10),
    "n: the same, on a busy machine": Landscape(st.integers(1, 8192), busy_share=0.3),
    "m, n, k: a launch-bound ramp": Landscape(st.tuples(*[st.integers(1, 4096)] * 3)),
    "m, n, k: powers of two": Landscape(st.tuples(*[st.integers(0, 13).map(lambda p: 2**p)] * 3)),
    "m, n, k by 8: 3× slower by degrees": Landscape(
        MNK_BY_8, lambda m, n, k: 1 + 2 / (1 + (3000 / k) ** 4)
    ),
    "m, n, k: steps of 1.2×, under the factor": Landscape(
        ANY_MNK, where(lambda m, n, k: n % 16, 1.2)
    ),
}


@functools.cache
def recorded_noise() -> list[list[list[float]]]:
    """Return, for each case of the most recorded H100, each run's rounds over the case's median."""
    card = max((FOLDER / "h100-80gb-hbm3").iterdir(), key=lambda one: len(list(one.iterdir())))
    runs = list(map(load, sorted(card.iterdir())))
    noise = []
    for name in sorted(set.intersection(*map(set, runs))):
        middle = median(run[name].time_us for run in runs)
        noise.append([[time_us / middle for time_us in run[name].times_us] for run in runs])
    return noise


@functools.cache
def cached_decoder(shapes: st.SearchStrategy[Any]) -> Decode:
    return functools.lru_cache(maxsize=2**16)(decoder(shapes))


class Card:
    """Times a landscape, on a clock of its own."""

    def __init__(self, landscape: Landscape, seed: int = 0) -> None:
        self.landscape, self.seed = landscape, seed
        self._draw = random.Random(seed)
        self._noise: dict[Shape, list[list[float]]] = {}
        self._busy = False
        self.now = 0.0

    def probe(self, shape: Shape, rounds: int) -> Timing:
        self.now += BUILD_S
        runs = self._noise.setdefault(shape, self._draw.choice(recorded_noise()))
        shares = self._draw.choices(self._draw.choice(runs), k=rounds)
        time_us = self.landscape.time_us(shape.value)
        record = Record(
            module="made_up",
            test="test_cliffs",
            name=None,
            device="simulated",
            card="simulated",
            method=METHOD,
            inputs="",
            work=self.landscape.work(shape.value),
            rounds=tuple(self._round(time_us * share**self.landscape.loudness) for share in shares),
        )
        return Timing(record)

    def _round(self, time_us: float) -> Round:
        self.now += ROUND_S
        if self._draw.random() < 1 / SPELL_ROUNDS:
            self._busy = self._draw.random() < self.landscape.busy_share
        return Round(time_us * (self._draw.uniform(1.5, 2.5) if self._busy else 1))

    def search(self, seconds: float = 60, factor: float = FACTOR) -> CliffSearch:
        return CliffSearch(
            cached_decoder(self.landscape.shapes),
            self.probe,
            lambda: self.now,
            seconds=seconds,
            factor=factor,
            seed=self.seed,
        )
