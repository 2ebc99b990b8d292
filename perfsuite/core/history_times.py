"""The changes in one case's times: steps, creep and added costs."""

import math
from collections.abc import Iterator

import numpy as np

from perfsuite.core.causes import added_costs
from perfsuite.core.findings import is_over_tolerance
from perfsuite.core.history_fit import Floats, Move
from perfsuite.core.history_log import Change
from perfsuite.core.history_series import Series, record_of
from perfsuite.core.verdicts import Judgement

_NIGHTS_TO_SETTLE = 3


def timing_changes(series: Series) -> list[Change]:
    steps = dict(_steps(series))
    found = {**dict(_creep(series, list(steps))), **dict(_costs(series, list(steps))), **steps}
    return [_with_state(series, move, change) for move, change in found.items()]


def is_news(judgement: Judgement) -> bool:
    return judgement.verdict in ("slower", "faster") or is_over_tolerance(judgement)


def _step(series: Series, judgement: Judgement, move: Move, bracket: Move) -> Change:
    good, first, bad = (series.nights[i].run for i in (bracket.start, move.end, bracket.end))
    return Change("step", judgement, good, first, bad)


def _steps(series: Series) -> Iterator[tuple[Move, Change]]:
    for move in series.large_steps():
        bracket = series.fit.brackets[move]
        judgement = series.judge(*series.sides(move), move, bracket)
        if is_news(judgement) and not series.fleeting(move):
            yield move, _step(series, judgement, move, bracket)


def _costs(series: Series, steps: list[Move]) -> Iterator[tuple[Move, Change]]:
    """Find more launches, syncs or memory that came with no step, and stayed."""
    facts = [record_of(night).facts for night in series.nights]
    brackets = [series.fit.brackets[step] for step in steps]
    for night in range(1, len(facts) - 1):
        pairs = ((facts[night - 1], facts[night]), (facts[max(night - 2, 0)], facts[night + 1]))
        if all(old is not new and added_costs(old, new, faster=False) for old, new in pairs):
            move = Move(night - 1, night)
            judgement = series.judge(range(night), range(night, len(facts)), move, move)
            if is_news(judgement) and not any(good < night <= bad for good, bad in brackets):
                yield move, _step(series, judgement, move, move)


def _creep(series: Series, steps: list[Move]) -> Iterator[tuple[Move, Change]]:
    """Judge what the ramps, and the steps that are too small to count, add up to."""
    rises = np.diff(series.fit.level)
    for step in steps:
        rises[step.start] -= series.fit.sizes[step]
    drift = np.concatenate([[0], np.cumsum(rises)]).round(9)
    rest = series.following(drift)
    for move in _swings(drift, series.limit):
        if np.count_nonzero(np.diff(drift[move.start : move.end + 1])) < 2 or rest.fleeting(move):
            continue
        judgement = rest.judge(*rest.sides(move), move, move)
        if is_news(judgement):
            good, first, bad = (
                series.nights[i].run for i in (move.start, move.start + 1, move.end)
            )
            yield move, Change("creep", judgement, good, first, bad)


def _swings(level: Floats, limit: float) -> Iterator[Move]:
    """Yield each rise or fall past `limit`, from its last night before to its first night after."""
    for way in (1, -1):
        values = (level * way).tolist()
        low = high = 0
        for night, value in enumerate(values):
            risen = values[high] - values[low] > limit
            if risen and values[high] - value > limit:
                yield Move(low, high)
                low = high = night
            elif not risen and value <= values[low]:
                low = high = night
            elif value > values[high]:
                high = night
        if values[high] - values[low] > limit:
            yield Move(low, high)


def _with_state(series: Series, move: Move, change: Change) -> Change:
    if change.judgement.verdict == "faster":
        return change
    size = math.log(change.judgement.ratio or 1)
    before, *later = (
        record_of(series.nights[i]).facts for i in range(move.start, len(series.nights))
    )
    costly = [bool(added_costs(before, facts, faster=False)) for facts in later]
    left = series.fit.level[move.end :] - series.fit.level[move.start]
    # Noise can bring a slowdown just under the tolerance, so most of it must have gone as well.
    limit = min(size / 2, series.limit) if is_over_tolerance(change.judgement) else series.limit
    back = (left < limit) & ~np.array(costly[-len(left) :])
    if (back[1:] & back[:-1]).any():
        return change._replace(state="recovered")
    # A baseline that follows a creep is what hides it.
    ongoing = change.kind == "creep" and move.end >= len(series.nights) - _NIGHTS_TO_SETTLE
    return change if ongoing else accepted_or_not(series, change)


def accepted_or_not(series: Series, change: Change) -> Change:
    """Mark a change if the newest run matches a baseline that was recorded after it."""
    newest, size = series.all[-1], math.log(change.judgement.ratio or 1)
    older = {night.baseline_us for night in series.all if night.run <= change.good}
    if not newest.on_baseline or newest.baseline_us is None or newest.baseline_us in older:
        return change
    matches = math.log(newest.time_us / newest.baseline_us) < max(size, series.limit) / 2
    return change._replace(state="accepted") if matches else change
