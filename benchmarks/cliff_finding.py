"""How often a minute's search finds a planted cliff, and how often one that is not there.

python -m benchmarks.cliff_finding [SEEDS]

All is simulated: see landscapes.py. Beside the search are plain random sampling, and Hypothesis's
own engine with `target` on the time for each FLOP. Those two spend the whole minute on single
rounds, and are credited with a find as soon as they have timed two shapes within 10% of each other
that differ by the factor. They need not reduce or confirm it.
"""

import random
import sys
from collections.abc import Callable
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

import hypothesis

from benchmarks.landscapes import FACTOR, PLANTED, SMOOTH, Card, Landscape, cached_decoder
from perfsuite.cliffs.cliff import Observation, drop, look_at
from perfsuite.cliffs.search import CLOSE
from perfsuite.cliffs.shapes import Shape, distance, shape_of

SECONDS = 60
MAX_DRAWS = 3000  # for a strategy that has few shapes


class Trial(NamedTuple):
    pair: tuple[Any, Any] | None  # the fast and the slow shape of its first find
    seconds: float
    inconclusive: bool = False


def by_search(card: Card) -> Trial:
    search = card.search(SECONDS)
    search.run(until=lambda: search.finds)
    pair = next(((find.edge.fast.value, find.edge.slow.value) for find in search.finds), None)
    return Trial(pair, card.now, not pair and bool(search.doubt or search.unconfirmed))


class FinishedError(BaseException):  # an ordinary error would have Hypothesis shrink it
    pass


class Sampler:
    """Times each shape that it is given once, until two make a cliff or the time is up."""

    def __init__(self, card: Card) -> None:
        self._card, self._seen = card, dict[Shape, Observation]()
        self.pair = None

    def cost(self, value: Any) -> float:
        shape, seen = shape_of(value), self._seen
        if shape not in seen:
            seen[shape] = look_at(self._card.probe(shape, 1))
            for other in (other for other in seen if distance(shape, other) <= CLOSE):
                for fast, slow in ((shape, other), (other, shape)):
                    if drop(seen[fast], seen[slow]) >= FACTOR:
                        self.pair = fast.value, slow.value
        if self.pair or self._card.now >= SECONDS:
            raise FinishedError
        return seen[shape].time_us / self._card.landscape.work(value).flops


def by_chance(card: Card) -> Trial:
    sampler, draw = Sampler(card), random.Random(card.seed)
    with suppress(FinishedError):
        for _ in range(MAX_DRAWS):
            value, _ = cached_decoder(card.landscape.shapes)(draw.randbytes(256))
            sampler.cost(value)
    return Trial(sampler.pair, card.now)


def by_target(card: Card) -> Trial:
    sampler = Sampler(card)

    @hypothesis.seed(card.seed)
    @hypothesis.settings(
        max_examples=600,  # a minute of looks, so that it paces its drawing and climbing to that
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(card.landscape.shapes)
    def climb(value: Any) -> None:
        hypothesis.target(sampler.cost(value))

    with suppress(FinishedError):
        climb()
    return Trial(sampler.pair, card.now)


def cell(method: Callable[[Card], Trial], landscape: Landscape, seeds: range) -> str:
    trials = [method(Card(landscape, seed)) for seed in seeds]
    finds = [trial for trial in trials if trial.pair]
    real = [trial for trial in finds if landscape.true_drop(*trial.pair) >= FACTOR]
    parts = [f"{len(real)} in {median(t.seconds for t in real):.0f} s" if real else "0"]
    if false := len(finds) - len(real):
        parts.append(f"{false} false")
    if inconclusive := sum(trial.inconclusive for trial in trials):
        parts.append(f"{inconclusive} inconclusive")
    return ", ".join(parts)


def main(count: int) -> None:
    seeds = range(2000, 2000 + count)  # none that the search was tuned on
    print(f"Finds in {count} simulated searches of {SECONDS} s, and their median time.")
    for title, landscapes in (("Planted", PLANTED), ("No cliff", SMOOTH)):
        print(f"\n| {title} | perfsuite | Random | `hypothesis.target` |\n|---|---|---|---|")
        for name, landscape in landscapes.items():
            cells = (cell(method, landscape, seeds) for method in (by_search, by_chance, by_target))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
