"""The cases that the newest runs did not judge.

Time alone never releases a case. That takes evidence: another model guards it as well as its own
did, or the job that measured it now finishes without it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from perfsuite.compare.sides import Key
from perfsuite.history.log import DataPoint, Lapse, RunId, Summary
from perfsuite.model.problems import possible_tests
from perfsuite.model.records import Record

SEVERAL_NIGHTS = 3
MIN_TIMINGS = 4  # for a history to judge a case with no baseline
_NIGHTS_TO_RETIRE = 14

Points = Sequence[DataPoint]


class Gap(NamedTuple):
    """The newest nights, in which a case was not judged on its model."""

    nights: int
    lapse: Lapse
    last_judged: RunId | None
    retired: bool  # its test was deleted, or it has moved to other models


class Coverage:
    """Which runs judged which cases."""

    def __init__(self, runs: Mapping[RunId, Summary], cases: Mapping[Key, Points]) -> None:
        self._runs, self._cases = runs, cases
        self._models = defaultdict(list)
        for key, points in cases.items():
            if isinstance(points[-1].record, Record):
                self._models[key.id].append(key.device)
        self._first_seen = {
            device: run for run in reversed(list(runs)) for device in runs[run].devices
        }

    def gap(self, key: Key) -> Gap | None:
        points = self._cases[key]
        seen = points[-1].run
        judged = next((point for point in reversed(points) if not point.lapse), None)
        last = judged.run if judged else None
        lapses = dict(self._lapses(key, last or points[0].run))
        # A night may have a file from each of several runners, and most of those lack the case.
        nights = max(len(lapses), self._nights_after(last or points[0].run) + (not last))
        if not nights:
            return None

        others = self._later_on_other_models(key)
        gated = bool(judged and judged.gated)
        guards = [theirs for theirs in others if self._guards(theirs, seen, gated=gated)]
        if any(theirs[0].run > seen for theirs in guards):
            lapses, nights = {}, 0
        elif any(not _ran_beside(points, theirs) for theirs in guards):  # the models take turns
            nights = len(lapses)
        else:
            for theirs in others:
                if not _ran_beside(points, theirs):
                    lapses[theirs[-1].run] = Lapse("other_model", theirs[-1].record.device)

        heard = max([seen, *lapses])
        silence = self._nights_after(heard)
        retired = silence > _NIGHTS_TO_RETIRE and (bool(guards) or self._deleted(key, heard))
        lapse = lapses[heard] if heard in lapses and silence < SEVERAL_NIGHTS else Lapse("absent")
        if retired:
            return Gap(max(nights, silence), lapse, last, retired)
        return Gap(nights, lapse, last, retired) if nights else None

    def _after(self, run: RunId) -> Iterator[RunId]:
        return takewhile(lambda other: other > run, reversed(list(self._runs)))

    def _nights_after(self, run: RunId) -> int:
        return len({other.day for other in self._after(run)} - {run.day})

    def _lapses(self, key: Key, since: RunId) -> Iterator[tuple[RunId, Lapse]]:
        points, tests = self._cases[key], list(possible_tests(key.id))
        for run in self._after(since):
            summary = self._runs[run]
            problem = next(filter(None, map(summary.problems.get, tests)), None)
            if not problem:
                continue
            # A model that was already there skips what it lacks, which says nothing of this one.
            new_model = any(self._first_seen[one] > points[-1].run for one in summary.devices)
            if key.device in summary.devices or summary.lacked_gpu or new_model:
                yield run, Lapse(problem.outcome, problem.reason)
        yield from ((one.run, one.lapse) for one in points if one.lapse and one.run >= since)

    def _later_on_other_models(self, key: Key) -> list[Points]:
        others = (self._cases[Key(device, key.id)] for device in self._models.get(key.id, ()))
        return [theirs for theirs in others if theirs[-1].run > self._cases[key][-1].run]

    def _deleted(self, key: Key, heard: RunId) -> bool:
        """Tell whether the case's own job has finished without it, on a machine that can run it."""
        point = self._cases[key][-1]
        companions = self._runs[point.run].cases
        for run in self._after(heard):
            summary = self._runs[run]
            renamed = key.device in summary.devices and all(
                self._cases[other][0].run > point.run
                for other in summary.cases
                if other.device == key.device
            )
            same_job = renamed or not companions.isdisjoint(summary.cases)
            if same_job and summary.finished and _could_measure(summary, point):
                return True
        return False

    def _guards(self, theirs: Points, since: RunId, *, gated: bool) -> bool:
        """Tell whether they were judged after a run: against a baseline, if the case had one."""
        judged = [point for point in theirs if not point.lapse]
        return any(
            point.gated
            or (count >= MIN_TIMINGS and (not gated or self._runs[point.run].no_baselines))
            for count, point in enumerate(judged, 1)
            if point.run > since
        )


def _ran_beside(points: Points, theirs: Points) -> bool:
    """Tell whether another model also ran on each of the last nights, and so is another runner."""
    days = sorted({point.run.day for point in points})[-SEVERAL_NIGHTS:]
    return {point.run.day for point in theirs}.issuperset(days)


def _could_measure(summary: Summary, point: DataPoint) -> bool:
    record = point.record
    if not isinstance(record, Record):
        return True
    return summary.timed if record.method.timer == "host" else record.device in summary.devices
