"""What a cliff is, when fresh rounds confirm one, and when two are the same."""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import geometric_mean
from typing import Literal, NamedTuple

from msgspec.structs import replace

from perfsuite.cliffs.shapes import Shape, alignment, changed_axes
from perfsuite.hardware.roofline import traffic
from perfsuite.judge import noise
from perfsuite.judge.bounds import processes
from perfsuite.judge.causes import call_changes
from perfsuite.judge.sampling import MAX_ROUNDS
from perfsuite.judge.thresholds import Z
from perfsuite.model.reasons import Cause
from perfsuite.model.records import Record

# A peak is a fast shape between slow ones, as alignment makes. A pit is the reverse.
Form = Literal["step", "peak", "pit"]
Ruling = Literal["confirmed", "dismissed", "doubtful", "open"]

_VISITS_TO_CONFIRM, _VISITS_WHEN_NOISY = 3, 5
_ALIKE = 1.15
_MAX_OTHER_AXES = 6


class Timing(NamedTuple):
    """One visit to a shape."""

    own: Record
    reference: Record | None = None


class Observation(NamedTuple):
    """A shape's time, and the measures of its demands by which that time may fairly grow."""

    time_us: float
    reference_us: float = 0
    work: tuple[float, ...] = ()


def look_at(timing: Timing) -> Observation:
    own, reference = timing
    work = (own.work.flops, *traffic(own.work).values()) if own.work else ()
    reference_us = reference.time_us if reference else None
    assert own.time_us is not None
    return Observation(own.time_us, reference_us or 0, work)


def best_of(timing: Timing) -> Observation:
    """Go by the quickest rounds."""
    own, reference = timing
    reference_us = min(reference.times_us) if reference else 0
    return look_at(timing)._replace(time_us=min(own.times_us), reference_us=reference_us)


def allowance(fast: Observation, slow: Observation) -> float:
    """Return how many times the fast shape's time the slow one may take.

    It is never under 1: a small shape is bound by its launch, and need not gain from doing less.
    """
    pairs = [(fast.reference_us, slow.reference_us), *zip(fast.work, slow.work, strict=False)]
    return max([1.0, *(new / old for old, new in pairs if old)])


def drop(fast: Observation, slow: Observation) -> float:
    """Return how many times too long the slow shape takes, going by the fast one."""
    return slow.time_us / fast.time_us / allowance(fast, slow)


class Evidence(NamedTuple):
    """Visits to two shapes by turns, so that a drift of the machine meets both."""

    visits: Sequence[tuple[Timing, Timing]]

    @property
    def sides(self) -> tuple[Timing, Timing]:
        fast, slow = zip(*self.visits, strict=True)
        return _pooled(fast), _pooled(slow)

    @property
    def drop(self) -> float:
        return geometric_mean(drop(look_at(fast), look_at(slow)) for fast, slow in self.visits)

    @property
    def interval(self) -> tuple[float, float]:
        """Each visit builds its case afresh, so it counts as a process."""
        variance = 0.0
        for visits in zip(*self.visits, strict=True):
            for records in ([one.own for one in visits], [one.reference for one in visits]):
                if timed := [record for record in records if record]:
                    variance += noise.side(processes(timed)).variance
        margin = math.exp(Z * math.sqrt(variance))
        return self.drop / margin, self.drop * margin

    @property
    def causes(self) -> tuple[Cause, ...]:
        """List what differs in the call. The machine met both shapes, so it is no cause."""
        fast, slow = self.sides
        return tuple(call_changes(fast.own, slow.own))

    def ruling(self, factor: float, *, noisy: bool = False) -> Ruling:
        # Noise mostly adds time, so a shape that was once as quick as its neighbour is not slow.
        if drop(*map(best_of, self.sides)) < math.sqrt(factor):
            return "dismissed"
        if len(self.visits) < (_VISITS_WHEN_NOISY if noisy else _VISITS_TO_CONFIRM):
            return "open"
        if self.drop < factor:
            return "dismissed"
        if self.interval[0] >= factor:
            return "confirmed"
        return "open" if len(self.sides[0].own.rounds) < MAX_ROUNDS else "doubtful"


def _pooled(visits: Sequence[Timing]) -> Timing:
    def joined(records: Sequence[Record]) -> Record:
        return replace(records[0], rounds=tuple(one for part in records for one in part.rounds))

    references = [visit.reference for visit in visits if visit.reference]
    return Timing(
        joined([visit.own for visit in visits]), joined(references) if references else None
    )


class Edge(NamedTuple):
    """Two close shapes, of which one takes too long."""

    fast: Shape
    slow: Shape
    drop: float
    form: Form = "step"

    @property
    def axes(self) -> tuple[int, ...]:
        return changed_axes(self.fast, self.slow)

    @property
    def rises(self) -> bool:
        """Tell whether the slow shape is the larger."""
        return self.slow.sizes > self.fast.sizes

    def is_as_deep_as(self, other: "Edge") -> bool:
        return self.drop * _ALIKE >= other.drop

    def explains(self, pair: "Edge") -> bool:
        """Tell whether reducing a pair, which may be far apart, would likely lead here again."""
        if len(pair.fast.sizes) != len(self.fast.sizes):
            return False
        axis = self.axes[0]
        fast, slow = pair.fast.sizes[axis], pair.slow.sizes[axis]
        if self.form == "peak":
            return alignment(fast) > alignment(slow)
        if self.form == "pit":
            return alignment(slow) > alignment(fast)
        middle = (self.fast.sizes[axis] + self.slow.sizes[axis]) / 2
        return fast < middle < slow if self.rises else slow < middle < fast

    def is_same_as(self, other: "Edge") -> bool:
        if len(other.fast.sizes) != len(self.fast.sizes) or other.form != self.form:
            return False
        if self.form != "step":
            return self.axes == other.axes
        axis = self.axes[0]
        mine, theirs = (sorted((e.fast.sizes[axis], e.slow.sizes[axis])) for e in (self, other))
        if self.axes == other.axes and max(mine[0], theirs[0]) < min(mine[1], theirs[1]):
            return True
        return self.is_as_deep_as(other) and other.is_as_deep_as(self) and self._is_level(other)

    def _is_level(self, other: "Edge") -> bool:
        """Tell whether both lie at about one product of sizes, such as a count of tiles."""
        crossed = {*self.axes, *other.axes}
        rest = [axis for axis in range(len(self.slow.sizes)) if axis not in crossed]
        gaps = [a - b for a, b in zip(self.slow.position, other.slow.position, strict=True)]
        return any(
            abs(sum(gaps[axis] for axis in (*crossed, *more))) <= math.log(_ALIKE)
            for count in range(len(rest) + 1)
            for more in combinations(rest[:_MAX_OTHER_AXES], count)
        )
