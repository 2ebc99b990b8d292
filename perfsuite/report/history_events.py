"""A history in words, which every format shares. Changes that came together are one event."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from perfsuite.compare.sides import Key
from perfsuite.history.changes import History, Trend
from perfsuite.history.log import Change, Lapse, RunId
from perfsuite.history.unjudged import SEVERAL_NIGHTS
from perfsuite.model.reasons import Cause
from perfsuite.model.records import Record
from perfsuite.report.causes import cause_text, cause_texts
from perfsuite.report.reasons import causes_in_sentence, sentence
from perfsuite.units import counted, first_few, microseconds, percent

Tone = Literal["bad", "warn", "plain", "good", "muted"]

TITLES: dict[Tone, str] = {
    "bad": "Still slower",
    "warn": "Not yet clear",
    "plain": "Compiled code that changed",
    "good": "Faster",
    "muted": "Slowdowns that are settled",
}
_STATES = {
    "accepted": "accepted into the baseline",
    "recovered": "since recovered",
    "waived": "waived",
    "superseded": "no longer measured this way",
}
_LISTS: dict[str, Callable[[Trend], object]] = {
    "Failed the gate in the newest run, for no change seen here": (
        lambda trend: trend.nights_failing_gate and not trend.open
    ),
    "Not judged on the newest night": lambda trend: trend.missed,
    "Much slower on several recent nights, with no lasting change": (
        lambda trend: trend.often_slower and not trend.open and not trend.gap
    ),
    "Slower than before, by no more than the machine or another GPU could explain": (
        lambda trend: trend.explained and not trend.gap
    ),
    "No longer run": lambda trend: trend.gap and trend.gap.retired,
}
_LAPSES = {
    "invalid": "it is invalid: {}",
    "disturbed": "it was disturbed: {}",
    "skipped": "its test was skipped: {}",
    "failed": "its test failed: {}",
    "other_model": "it now runs on {}, where nothing gates it: record its baselines there",
    "absent": "no run has it",
}
_SHORT_COMMIT = 10


class Finding(NamedTuple):
    trend: Trend
    change: Change
    name: str  # the case's id, with its device if it has several

    @property
    def sentence(self) -> str:
        """Read on from the name."""
        change, judgement = self.change, self.change.judgement
        # The judge's baseline is here the runs before.
        said = sentence(judgement).replace(", baseline ", ", before ")
        if self._crept and judgement.ratio and judgement.baseline_us:
            times = (judgement.baseline_us, judgement.baseline_us * judgement.ratio)
            days = (change.bad.started - change.good.started).days
            pace = f", {abs(judgement.ratio ** (1 / days) - 1):.2%} a night" if days else ""
            said = (
                f"crept {percent(abs(judgement.ratio - 1))} {judgement.verdict} from "
                f"{day(change.good)} to {day(change.bad)}{pace}: "
                f"{' → '.join(map(microseconds, times))}"
            )
        elif change.kind == "creep":
            said += f", from {day(change.good)} to {day(change.bad)}"
        return said + (f" ({_STATES[change.state]})" if change.state in _STATES else "")

    @property
    def _crept(self) -> bool:
        return self.change.kind == "creep" and self.change.judgement.code in ("slower", "faster")

    @property
    def causes(self) -> list[str]:
        """List those that neither the sentence nor a step's event has given."""
        change = self.change
        given = [] if change.kind == "creep" else _version_changes(change)
        given += map(cause_text, causes_in_sentence(change.judgement))
        return [one for one in causes_of(change) if one not in given]


def causes_of(change: Change) -> list[str]:
    judgement = change.judgement
    if change.good.commit == change.bad.commit:
        return cause_texts(judgement)
    # The judge sees no commits, and with another commit it is not only the versions that differ.
    wrong = [cause_text(Cause(kind)) for kind in ("only_driver", "only_versions")]
    return [text for text in cause_texts(judgement) if text not in wrong]


class Event(NamedTuple):
    title: str
    findings: list[Finding]  # the largest first
    command: str | None  # which narrows it to one commit


def events(history: History) -> dict[Tone, list[Event]]:
    """Group the changes by how they stand, and then by when they came, the newest first."""
    names = names_of(history)
    groups: dict[tuple[Tone, object], list[Finding]] = defaultdict(list)
    for trend in history.trends:
        for change in trend.changes:
            when = None if change.kind == "creep" else (day(change.first), change.first.commit)
            groups[tone_of(change), (change.kind, when)].append(
                Finding(trend, change, names[trend.key])
            )
    found: dict[Tone, list[Event]] = {tone: [] for tone in TITLES}
    for (tone, _), findings in sorted(groups.items(), key=_newest, reverse=True):
        findings.sort(key=lambda one: -abs((one.change.judgement.ratio or 1) - 1))
        command = _bisect(findings[0]) if tone in ("bad", "warn") else None
        found[tone].append(Event(_title(findings), findings, command))
    return found


def _newest(group: tuple[object, list[Finding]]) -> RunId:
    return max(one.change.first for one in group[1])


def names_of(history: History) -> dict[Key, str]:
    devices = defaultdict(set)
    for trend in history.trends:
        devices[isinstance(trend.newest.record, Record)].add(trend.key.device)
    return {
        trend.key: trend.key.id
        if len(devices[isinstance(trend.newest.record, Record)]) == 1
        or trend.key.id.endswith(f"::{trend.key.device}")
        else f"{trend.key.id} on {trend.key.device}"
        for trend in history.trends
    }


def tone_of(change: Change) -> Tone:
    if change.judgement.verdict == "faster":
        return "good"
    if change.judgement.verdict == "changed":
        return "plain"
    if change.state != "open":
        return "muted"
    return "bad" if change.is_slowdown else "warn"


def day(run: RunId) -> str:
    return run.day.isoformat()


def commit_of(run: RunId) -> str | None:
    return run.commit and run.commit[:_SHORT_COMMIT] + (" with local changes" if run.dirty else "")


def _version_changes(change: Change) -> list[str]:
    return [f"{name} {old} → {new}" for name, old, new in change.versions]


def _title(findings: list[Finding]) -> str:
    changes = [one.change for one in findings]
    if changes[0].kind == "creep":
        return "Creep, with no single step to blame"
    # Each case's range holds the change, so the narrowest is the best.
    change = min(changes, key=lambda one: one.bad.started - one.good.started)
    when = day(change.first)
    if change.kind == "step" and change.bad != change.first:
        when = f"About {when} (between {day(change.good)} and {day(change.bad)})"
    old, new = commit_of(change.good), commit_of(change.bad)
    differs = list(dict.fromkeys(text for one in changes for text in _version_changes(one)))
    if old and new:
        differs.insert(0, f"commit {old} → {new}" if old != new else f"still commit {new}")
    doubt = {
        "latest": ". Too few runs to tell from outliers",
        "card": ". The GPU changed too, so run the old commit on the new GPU",
    }
    return f"{when}: {', '.join(differs or [change.first.file])}{doubt.get(change.kind, '')}"


def _bisect(finding: Finding) -> str | None:
    change, record = finding.change, finding.trend.newest.record
    commits = [(run.commit or "")[:_SHORT_COMMIT] for run in (change.good, change.bad)]
    named = all(re.fullmatch("[0-9a-f]+", commit) for commit in commits)
    if change.kind == "creep" or not named or commits[0] == commits[1]:
        return None
    test = f"{record.module}.py::{record.test}"
    return shlex.join(["perfsuite", "bisect", *commits, f"./{test}" if test[0] == "-" else test])


def why_unjudged(lapse: Lapse) -> str:
    if lapse.judgement:
        return f"it {sentence(lapse.judgement)}"
    return _LAPSES[lapse.code].format(lapse.subject)


def unjudged(history: History) -> dict[str, list[str]]:
    """List the cases that are going unjudged, under a sentence on since when and why."""
    names, groups = names_of(history), defaultdict(list)
    for trend in history.trends:
        if (gap := trend.gap) and trend.unjudged:
            since = f"last judged {day(gap.last_judged)}" if gap.last_judged else "never judged"
            heading = f"For {counted(gap.nights, 'night')} ({since})"
            groups[-gap.nights, heading, why_unjudged(gap.lapse)].append(names[trend.key])
    return {f"{heading}, {why}": cases for (_, heading, why), cases in sorted(groups.items())}


def notes(history: History) -> Iterator[str]:
    names, restarts = names_of(history), defaultdict(list)
    for trend in history.trends:
        if trend.restarted:
            restarts[day(trend.restarted)].append(names[trend.key])
    for when, cases in sorted(restarts.items()):
        yield f"Compared afresh since {when}, for another method or inputs: {first_few(cases)}."
    for said, applies in _LISTS.items():
        if cases := [names[trend.key] for trend in history.trends if applies(trend)]:
            yield f"{said}: {first_few(cases)}."
    if young := sum(trend.verdict == "new" for trend in history.trends):
        yield f"Too few runs to tell a change in {counted(young, 'case')}."
    if ungated := sum(trend.nights_without_baseline >= SEVERAL_NIGHTS for trend in history.trends):
        yield f"No baseline for {counted(ungated, 'case')}, so only this history judges them."
    if history.trends and all(run.lacked_gpu for run in history.runs.values()):
        yield "No run found a GPU, so this covers only compiled code and host-timed cases."
    if history.copies:
        yield f"Left out {counted(history.copies, 'file')} for repeating another's run."
    for run in history.unfinished:
        yield f"A run of the newest night, {run.file}, stopped early or had an error."


def headline(history: History) -> str:
    slower = sum(trend.verdict == "slower" for trend in history.trends)
    unclear = sum(trend.verdict == "inconclusive" and bool(trend.open) for trend in history.trends)
    counts = {
        "still slower": slower,
        "not yet clear": unclear,
        "failing the gate": sum(trend.keeps_failing for trend in history.trends),
        "going unjudged": sum(trend.unjudged for trend in history.trends),
    }
    if said := [f"{counted(count, 'case')} {what}" for what, count in counts.items() if count]:
        return ", ".join(said)
    if history.too_short:
        return "Too few runs to tell"
    return "The newest night is incomplete" if history.unfinished else "No slowdown is open"


def extent(history: History) -> str:
    first, last = day(min(history.runs)), day(max(history.runs))
    gpus = {n.card for one in history.trends for curve in one.curves for n in curve.points}
    on = f" on {counted(len(gpus), 'GPU')}" if len(gpus) > 1 else ""
    when = f"from {first} to {last}" if first != last else f"on {first}"
    runs, cases = counted(len(history.runs), "run"), counted(len(history.trends), "case")
    return f"{runs} of {cases}{on}, {when}."
