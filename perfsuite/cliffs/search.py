"""The search: sample the shapes, follow the steepest pairs to an edge, and confirm it."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from perfsuite.cliffs import seed_shapes
from perfsuite.cliffs.cliff import Edge, Evidence, Form, best_of
from perfsuite.cliffs.observations import FURTHEST, Looks, OutOfTimeError, Probe
from perfsuite.cliffs.shape_space import Decode, ShapeSpace
from perfsuite.cliffs.shapes import Shape, distance, lies_between, moved
from perfsuite.judge.sampling import ROUNDS_PER_BATCH
from perfsuite.model.searches import Doubt

# Within this, a drop that is spread over the shapes between is a cliff all the same.
CLOSE = math.log(1.1)
_MIN_SHAPES = 20
_MAX_DISTURBED = 0.1
_REPEATS_WHEN_EXHAUSTED = 400
# The end of the budget is kept for candidates: a share of it, or enough visits for one.
_MIN_RESERVE, _MAX_RESERVE, _VISITS_PER_CANDIDATE = 0.08, 0.5, 40
_WEAK_SHARE, _SHARE_WHEN_NOISY = 0.4, 3  # for candidates, of the time spent on seed shapes
_CANDIDATES_PER_SHAPE = 2
_TRIES_BETWEEN = 64  # a builder that turns a shape away costs little
_TRIES_TO_DEEPEN, _MAX_TRIES_TO_DEEPEN = 3, 8
_GAIN = 1.03
_MIN_PERIOD_BITS = 4


class Find(NamedTuple):
    edge: Edge
    evidence: Evidence


class CliffSearch:
    def __init__(
        self,
        decode: Decode,
        probe: Probe,
        clock: Callable[[], float],
        *,
        seconds: float,
        factor: float,
        seed: int,
    ) -> None:
        self._clock, self._start = clock, clock()
        self._seconds, self.factor = seconds, factor
        self._draw = random.Random(seed)
        self._space = ShapeSpace(decode, self._draw)
        self.observations = Looks(probe, lambda: self.elapsed >= seconds, factor)
        self.finds: list[Find] = []
        self.unconfirmed: list[Edge] = []
        self.exhausted = False
        self._edges: list[Edge] = []  # those that need no second visit, the shallow ones too
        self._followed: Counter[Shape] = Counter()
        self._current: Edge | None = None

    @property
    def elapsed(self) -> float:
        return self._clock() - self._start

    @property
    def doubt(self) -> Doubt | None:
        looks = self.observations
        if looks.disturbances.total() > _MAX_DISTURBED * looks.visits:
            return Doubt("disturbed", looks.disturbances.most_common(1)[0][0])
        if len(looks.seen) < _MIN_SHAPES and not self.exhausted:
            return Doubt("few_shapes")
        return None if looks.compared_any else Doubt("no_close_shapes")

    def run(self, until: Callable[[], object] = lambda: False) -> None:
        """Search to the end of the budget or of the shapes, or `until` something is so."""
        try:
            for candidate in self._candidates():
                if self._is_unexplained(candidate):
                    self._follow(candidate)
                self._current = None
                if until():
                    break
        except OutOfTimeError:
            left = (
                self._current,
                *iter(lambda: self.observations.take_candidate(weak=False), None),
            )
            self.unconfirmed += [
                pair
                for pair in filter(None, left)
                if self._is_cliff(pair) and (pair is self._current or self._is_unexplained(pair))
            ]

    def _candidates(self) -> Iterator[Edge]:
        """Time the seed shapes, and give the candidates as much time as those."""
        shapes, seeding_s = seed_shapes.generate(self._space, self._draw), 0.0
        while not self.exhausted and self.elapsed < self._seconds - self._reserve_s():
            following_s = self.elapsed - seeding_s
            weak = following_s < _WEAK_SHARE * seeding_s and not self.observations.noisy
            # On a noisy machine most candidates are strays, which must not pile up for the end.
            turn = following_s < seeding_s * (_SHARE_WHEN_NOISY if self.observations.noisy else 1)
            if turn and (candidate := self.observations.take_candidate(weak=weak)):
                yield candidate
                continue
            shape = next(
                filter(self.observations.is_new, islice(shapes, _REPEATS_WHEN_EXHAUSTED)), None
            )
            self.exhausted = shape is None
            if shape:
                self.observations.look(shape)
            seeding_s = self.elapsed - following_s
        yield from iter(lambda: self.observations.take_candidate(weak=self.exhausted), None)

    def _reserve_s(self) -> float:
        if (
            self.observations.visits < _MIN_SHAPES
        ):  # the first ones compile, and say little of the rest
            return 0
        share = _VISITS_PER_CANDIDATE * self.elapsed / self.observations.visits / self._seconds
        return self._seconds * min(max(share, _MIN_RESERVE), _MAX_RESERVE)

    def _is_unexplained(self, candidate: Edge) -> bool:
        explained = any(edge.explains(candidate) for edge in self._edges_for(candidate))
        return not explained and self._followed[candidate.slow] < _CANDIDATES_PER_SHAPE

    def _edges_for(self, pair: Edge) -> list[Edge]:
        """List the edges that could explain a pair. None under the factor hides one over it."""
        least = self.factor if pair.drop >= self.factor else 0
        return [edge for edge in self._edges if edge.drop >= least and edge.is_as_deep_as(pair)]

    def _is_cliff(self, pair: Edge) -> bool:
        return pair.drop >= self.factor and distance(pair.fast, pair.slow) <= CLOSE

    def _follow(self, candidate: Edge) -> None:
        self._followed[candidate.slow] += 1
        self._current = candidate
        edge = self._reduce(self.observations.vetted(candidate))
        if (
            edge is None
            or (edge := self.observations.vetted(edge)).drop < self.observations.min_drop
        ):
            return
        edge = edge._replace(form=self._form(edge))
        deepest = edge if self._is_known(edge) else self._deepen(edge)
        if deepest.drop < self.factor or self._is_known(deepest) or self._confirm(deepest):
            self._edges += [edge, deepest]

    def _reduce(self, pair: Edge) -> Edge | None:
        """Halve a pair for as long as one half keeps its drop. A smooth change comes to nothing."""
        looks = self.observations
        while pair.drop >= looks.min_drop:
            self._current = pair
            candidates = islice(self._space.between(pair.fast, pair.slow), _TRIES_BETWEEN)
            middle = next(filter(looks.look, candidates), None)
            if middle is None:
                return pair if distance(pair.fast, pair.slow) <= FURTHEST else None
            halves = looks.pair(pair.fast, middle), looks.pair(middle, pair.slow)
            if looks.noisy:  # or one stray round would send the search into the wrong half
                halves = looks.vetted(halves[0]), looks.pair(middle, pair.slow)
            steeper = max(halves, key=lambda half: half.drop)
            if self._is_cliff(pair) and not self._is_cliff(steeper):
                return pair
            pair = steeper
        return None

    def _form(self, edge: Edge) -> Form:
        """Look one step further on each side."""
        looks, least = self.observations, math.sqrt(edge.drop)
        if edge.fast in (beyond := self._beyond(edge)) or edge.slow in beyond:
            # At the end of a range one side is missing, but what alignment causes comes again.
            inner = self._repeat_of(edge)
            edge = inner if inner and inner.drop >= least else edge
        before, after = self._beyond(edge)
        if looks.look(before) and looks.vetted(looks.pair(edge.fast, before)).drop >= least:
            return "peak"
        if looks.look(after) and looks.pair(after, edge.slow).drop >= least:
            return "pit"
        return "step"

    def _beyond(self, edge: Edge) -> tuple[Shape, Shape]:
        fast, slow, toward = edge.fast, edge.slow, self._space.toward
        return toward(fast, moved(fast, slow, fast)), toward(slow, moved(slow, fast, slow))

    def _repeat_of(self, edge: Edge) -> Edge | None:
        """Move an edge along itself by the largest power of two that stays in range."""
        sizes, axes = edge.fast.sizes, edge.axes
        for bits in range(abs(sizes[axes[0]]).bit_length(), _MIN_PERIOD_BITS, -1):
            for shift in (2 ** (bits - 1), -(2 ** (bits - 1))):
                goal = [size + shift * (axis in axes) for axis, size in enumerate(sizes)]
                if repeat := self._slid(edge, goal):
                    return repeat
        return None

    def _deepen(self, edge: Edge) -> Edge:
        """Slide an edge along its other sizes to where it is deeper, or as deep and rounder."""
        misses = 0
        for tried in range(_MAX_TRIES_TO_DEEPEN):
            if misses == _TRIES_TO_DEEPEN or len(edge.axes) == len(edge.fast.sizes):
                break
            reach = 1 if tried else 0
            goal = [
                size
                if axis in edge.axes
                else seed_shapes.rounded(size * 2 ** self._draw.uniform(-reach, reach), self._draw)
                for axis, size in enumerate(edge.fast.sizes)
            ]
            as_deep = max(edge.drop / _GAIN, min(edge.drop, self.factor))
            bar, slid = edge.drop * _GAIN if tried else as_deep, self._slid(edge, goal)
            if slid and slid.drop >= bar and (slid := self.observations.vetted(slid)).drop >= bar:
                edge = slid
            else:
                misses += 1
        return edge

    def _slid(self, edge: Edge, goal: list[int]) -> Edge | None:
        """Move a pair as it is. Along the edge's own axes, it must reach the goal exactly."""
        fast = self._space.toward(edge.fast, goal)
        wanted = moved(fast, edge.fast, edge.slow)
        slow = self._space.toward(fast, wanted)
        in_place = all(fast.sizes[axis] == goal[axis] for axis in edge.axes)
        if (
            in_place
            and list(slow.sizes) == wanted
            and all(map(self.observations.look, (fast, slow)))
        ):
            return self.observations.pair(fast, slow)._replace(form=edge.form)
        return None

    def _is_known(self, edge: Edge) -> bool:
        return any(self._are_same(known, edge) for known in self._edges_for(edge))

    def _are_same(self, one: Edge, other: Edge) -> bool:
        return one.is_same_as(other) or self._bound_one_band(one, other)

    def _bound_one_band(self, one: Edge, other: Edge) -> bool:
        if one.fast.kind != other.fast.kind or one.axes != other.axes:
            return False
        lower, upper = sorted((one, other), key=lambda edge: edge.slow.sizes[one.axes[0]])
        if not lower.rises or upper.rises or {one.form, other.form} != {"step"}:
            return False
        looks = self.observations
        inside = (shape for shape in looks.seen if lies_between(shape, lower.slow, upper.slow))
        return all(
            max(looks.pair(edge.fast, shape).drop for edge in (lower, upper)) >= looks.min_drop
            for shape in inside
        )

    def _confirm(self, edge: Edge) -> bool:
        """Judge by fresh rounds alone, since choosing this pair has biased the earlier ones."""
        self._current = edge
        evidence, ruling = Evidence(()), "open"
        while ruling == "open":
            order = (edge.fast, edge.slow)[:: -1 if len(evidence.visits) % 2 else 1]
            timed = {shape: self.observations.visit(shape, ROUNDS_PER_BATCH) for shape in order}
            if any(shape in self.observations.refused for shape in order):
                self.unconfirmed.append(edge)
                return False
            if (fast := timed[edge.fast]) and (slow := timed[edge.slow]):
                evidence = Evidence((*evidence.visits, (fast, slow)))
                ruling = evidence.ruling(self.factor, noisy=self.observations.noisy)
        for shape, timing in zip((edge.fast, edge.slow), evidence.sides, strict=True):
            self.observations.seen[shape] = best_of(timing)
        edge = edge._replace(drop=evidence.drop)
        if ruling == "doubtful":
            self.unconfirmed.append(edge)
        alike = [find for find in self.finds if self._are_same(find.edge, edge)]
        if ruling == "confirmed" and all(find.edge.drop < edge.drop for find in alike):
            self.finds = [*(find for find in self.finds if find not in alike), Find(edge, evidence)]
        return ruling == "confirmed"
