"""What changed over many runs, and when."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from perfsuite.core.causes import ALL_ELSE_EQUAL, NO_CAUSE
from perfsuite.core.history_code import code_changes
from perfsuite.core.history_doubts import doubts
from perfsuite.core.history_fit import Floats
from perfsuite.core.history_gaps import SEVERAL_NIGHTS, Gap, gap_of
from perfsuite.core.history_log import Change, Log, Night, Stamp, Summary
from perfsuite.core.history_series import Series
from perfsuite.core.history_times import timing_changes
from perfsuite.core.records import Record
from perfsuite.core.runs import ExitStatus
from perfsuite.core.sides import Key
from perfsuite.core.verdicts import Verdict

_FEWEST_TIMINGS = 4


class Course(NamedTuple):
    """Timed nights of one method and one set of inputs."""

    nights: Sequence[Night]
    level_us: Floats  # on the average card
    odd: frozenset[int]


@dataclass(frozen=True)
class Trend:
    key: Key
    newest: Night
    runs: int  # that can be compared with the newest
    courses: Sequence[Course]  # the newest last
    changes: Sequence[Change]
    gap: Gap | None
    ratio: float | None  # the newest level over the first, on one card
    restarted: Stamp | None  # where its method or inputs last changed
    nights_without_baseline: int
    nights_failing_gate: int  # in a row, up to the newest
    missed: bool  # not judged lately, but not yet for long enough to be a gap
    often_slower: bool  # lately, on nights that are too scattered to be a change

    @property
    def timed(self) -> bool:
        return bool(self.courses)

    @property
    def open(self) -> list[Change]:
        """List the changes that are slowdowns, or may be, and that nobody has dealt with."""
        return [c for c in self.changes if c.state == "open" and c.judgement.verdict != "faster"]

    @property
    def unjudged(self) -> bool:
        return self.gap is not None and not self.gap.retired

    @property
    def keeps_failing(self) -> bool:
        """Tell whether the gate sees what this history does not, such as a slowdown before it."""
        return self.nights_failing_gate >= SEVERAL_NIGHTS and not self.open

    @property
    def verdict(self) -> Verdict:
        if any(change.judgement.verdict == "slower" for change in self.open):
            return "slower"
        if self.open or self.keeps_failing or (self.unjudged and not self.newest.waived):
            return "inconclusive"
        if self.runs < (_FEWEST_TIMINGS if isinstance(self.newest.record, Record) else 2):
            return "new"
        gains = [change.judgement for change in self.changes if change.state == "open"]
        if self.ratio is None:  # a gain that only undid a loss is none
            return "faster" if gains and len(gains) == len(self.changes) else "same"
        return (
            "faster"
            if any(self.ratio * (1 + (one.tolerance or 0)) < 1 for one in gains)
            else "same"
        )


@dataclass(frozen=True)
class History:
    runs: dict[Stamp, Summary]  # in order
    trends: Sequence[Trend]
    copies: int

    @property
    def too_short(self) -> bool:
        """Compiled code needs fewer runs, and must not speak for timings that have too few."""
        current = [trend for trend in self.trends if not (trend.gap and trend.gap.retired)]
        timed = [trend for trend in current if trend.timed]
        return all(trend.verdict == "new" for trend in timed or current)

    @property
    def unfinished(self) -> list[Stamp]:
        """List the newest day's runs that stopped early, unless later ones have their devices."""
        newest, covered, found = max(self.runs), set[str](), []
        for stamp, run in reversed(self.runs.items()):
            if stamp.started.date() != newest.started.date():
                break
            if run.finished:
                covered |= run.devices
            elif not (covered and run.devices <= covered):
                found.append(stamp)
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
    runs = dict(sorted(log.runs.items()))
    trends = [_trend(key, nights, runs, tolerance) for key, nights in log.cases()]
    return History(runs, trends, log.copies)


def _trend(
    key: Key, nights: Sequence[Night], runs: dict[Stamp, Summary], tolerance: float | None
) -> Trend:
    usable = [night for night in nights if night.usable]
    by_manner = defaultdict(list)
    for night in usable:
        record = night.record
        by_manner[record.inputs, isinstance(record, Record) and record.method].append(night)
    groups = sorted(by_manner.values(), key=lambda group: group[-1].run)
    lapse = gap_of(key, nights, runs)
    gap = lapse if lapse and lapse.nights >= SEVERAL_NIGHTS else None
    courses, changes, ratio, often_slower = [], [], None, False
    for group in groups:
        if isinstance(group[0].record, Record):
            series = Series(group, tolerance)
            found, level = [*timing_changes(series), *doubts(series)], series.fit.level
            odd = frozenset(range(len(group))).difference(series.kept.tolist())
            courses.append(Course(group, np.exp(series.levels), odd))
            ratio = float(np.exp(level[-1] - level[0]))
            often_slower = series.often_slower
        else:
            found = list(code_changes(group))
        # One night under another method, as when the events timer stands in, ends nothing.
        over = group[-1] not in usable[-SEVERAL_NIGHTS:] or (gap is not None and gap.retired)
        for change in found:
            if change.state == "open" and (over or nights[-1].waived):
                change = change._replace(state="superseded" if over else "waived")
            changes.append(_with_versions(change, group))
    current = groups[-1] if groups else []
    restarted = current[0].run if current and current[0] is not usable[0] else None
    changes.sort(key=lambda change: change.first)
    return Trend(
        key=key,
        newest=(usable or nights)[-1],
        runs=len(current),
        courses=courses,
        changes=changes,
        gap=gap,
        ratio=ratio,
        restarted=restarted,
        nights_without_baseline=_in_a_row(night.lacked_baseline for night in reversed(nights)),
        nights_failing_gate=0 if gap else _in_a_row(night.failed for night in reversed(nights)),
        missed=bool(lapse and not gap),
        often_slower=often_slower,
    )


def _in_a_row(facts: Iterable[bool]) -> int:
    return sum(takewhile(bool, facts))


def _with_versions(change: Change, nights: Sequence[Night]) -> Change:
    if change.good.commit != change.bad.commit:  # so it is not "only the driver" that differs
        causes = change.judgement.causes
        causes = tuple(one for one in causes if one == NO_CAUSE or one not in ALL_ELSE_EQUAL)
        change = change._replace(judgement=replace(change.judgement, causes=causes))
    versions = {night.run: night.record.versions for night in nights}
    old, new = versions[change.good], versions[change.bad]
    names = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    return change._replace(versions=tuple((name, old[name], new[name]) for name in names))
