"""The search: where one case's runs may divide into an earlier side and a later one.

It only proposes. Whether the later side is slower is for the judge to say.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median_high
from typing import NamedTuple

import numpy as np

from perfsuite.history.fit import GPUS_OF_A_FLEET, Floats, Indices, Move, far_from
from perfsuite.history.log import DataPoint, Kind
from perfsuite.history.series import MAX_RUNS, MIN_RUNS, Series, outlier_share, sides_of
from perfsuite.judge.causes import added_costs, coarser_output

_NEWEST = 5  # runs, in which two slow outliers may be the start of a change
_OUTLIER_ONE_IN = 8  # any more are part of how a revision's runs vary


class Split(NamedTuple):
    """Two sides, and where the change between them lies. All are indices of runs."""

    kind: Kind
    old: Sequence[int]
    new: Sequence[int]
    good: int
    first: int
    bad: int


def _split(series: Series, kind: Kind, move: Move, bracket: Move) -> Split:
    old, new = series.at_level(move.start, -1), series.at_level(move.end, 1)
    good, first, bad = series.kept[[bracket.start, move.start + 1, bracket.end]].tolist()
    return Split(kind, old, new, good, first, bad)


def steps(series: Series) -> Iterator[Split]:
    for move in series.large_steps():
        if not series.outlying_side(move, series.fit.level):
            yield _split(series, "step", move, series.fit.brackets[move])


def costs_more(old: DataPoint, new: DataPoint) -> bool:
    was, now = old.timing.facts, new.timing.facts
    return was is not now and bool(added_costs(was, now, faster=False) or coarser_output(was, now))


def costs(series: Series) -> Iterator[Split]:
    """Find more launches, syncs or memory, or a coarser output, that stayed."""
    points = [series.points[index] for index in series.kept]
    for at in range(1, len(points) - 1):
        pairs = ((points[at - 1], points[at]), (points[max(at - 2, 0)], points[at + 1]))
        if all(costs_more(old, new) for old, new in pairs):
            yield _split(series, "step", Move(at - 1, at), Move(at - 1, at))


def drifts(series: Series, changes: Sequence[Split]) -> Iterator[list[Split]]:
    """Find what ramps and small steps add up to: across `changes` only where those cancel.

    Each drift comes as one or more splits, the fullest first.
    """
    level, stepped = series.fit.level, np.zeros(len(series.kept))
    for at in np.searchsorted(series.kept, [change.first for change in changes]):
        stepped[at:] += series.fit.sizes.get(Move(at - 1, at), 0)
    drift, waiting = (level - stepped).round(9), np.ones(len(level), dtype=bool)
    jumps = abs(np.diff(stepped))
    cancelled = max(series.limit / 2, min(jumps[jumps > 0], default=0) / 4)
    while waiting.any():
        alike = np.flatnonzero(waiting & (abs(stepped - stepped[waiting][0]) <= cancelled))
        waiting[alike] = False
        for start, end in _swings(drift[alike], series.limit):
            move = Move(int(alike[start]), int(alike[end]))
            gradual = np.count_nonzero(np.diff(drift[move.start : move.end + 1])) > 1
            if gradual and not series.outlying_side(move, drift):
                yield list(_drift_splits(series, drift, alike, move))


def _drift_splits(series: Series, drift: Floats, runs: Indices, move: Move) -> Iterator[Split]:
    """Where its ends are on other GPUs, the judge may need more of them, or one GPU's own runs."""
    yield _ends(series, drift, runs, move, 1 / 16)
    gpus = series.gpus[series.kept[runs]]
    within = (runs >= move.start) & (runs <= move.end)
    if len(set(gpus[within].tolist())) == 1:
        return
    yield _ends(series, drift, runs, move, 1 / 4)
    own = gpus == max(
        set(gpus[within].tolist()), key=lambda gpu: np.ptp(drift[runs[within & (gpus == gpu)]])
    )
    part = runs[within & own]
    if len(part) >= 2 * MIN_RUNS:
        yield _ends(series, drift, runs[own], Move(int(part[0]), int(part[-1])), 1 / 16)


def _ends(series: Series, drift: Floats, runs: Indices, move: Move, share: float) -> Split:
    """Take for each side the runs around an end that are within `share` of the drift from it."""
    band, sides = share * abs(drift[move.end] - drift[move.start]), []
    for end, half in zip(move, sides_of(move, drift), strict=True):
        own = runs[(runs >= half.start) & (runs < half.stop)]
        nearest = own[np.lexsort((abs(own - end), abs(drift[own] - drift[end]) > band))]
        count = np.clip((abs(drift[own] - drift[end]) <= band).sum(), MIN_RUNS, MAX_RUNS)
        sides.append(sorted(series.kept[nearest[:count]].tolist()))
    good, first, bad = series.kept[[move.start, move.start + 1, move.end]].tolist()
    return Split("creep", sides[0], sides[1], good, first, bad)


def _swings(level: Floats, limit: float) -> Iterator[Move]:
    """Yield each rise or fall past `limit`, from its last run before to its first run after."""
    for way in (1, -1):
        values = (level * way).tolist()
        low = high = 0
        for at, value in enumerate(values):
            risen = values[high] - values[low] > limit
            if risen and values[high] - value > limit:
                yield Move(low, high)
                low = high = at
            elif not risen and value <= values[low]:
                low = high = at
            elif value > values[high]:
                high = at
        if values[high] - values[low] > limit:
            yield Move(low, high)


def replacements(series: Series) -> list[int]:
    """List the kept runs at which every earlier GPU had left."""
    gpus = series.gpus[series.kept].tolist()
    last_seen = {gpu: at for at, gpu in enumerate(gpus)}
    reach = np.maximum.accumulate([last_seen[gpu] for gpu in gpus])
    return [at + 1 for at in np.flatnonzero(reach == np.arange(len(gpus))).tolist()[:-1]]


def new_gpus(series: Series) -> Iterator[Split]:
    """Find lasting rises that came with other GPUs, which the fit takes for their offsets."""
    kept, level, offsets = series.kept, series.fit.level, series.fit.offsets
    cuts, fitted = replacements(series), level + offsets
    suspects = set(cuts)
    if len(set(series.gpus[kept].tolist())) >= GPUS_OF_A_FLEET:
        suspects = {step.end for step in series.large_steps() if series.outlying_side(step, level)}
    for (start, cut), (_, end) in pairwise(pairwise([0, *cuts, len(kept)])):
        rise = fitted[cut] - fitted[cut - 1]
        if cut not in suspects or cut == 1 or rise <= series.limit:
            continue
        # Neither one slow GPU nor the end of one fast GPU is a change.
        usual = level[cut - 1] + median_high(set(offsets[:cut].tolist()))
        if fitted[cut:].min() - max(usual, fitted[cut - 1]) > rise / 2:
            split = _split(series, "card", Move(cut - 1, cut), Move(cut - 1, cut))
            old, new = (
                split.old[-max(cut - start, MIN_RUNS) :],
                split.new[: max(end - cut, MIN_RUNS)],
            )
            kind: Kind = "card" if min(len(old), len(new)) >= MIN_RUNS else "latest"
            yield split._replace(kind=kind, old=old, new=new)


def latest(series: Series) -> Iterator[Split]:
    """Find the newest runs, if they are slow or cost more but are too few for a change point."""
    points, kept, count = series.points, series.kept, len(series.points)
    slow = sorted(at for at in series.outliers if series.residuals[at] > series.limit / 2)
    starts = [min(at for at in slow if at > kept[-1])] if count - 1 in slow else []
    if count >= _NEWEST + MIN_RUNS:
        # The fit may take several slow runs for noise, so they are held to the runs before them.
        earlier, newest = np.split(series.residuals, [-_NEWEST])
        far = np.median(earlier) + max(series.limit, far_from(earlier, series.limit))
        recent = (np.flatnonzero(newest > far) + len(earlier)).tolist()
        starts += recent[:1] if len(recent) > 1 else []
    starts = [
        at
        for at in starts
        if not outlier_share(series.residuals[:at], float(series.residuals[at:].max()))
    ]
    if count > 1 and all(costs_more(old, points[-1]) for old in points[-3:-1]):
        starts.append(count - 1)
    for start in starts:
        if before := int(np.searchsorted(kept, start)):
            old = series.at_level(before - 1, -1)
            yield Split("latest", old, range(start, count), old[-1], start, start)


def revision(point: DataPoint) -> object:
    """What is known of the software that a run measured."""
    return point.run.commit, point.run.dirty, point.record.versions


def last_revisions(series: Series) -> Split | None:
    """Divide the runs of the newest revision from those of the one before, if both were repeated.

    The runs themselves say where this split lies, so it needs no search, and it is the question
    that `compare` answers.
    """
    everything = range(len(series.points))
    groups = [list(runs) for _, runs in groupby(everything, lambda at: revision(series.points[at]))]
    repeated = min(map(len, groups[-2:])) >= MIN_RUNS
    if len(groups) < 2 or not (repeated or len(groups) == 2):
        return None
    outliers, sides = series.outliers, []
    for side in (groups[-2][-MAX_RUNS:], groups[-1][:MAX_RUNS]):
        rare = len(outliers.intersection(side)) * _OUTLIER_ONE_IN <= len(side)
        sides.append([at for at in side if not (rare and at in outliers)])
    first = groups[-1][0]
    return Split("step" if repeated else "latest", sides[0], sides[1], first - 1, first, first)
