"""From what a search saw to its test's outcome."""

from collections import Counter
from typing import Protocol

from msgspec.structs import replace

from perfsuite.cliffs.cliff import Timing, allowance, look_at
from perfsuite.cliffs.observations import InvalidShapeError
from perfsuite.cliffs.search import CliffSearch, Find
from perfsuite.cliffs.shapes import Shape
from perfsuite.model.reasons import Cause
from perfsuite.model.searches import Cliff, CliffSide, Coverage, InvalidShape, Lag, Search, Suspect


class Writer(Protocol):
    """Writes Python for the user's test."""

    def shape(self, shape: Shape) -> str: ...

    def measuring(self, shape: Shape) -> tuple[str, ...]: ...

    def comparing(self, fast: Shape, slow: Shape, most_times: float) -> tuple[str, ...]: ...


def judge_search(
    search: CliffSearch,
    invalid: InvalidShapeError | None,
    write: Writer,
    *,
    test: str,
    device: str,
    strict: bool,
) -> Search:
    finds = sorted(search.finds, key=lambda find: -find.edge.drop)
    cliffs = tuple(_cliff(find, search.factor, write) for find in finds)
    result = Search(
        test=test,
        device=device,
        outcome="failed",
        cliffs=cliffs,
        coverage=_coverage(search, write),
    )
    if invalid:
        shape = InvalidShape(write.shape(invalid.shape), invalid.fault, invalid.of_reference)
        return replace(result, invalid_shape=shape, case=write.measuring(invalid.shape))
    edge = max(search.unconfirmed, key=lambda edge: edge.drop, default=None)
    suspect = Suspect(write.shape(edge.fast), write.shape(edge.slow), edge.drop) if edge else None
    result = replace(result, doubt=search.doubt, suspect=suspect)
    in_doubt = bool(result.doubt or suspect)
    if cliffs or (in_doubt and strict):
        return result
    return replace(result, outcome="skipped" if in_doubt else "passed")


def _cliff(find: Find, factor: float, write: Writer) -> Cliff:
    def side(shape: Shape, timing: Timing) -> CliffSide:
        reference_us = timing.reference.time_us if timing.reference else None
        return CliffSide(write.shape(shape), look_at(timing).time_us, timing.own.work, reference_us)

    edge, evidence = find
    fast, slow = evidence.sides
    most_times = factor * allowance(look_at(fast), look_at(slow))
    return Cliff(
        side(edge.fast, fast),
        side(edge.slow, slow),
        edge.drop,
        evidence.interval,
        len(slow.own.rounds),
        (*evidence.causes, *([] if edge.form == "step" else [Cause(edge.form)])),
        write.comparing(edge.fast, edge.slow, most_times),
    )


def _coverage(search: CliffSearch, write: Writer) -> Coverage:
    looks = search.observations
    lags = {
        shape: look.time_us / look.reference_us
        for shape, look in looks.seen.items()
        if look.reference_us
    }
    worst = max(lags, key=lags.__getitem__, default=None)
    return Coverage(
        factor=search.factor,
        shapes=len(looks.seen),
        timings=looks.visits,
        seconds=search.elapsed,
        exhausted=search.exhausted,
        refused=dict(Counter(looks.refused.values())),
        disturbed=looks.disturbances.total(),
        noisy=looks.noisy,
        lag=None if worst is None else Lag(min(lags.values()), lags[worst], write.shape(worst)),
    )
