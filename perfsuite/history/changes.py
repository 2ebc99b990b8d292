"""What changed over many runs, and when."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from perfsuite.compare.sides import Key
from perfsuite.history.chance import Chance
from perfsuite.history.code import code_changes
from perfsuite.history.fit import Floats
from perfsuite.history.log import Change, DataPoint, Log, RunId, Summary
from perfsuite.history.series import Series
from perfsuite.history.times import timing_changes
from perfsuite.history.unjudged import MIN_TIMINGS, SEVERAL_NIGHTS, Coverage, Gap
from perfsuite.model.records import Record
from perfsuite.model.runs import ExitStatus
from perfsuite.model.verdicts import PASSING, Case, Verdict


class Curve(NamedTuple):
    """Timed runs of one method and one set of inputs."""

    points: Sequence[DataPoint]
    level_us: Floats  # on the average GPU
    outliers: frozenset[int]
    tolerance: float


@dataclass(frozen=True)
class Trend:
    key: Key
    points: Sequence[DataPoint]  # every run, even those that cannot be used
    newest: DataPoint
    runs: int  # that can be compared with the newest
    curves: Sequence[Curve]  # the newest last
    changes: Sequence[Change]
    gap: Gap | None
    ratio: float | None  # the newest level over the first, on one GPU
    restarted: RunId | None  # where its method or inputs last changed
    nights_without_baseline: int
    nights_failing_gate: int  # in a row, up to the newest
    missed: bool  # not judged lately, but not yet for long enough to be a gap
    often_slower: bool  # lately, on nights that are too scattered to be a change
    explained: bool  # it has risen past its tolerance, by what the machine could explain

    @property
    def timed(self) -> bool:
        return bool(self.curves)

    @property
    def open(self) -> list[Change]:
        """List the changes that are slowdowns, or may be, and that nobody has dealt with."""
        return [c for c in self.changes if c.state == "open" and c.judgement.verdict not in PASSING]

    @property
    def unjudged(self) -> bool:
        return self.gap is not None and not self.gap.retired

    @property
    def _gap_is_waived(self) -> bool:
        """`xfail` waives speed, and not a wrong output."""
        return self.newest.waived and self.gap is not None and self.gap.lapse.code != "invalid"

    @property
    def keeps_failing(self) -> bool:
        """Tell whether the gate sees what this history does not, such as a slowdown before it."""
        return self.nights_failing_gate >= SEVERAL_NIGHTS and not self.open

    @property
    def verdict(self) -> Verdict:
        if any(change.is_slowdown for change in self.open):
            return "slower"
        if self.open or self.keeps_failing or (self.unjudged and not self._gap_is_waived):
            return "inconclusive"
        if self.runs < (MIN_TIMINGS if isinstance(self.newest.record, Record) else 2):
            return "new"
        clear = [change for change in self.changes if change.judgement.verdict != "changed"]
        gains = [change.judgement for change in clear if change.state == "open"]
        # A gain that only undid a loss is none.
        net = any((self.ratio or 1) * (1 + (one.tolerance or 0)) < 1 for one in gains)
        if len(clear) < len(self.changes):
            return "changed"
        return "faster" if net or (gains and len(gains) == len(clear)) else "same"


@dataclass(frozen=True)
class History:
    runs: dict[RunId, Summary]  # in order
    trends: Sequence[Trend]
    copies: int
    newest: Mapping[Key, tuple[RunId, Case]]

    @property
    def too_short(self) -> bool:
        """Compiled code needs fewer runs, and must not speak for timings that have too few."""
        current = [trend for trend in self.trends if not (trend.gap and trend.gap.retired)]
        timed = [trend for trend in current if trend.timed]
        return all(trend.verdict == "new" for trend in timed or current)

    @property
    def unfinished(self) -> list[RunId]:
        """List the newest day's runs that stopped early, unless later ones have their devices."""
        newest, covered, found = max(self.runs), set[str](), []
        for run_id, run in reversed(self.runs.items()):
            if run_id.day != newest.day:
                break
            if run.finished:
                covered |= run.devices
            elif not (covered and run.devices <= covered):
                found.append(run_id)
        return found

    @property
    def exit_status(self) -> ExitStatus:
        verdicts = {trend.verdict for trend in self.trends}
        if "slower" in verdicts:
            return ExitStatus.FAILED
        if "inconclusive" in verdicts or self.too_short or self.unfinished:
            return ExitStatus.UNDECIDED
        return ExitStatus.OK


def history_of(log: Log, tolerance: float | None = None) -> History:
    runs, cases = dict(sorted(log.runs.items())), dict(log.cases())
    coverage = Coverage(runs, cases)
    groups = {key: _comparable(points) for key, points in cases.items()}
    series = {
        key: [Series(group, tolerance) for group in found if isinstance(group[0].record, Record)]
        for key, found in groups.items()
    }
    chance = Chance(one for found in series.values() for one in found)
    trends = [
        _trend(key, points, groups[key], series[key], coverage.gap(key), chance)
        for key, points in cases.items()
    ]
    return History(runs, trends, log.copies, log.newest)


def _comparable(points: Sequence[DataPoint]) -> list[list[DataPoint]]:
    """Group the usable runs by method and inputs, the group of the newest run last."""
    groups = defaultdict(list)
    for point in points:
        if point.usable:
            record = point.record
            groups[record.inputs, isinstance(record, Record) and record.method].append(point)
    return sorted(groups.values(), key=lambda group: group[-1].run)


def _trend(
    key: Key,
    points: Sequence[DataPoint],
    groups: Sequence[Sequence[DataPoint]],
    series: Sequence[Series],
    lapse: Gap | None,
    chance: Chance,
) -> Trend:
    usable = [point for point in points if point.usable]
    gap = lapse if lapse and lapse.nights >= SEVERAL_NIGHTS else None
    timed = [timing_changes(one, chance) for one in series]
    by_group = [
        *zip((one.points for one in series), (one.changes for one in timed), strict=True),
        *(
            (one, list(code_changes(one)))
            for one in groups
            if not isinstance(one[0].record, Record)
        ),
    ]
    changes = []
    for group, found in by_group:
        # One night under another method, as when the events timer stands in, ends nothing.
        over = group[-1] not in usable[-SEVERAL_NIGHTS:] or (gap is not None and gap.retired)
        for change in found:
            if change.state == "open" and (over or points[-1].waived):
                change = change._replace(state="superseded" if over else "waived")
            changes.append(_with_versions(change, group))
    current = groups[-1] if groups else []
    level = series[-1].fit.level if series else None
    return Trend(
        key=key,
        points=points,
        newest=(usable or points)[-1],
        runs=len(current),
        curves=[
            Curve(one.points, np.exp(one.levels), one.outliers, one.tolerance) for one in series
        ],
        changes=sorted(changes, key=lambda change: change.first),
        gap=gap,
        ratio=None if level is None else float(np.exp(level[-1] - level[0])),
        restarted=current[0].run if current and current[0] is not usable[0] else None,
        nights_without_baseline=_in_a_row(point.lacked_baseline for point in reversed(points)),
        nights_failing_gate=0 if gap else _in_a_row(point.failed for point in reversed(points)),
        missed=bool(lapse and not gap),
        often_slower=bool(series) and series[-1].often_slower,
        explained=bool(timed) and timed[-1].explained,
    )


def _in_a_row(facts: Iterable[bool]) -> int:
    return sum(takewhile(bool, facts))


def _with_versions(change: Change, points: Sequence[DataPoint]) -> Change:
    versions = {point.run: point.record.versions for point in points}
    old, new = versions[change.good], versions[change.bad]
    names = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    return change._replace(versions=tuple((name, old[name], new[name]) for name in names))
