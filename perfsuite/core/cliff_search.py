"""The search: tour the shapes, follow the steepest pairs to an edge, and confirm it."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from perfsuite.core import shape_tour
from perfsuite.core.cliff_looks import FURTHEST, Looks, OutOfTimeError, Probe
from perfsuite.core.cliffs import Edge, Evidence, Form, best_of
from perfsuite.core.shape_space import Decode, ShapeSpace
from perfsuite.core.shapes import Shape, distance, lies_between, moved
from perfsuite.core.units import counted
from perfsuite.core.verdicts import ROUNDS_A_LOOK

# Within this, a drop that is spread over the shapes between is a cliff all the same.
CLOSE = math.log(1.1)
_FEWEST_SHAPES = 20
_MOST_DISTURBED = 0.1
_REPEATS_WHEN_EXHAUSTED = 400
# The end of the budget is kept for following leads: a share of it, or enough visits for one lead.
_LEAST_RESERVE, _MOST_RESERVE, _VISITS_A_LEAD = 0.08, 0.5, 40
_WEAK_LEADS_SHARE, _LEADS_SHARE_WHEN_NOISY = 0.4, 3  # of the time spent touring
_LEADS_A_SHAPE = 2
_TRIES_BETWEEN = 64  # a builder that turns a shape away costs little
_TRIES_TO_DEEPEN, _MOST_TRIES_TO_DEEPEN = 3, 8
_GAIN = 1.03
_LEAST_PERIOD_BITS = 4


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
        self.looks = Looks(probe, lambda: self.elapsed >= seconds, factor)
        self.finds: list[Find] = []
        self.unconfirmed: list[Edge] = []
        self.exhausted = False
        self._edges: list[Edge] = []  # those that need no second visit, the shallow ones too
        self._followed: Counter[Shape] = Counter()
        self._in_hand: Edge | None = None

    @property
    def elapsed(self) -> float:
        return self._clock() - self._start

    @property
    def doubt(self) -> str | None:
        """Say why finding nothing would mean little."""
        looks = self.looks
        if looks.disturbances.total() > _MOST_DISTURBED * looks.visits:
            why = looks.disturbances.most_common(1)[0][0]
            return f"{looks.disturbances.total()} of {looks.visits} timings were lost, since {why}"
        if len(looks.seen) < _FEWEST_SHAPES and not self.exhausted:
            shapes = counted(len(looks.seen), "shape")
            return f"it timed only {shapes}; give it more seconds, or smaller shapes"
        if not looks.compared_any:
            return "it timed no two shapes with the same labels and sizes within a factor of 2"
        return None

    def run(self, until: Callable[[], object] = lambda: False) -> None:
        """Search to the end of the budget or of the shapes, or `until` something is so."""
        try:
            for lead in self._leads():
                if self._is_news(lead):
                    self._follow(lead)
                self._in_hand = None
                if until():
                    break
        except OutOfTimeError:
            left = (self._in_hand, *iter(lambda: self.looks.take_lead(weak=False), None))
            self.unconfirmed += [
                pair
                for pair in filter(None, left)
                if self._is_cliff(pair) and (pair is self._in_hand or self._is_news(pair))
            ]

    def _leads(self) -> Iterator[Edge]:
        """Tour the shapes, and give leads as much time as the tour."""
        shapes, touring_s = shape_tour.tour(self._space, self._draw), 0.0
        while not self.exhausted and self.elapsed < self._seconds - self._reserve_s():
            following_s = self.elapsed - touring_s
            weak = following_s < _WEAK_LEADS_SHARE * touring_s and not self.looks.noisy
            # On a noisy machine most leads are strays, which must not pile up for the end.
            turn = following_s < touring_s * (_LEADS_SHARE_WHEN_NOISY if self.looks.noisy else 1)
            if turn and (lead := self.looks.take_lead(weak=weak)):
                yield lead
                continue
            shape = next(filter(self.looks.is_new, islice(shapes, _REPEATS_WHEN_EXHAUSTED)), None)
            self.exhausted = shape is None
            if shape:
                self.looks.look(shape)
            touring_s = self.elapsed - following_s
        yield from iter(lambda: self.looks.take_lead(weak=self.exhausted), None)

    def _reserve_s(self) -> float:
        if self.looks.visits < _FEWEST_SHAPES:  # the first ones compile, and say little of the rest
            return 0
        share = _VISITS_A_LEAD * self.elapsed / self.looks.visits / self._seconds
        return self._seconds * min(max(share, _LEAST_RESERVE), _MOST_RESERVE)

    def _is_news(self, lead: Edge) -> bool:
        explained = any(edge.explains(lead) for edge in self._edges_for(lead))
        return not explained and self._followed[lead.slow] < _LEADS_A_SHAPE

    def _edges_for(self, pair: Edge) -> list[Edge]:
        """List the edges that could explain a pair. None under the factor hides one over it."""
        least = self.factor if pair.drop >= self.factor else 0
        return [edge for edge in self._edges if edge.drop >= least and edge.is_as_deep_as(pair)]

    def _is_cliff(self, pair: Edge) -> bool:
        return pair.drop >= self.factor and distance(pair.fast, pair.slow) <= CLOSE

    def _follow(self, lead: Edge) -> None:
        self._followed[lead.slow] += 1
        self._in_hand = lead
        edge = self._reduce(self.looks.vetted(lead))
        if edge is None or (edge := self.looks.vetted(edge)).drop < self.looks.least_lead:
            return
        edge = edge._replace(form=self._form(edge))
        deepest = edge if self._is_known(edge) else self._deepen(edge)
        if deepest.drop < self.factor or self._is_known(deepest) or self._confirm(deepest):
            self._edges += [edge, deepest]

    def _reduce(self, pair: Edge) -> Edge | None:
        """Halve a pair for as long as one half keeps its drop. A smooth change comes to nothing."""
        looks = self.looks
        while pair.drop >= looks.least_lead:
            self._in_hand = pair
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
        looks, least = self.looks, math.sqrt(edge.drop)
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
        for bits in range(abs(sizes[axes[0]]).bit_length(), _LEAST_PERIOD_BITS, -1):
            for shift in (2 ** (bits - 1), -(2 ** (bits - 1))):
                goal = [size + shift * (axis in axes) for axis, size in enumerate(sizes)]
                if repeat := self._slid(edge, goal):
                    return repeat
        return None

    def _deepen(self, edge: Edge) -> Edge:
        """Slide an edge along its other sizes to where it is deeper, or as deep and rounder."""
        misses = 0
        for tried in range(_MOST_TRIES_TO_DEEPEN):
            if misses == _TRIES_TO_DEEPEN or len(edge.axes) == len(edge.fast.sizes):
                break
            reach = 1 if tried else 0
            goal = [
                size
                if axis in edge.axes
                else shape_tour.rounded(size * 2 ** self._draw.uniform(-reach, reach), self._draw)
                for axis, size in enumerate(edge.fast.sizes)
            ]
            as_deep = max(edge.drop / _GAIN, min(edge.drop, self.factor))
            bar, slid = edge.drop * _GAIN if tried else as_deep, self._slid(edge, goal)
            if slid and slid.drop >= bar and (slid := self.looks.vetted(slid)).drop >= bar:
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
        if in_place and list(slow.sizes) == wanted and all(map(self.looks.look, (fast, slow))):
            return self.looks.pair(fast, slow)._replace(form=edge.form)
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
        looks = self.looks
        inside = (shape for shape in looks.seen if lies_between(shape, lower.slow, upper.slow))
        return all(
            max(looks.pair(edge.fast, shape).drop for edge in (lower, upper)) >= looks.least_lead
            for shape in inside
        )

    def _confirm(self, edge: Edge) -> bool:
        """Judge by fresh rounds alone, since the looks that chose this pair may have been lucky."""
        self._in_hand = edge
        evidence, ruling = Evidence(()), "open"
        while ruling == "open":
            order = (edge.fast, edge.slow)[:: -1 if len(evidence.visits) % 2 else 1]
            timed = {shape: self.looks.visit(shape, ROUNDS_A_LOOK) for shape in order}
            if any(shape in self.looks.refused for shape in order):
                self.unconfirmed.append(edge)
                return False
            if (fast := timed[edge.fast]) and (slow := timed[edge.slow]):
                evidence = Evidence((*evidence.visits, (fast, slow)))
                ruling = evidence.ruling(self.factor, noisy=self.looks.noisy)
        for shape, timing in zip((edge.fast, edge.slow), evidence.sides, strict=True):
            self.looks.seen[shape] = best_of(timing)
        edge = edge._replace(drop=evidence.drop)
        if ruling == "doubtful":
            self.unconfirmed.append(edge)
        alike = [find for find in self.finds if self._are_same(find.edge, edge)]
        if ruling == "confirmed" and all(find.edge.drop < edge.drop for find in alike):
            self.finds = [*(find for find in self.finds if find not in alike), Find(edge, evidence)]
        return ruling == "confirmed"
