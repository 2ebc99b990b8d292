"""The changes in one case's times: the judge's answer on each split that the search proposes."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from perfsuite.history import parts, splits
from perfsuite.history.chance import Chance
from perfsuite.history.fit import STEP_ERRORS
from perfsuite.history.log import Change, State
from perfsuite.history.series import MAX_RUNS, MIN_RUNS, Series
from perfsuite.history.splits import Split
from perfsuite.judge.timing import judge
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Judgement

_EXACT = ("added_cost", "coarser_output", *parts.CODES)  # chance in the call's time explains none
_NOISE = ("too_noisy", "one_round")


class Findings(NamedTuple):
    changes: list[Change]
    explained: bool  # it has risen past its tolerance, by what the machine could explain


class _Judged(NamedTuple):
    split: Split
    judgement: Judgement

    @property
    def size(self) -> float:
        return math.log(self.judgement.ratio or 1)

    @property
    def over_tolerance(self) -> bool:
        return self.size > math.log1p(self.judgement.tolerance or 0)

    @property
    def is_change(self) -> bool:
        """Noise around a rise within the tolerance, or around a gain, leaves nothing to report."""
        noise = self.judgement.code in _NOISE and not self.over_tolerance
        return self.judgement.verdict != "same" and not noise

    def spans(self, run: int) -> bool:
        return self.split.good < run <= self.split.bad


def timing_changes(series: Series, chance: Chance) -> Findings:
    steps = _judged(series, splits.steps(series))
    found = [one for one in steps if one.is_change]
    drifts = splits.drifts(series, [one.split for one in found])
    others = [_first_decided(series, alternatives) for alternatives in drifts]
    others += [
        one
        for one in _judged(series, splits.costs(series))
        if not any(step.spans(one.split.first) for step in found)
    ]
    others += [
        one
        for one in _judged(series, parts.rises(series))
        if one.judgement.code in parts.CODES
        and not any(known.is_change and known.spans(one.split.bad) for known in (*found, *others))
    ]
    revisions = splits.last_revisions(series)
    found = [
        one if _beats_chance(series, one, chance, revisions) else _as_latest(one)
        for one in (*found, *others)
        if one.is_change
    ]
    found = _without_fast_spells(series, found)
    on_new_gpus = _judged(series, splits.new_gpus(series))
    found += [one for one in on_new_gpus if one.is_change and _beats_gpus(series, one)]
    latest = _judged(series, splits.latest(series))
    if not any(one.split.kind == "latest" for one in found):
        found += [one for one in latest if one.is_change and one.judgement.verdict != "faster"][:1]
    # Too few runs matter only while they may be a slowdown.
    found = [one for one in found if one.split.kind != "latest" or _is_open(series, one)]
    if revisions:
        found = _with_revisions(found, *_judged(series, [revisions]))
    explained = not any(_is_open(series, one) for one in found) and any(
        one.over_tolerance and _is_open(series, one)
        for one in (*steps, *others, *on_new_gpus, *latest)
    )
    return Findings([_change(series, one) for one in found], explained)


def _judged(series: Series, proposed: Iterable[Split]) -> list[_Judged]:
    return [
        _Judged(one, judge(_records(series, one.old, one.good), _records(series, one.new, one.bad)))
        for one in proposed
    ]


def _first_decided(series: Series, alternatives: Sequence[Split]) -> _Judged:
    """Return the first split that is slower or faster, or else the first of all."""
    judged = []
    for split in alternatives:
        judged += _judged(series, [split])
        if judged[-1].judgement.verdict in ("slower", "faster"):
            return judged[-1]
    return judged[0]


def _records(series: Series, side: Sequence[int], nearest: int) -> list[Record]:
    """The judge takes its causes from the last record, so that is the one beside the change."""
    points = (series.points[at] for at in sorted(side, key=lambda at: -abs(at - nearest)))
    # Bounds hold each run by itself, and the gate has applied them.
    unbounded = {"min_share": None, "hard_floor": None, "tolerance": series.tolerance}
    return [replace(point.unpacked(), **unbounded) for point in points]


def _as_latest(one: _Judged) -> _Judged:
    return one._replace(split=one.split._replace(kind="latest"))


def _beats_chance(series: Series, one: _Judged, chance: Chance, revisions: Split | None) -> bool:
    # The newest revision may have two speeds, which the runs before it cannot show.
    since = revisions.first if revisions and one.split.good >= revisions.first else 0
    return one.judgement.code in _EXACT or not chance.explains(series, one.split, one.size, since)


def _without_fast_spells(series: Series, found: list[_Judged]) -> list[_Judged]:
    """Drop a fall with the rise that undoes it, where the runs between may be outliers."""
    spells: list[_Judged] = []
    for fall, rise in pairwise(sorted(found, key=lambda one: one.split.first)):
        if (fall.judgement.verdict, rise.judgement.code) != ("faster", "slower"):
            continue
        span = series.points[fall.split.good : rise.split.bad + 1]
        one_revision = all(splits.revision(one) == splits.revision(span[0]) for one in span)
        brief = rise.split.first - fall.split.first < MIN_RUNS
        if brief and (rise.split.kind == "latest" or (one_revision and span[0].run.commit)):
            across = rise.split._replace(old=fall.split.old, good=fall.split.good)
            spells += [] if _judged(series, [across])[0].is_change else [fall, rise]
    return [one for one in found if one not in spells]


def _beats_gpus(series: Series, one: _Judged) -> bool:
    """The largest of several changes of GPU needs as many standard errors as any step."""
    figures, replacements = one.judgement.arithmetic, len(splits.replacements(series))
    if figures is None or replacements == 1:
        return True
    # Some cases differ between GPUs by far more than the prior, and a few GPUs cannot show which.
    error = figures.difference.error * math.sqrt(1 + 1 / replacements)
    return figures.difference.estimate > STEP_ERRORS * error


def _with_revisions(found: list[_Judged], revisions: _Judged) -> list[_Judged]:
    """Take the judge's answer on the last two revisions, unless their runs divide elsewhere."""
    split = revisions.split
    within = [one for one in found if one.split.bad > split.old[0]]
    points = [one for one in within if one.split.kind != "latest"]
    here = [one for one in within if one.split.kind != "creep" and one.spans(split.first)]
    if any(one not in here for one in points) or (points and split.kind == "latest"):
        return found
    if revisions.judgement.verdict == "same":
        return [one for one in found if one not in here]
    return [*(one for one in found if one not in within), revisions]


def _change(series: Series, one: _Judged) -> Change:
    split, runs = one.split, [point.run for point in series.points]
    old, new = (tuple(runs[at] for at in side) for side in (split.old, split.new))
    good, first, bad = runs[split.good], runs[split.first], runs[split.bad]
    return Change(split.kind, one.judgement, good, first, bad, old, new, _state(series, one))


def _is_open(series: Series, one: _Judged) -> bool:
    return one.judgement.verdict != "faster" and not _has_recovered(series, one)


def _state(series: Series, one: _Judged) -> State:
    if one.judgement.verdict == "faster":
        return "open"
    if _has_recovered(series, one):
        return "recovered"
    # A baseline that follows a creep is what hides it.
    ongoing = one.split.kind == "creep" and (series.kept > one.split.bad).sum() < MIN_RUNS
    return "accepted" if not ongoing and _is_accepted(series, one) else "open"


def _has_recovered(series: Series, one: _Judged) -> bool:
    """Tell whether runs after its later side went back, and the judge finds them no slower."""
    split, points = one.split, series.points
    fitted = series.levels + series.offsets if split.kind == "card" else series.levels
    # Noise can bring a slowdown just under the tolerance, so most of it must have gone as well.
    limit = min(one.size / 2, series.limit) if one.over_tolerance else series.limit
    exact = one.judgement.code in _EXACT
    later = series.kept[series.kept > (split.bad if exact else split.new[-1])]
    back = [
        at
        for at in later[fitted[later] - fitted[split.good] < limit].tolist()
        if not splits.costs_more(points[split.good], points[at])
        and parts.is_back(points[at], one.judgement)
    ][:MAX_RUNS]
    if len(back) < 2 or not np.any(np.diff(np.searchsorted(series.kept, back)) == 1):
        return False
    (again,) = _judged(series, [split._replace(new=back, bad=back[0])])
    return not again.is_change or again.judgement.verdict == "faster"


def _is_accepted(series: Series, one: _Judged) -> bool:
    """Tell whether the newest run matches a baseline that was recorded after the change."""
    newest = series.points[-1]
    older = {point.baseline_us for point in series.points[: one.split.good + 1]}
    if not newest.on_baseline or newest.baseline_us is None or newest.baseline_us in older:
        return False
    return math.log(newest.time_us / newest.baseline_us) < max(one.size, series.limit) / 2
