"""The times that a search has taken, and the pairs among them that may hide a cliff."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import count
from typing import Literal

from perfsuite.cliffs import cliff
from perfsuite.cliffs.cliff import Edge, Observation, Timing
from perfsuite.cliffs.shapes import Shape, distance
from perfsuite.judge.bounds import fault_of
from perfsuite.model.reasons import Reason

Refusal = Literal["unsupported", "out of memory"]
# Builds a shape's case afresh, and takes that many rounds of it.
Probe = Callable[[Shape, int], Timing | Refusal]

# A strategy may have nothing between two shapes that are further apart, but they make no cliff.
FURTHEST = math.log(2) + 1e-9
_NEAREST = 6
_MAX_STRAYS, _REPEATS_WHEN_NOISY = 0.02, 5
_SOFTENING = 0.1  # so that among very close pairs, the larger drop comes first


class OutOfTimeError(Exception):
    pass


class InvalidShapeError(Exception):
    def __init__(self, shape: Shape, fault: Reason, *, of_reference: bool = False) -> None:
        super().__init__(fault.code)
        self.shape, self.fault, self.of_reference = shape, fault, of_reference


class Looks:
    def __init__(self, probe: Probe, expired: Callable[[], bool], factor: float) -> None:
        self._probe, self._expired, self._factor = probe, expired, factor
        # Far apart, a ramp hides part of a drop, so a smaller one is worth following.
        self.min_drop = math.sqrt(factor)
        self.seen: dict[Shape, Observation] = {}
        self.refused: dict[Shape, Refusal] = {}
        self.disturbances: Counter[str] = Counter()
        self.visits = 0
        self.compared_any = False
        self._by_kind: dict[Hashable, list[Shape]] = defaultdict(list)
        self._leads: list[tuple[bool, float, int, Shape, Shape]] = []
        self._order = count()
        self._repeats: Counter[Shape] = Counter()
        self._strays = 0

    def is_new(self, shape: Shape) -> bool:
        return shape not in self.seen and shape not in self.refused

    def look(self, shape: Shape) -> bool:
        """Take one round of a shape unless it has had one, and tell whether it has a time."""
        if self.is_new(shape) and (timing := self.visit(shape, 1)):
            self._by_kind[shape.kind].append(shape)
            self.keep(shape, cliff.look_at(timing))
        return shape in self.seen

    @property
    def noisy(self) -> bool:
        """Tell whether second looks have often shown a slow shape to be no such thing."""
        return self._strays > 1 + _MAX_STRAYS * len(self.seen)

    def vetted(self, pair: Edge) -> Edge:
        """Time the slow shape again and keep its best time, since noise mostly adds to one."""
        fast, slow = pair.fast, pair.slow
        while self.pair(fast, slow).drop >= self.min_drop:
            if self._repeats[slow] >= (_REPEATS_WHEN_NOISY if self.noisy else 1):
                break
            self._repeats[slow] += 1
            if timing := self.visit(slow, 1):
                old, new = self.seen[slow], cliff.look_at(timing)
                self._strays += old.time_us > new.time_us * self.min_drop
                self.seen[slow] = min(old, new)
        return pair._replace(drop=self.pair(fast, slow).drop)

    def visit(self, shape: Shape, rounds: int) -> Timing | None:
        if self._expired():
            raise OutOfTimeError
        timing = self._probe(shape, rounds)
        if isinstance(timing, str):
            self.refused[shape] = timing
            return None
        self.visits += 1
        for record in timing:
            if record and (fault := fault_of(record)):
                raise InvalidShapeError(shape, fault, of_reference=record is not timing.own)
        for record in filter(None, timing):
            # The events timer reads longer, which beside the other shapes could pass for a cliff.
            if why := record.disturbance or (record.fell_back_by_chance and record.fallback):
                self.disturbances[why] += 1
                return None
        return timing

    def keep(self, shape: Shape, look: Observation) -> None:
        self.seen[shape] = look
        others = (other for other in self._by_kind[shape.kind] if other.sizes != shape.sizes)
        nearest = heapq.nsmallest(
            _NEAREST, others, key=lambda other: math.dist(shape.position, other.position)
        )
        for other in nearest:
            self.compared_any |= distance(shape, other) <= FURTHEST
            for pair in (self.pair(shape, other), self.pair(other, shape)):
                if pair.drop >= self.min_drop:
                    steepness = math.log(pair.drop) / (distance(shape, other) + _SOFTENING)
                    rank = (pair.drop < self._factor, -steepness, next(self._order))
                    heapq.heappush(self._leads, (*rank, pair.fast, pair.slow))

    def pair(self, fast: Shape, slow: Shape) -> Edge:
        return Edge(fast, slow, cliff.drop(self.seen[fast], self.seen[slow]))

    def take_candidate(self, *, weak: bool) -> Edge | None:
        """Return the steepest pair not yet taken. A weak one drops by less than the factor."""
        while self._leads and (weak or not self._leads[0][0]):
            *_, fast, slow = heapq.heappop(self._leads)
            if (pair := self.pair(fast, slow)).drop >= self.min_drop:
                return pair
        return None
