"""What changed over many runs, and when."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from perfsuite.core.causes import ALL_ELSE_EQUAL, NO_CAUSE
from perfsuite.core.history_code import code_changes
from perfsuite.core.history_doubts import doubts
from perfsuite.core.history_fit import Floats
from perfsuite.core.history_log import Change, Log, Night, Stamp, Summary
from perfsuite.core.history_series import Series
from perfsuite.core.history_times import timing_changes
from perfsuite.core.mishaps import possible_tests
from perfsuite.core.records import Record
from perfsuite.core.runs import ExitStatus
from perfsuite.core.sides import Key
from perfsuite.core.verdicts import Verdict

SEVERAL_NIGHTS = 3
# A case that no run has even mentioned for this long was removed on purpose.
NIGHTS_TO_RETIRE = 14
_FEWEST_TIMINGS = 4


class Gap(NamedTuple):
    """The newest nights, in which a case was not judged."""

    nights: int
    why: str
    last_judged: Stamp | None
    retired: bool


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
    fails_gate: bool  # in its newest run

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
    def verdict(self) -> Verdict:
        if any(change.judgement.verdict == "slower" for change in self.open):
            return "slower"
        if self.open or (self.unjudged and not self.newest.waived):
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
    def exit_status(self) -> ExitStatus:
        verdicts = {trend.verdict for trend in self.trends}
        if "slower" in verdicts:
            return ExitStatus.FAILED
        newest = next(reversed(self.runs.values()))
        if "inconclusive" in verdicts or verdicts <= {"new"} or not newest.finished:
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
    gap, courses, changes, ratio = _gap(key, nights, runs), [], [], None
    for group in groups:
        if isinstance(group[0].record, Record):
            series = Series(group, tolerance)
            found, level = [*timing_changes(series), *doubts(series)], series.fit.level
            odd = frozenset(range(len(group))).difference(series.kept.tolist())
            courses.append(Course(group, np.exp(series.levels), odd))
            ratio = float(np.exp(level[-1] - level[0]))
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
    ungated = sum(1 for _ in takewhile(lambda night: night.lacked_baseline, reversed(nights)))
    newest, fails = (usable or nights)[-1], nights[-1].failed and not gap
    return Trend(key, newest, len(current), courses, changes, gap, ratio, restarted, ungated, fails)


def _with_versions(change: Change, nights: Sequence[Night]) -> Change:
    if change.good.commit != change.bad.commit:  # so it is not "only the driver" that differs
        causes = change.judgement.causes
        causes = tuple(one for one in causes if one == NO_CAUSE or one not in ALL_ELSE_EQUAL)
        change = change._replace(judgement=replace(change.judgement, causes=causes))
    versions = {night.run: night.record.versions for night in nights}
    old, new = versions[change.good], versions[change.bad]
    names = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    return change._replace(versions=tuple((name, old[name], new[name]) for name in names))


def _gap(key: Key, nights: Sequence[Night], runs: dict[Stamp, Summary]) -> Gap | None:
    last = next((night.run for night in reversed(nights) if not night.unjudged), None)
    reasons = {n.run: n.unjudged for n in nights if n.unjudged and (not last or n.run > last)}
    days = set()
    for stamp in reversed(runs):
        if stamp == last or stamp < nights[0].run:
            break
        days.add(stamp.started.date())
        summary = runs[stamp]
        mishap = next(filter(None, map(summary.mishaps.get, possible_tests(key.id))), None)
        # Another model's runner skips what that model lacks, which says nothing of this one.
        if (
            mishap
            and stamp not in reasons
            and (key.device in summary.devices or summary.lacked_gpu)
        ):
            what = "failed" if mishap.outcome == "failed" else "was skipped"
            reasons[stamp] = f"its test {what}: {mishap.reason}"
    # A night may have a file from each of several runners, and most of those lack the case.
    count = max(len(reasons), len(days - {last.started.date()} if last else days))
    if count < SEVERAL_NIGHTS:
        return None
    heard = max(reasons, default=nights[-1].run)
    silence = sum(day > heard.started.date() for day in days)
    why = reasons[heard] if heard in reasons and silence < SEVERAL_NIGHTS else "no run has it"
    return Gap(count, why, last, silence > NIGHTS_TO_RETIRE)
