"""The report of `history`, as text, Markdown and JSON."""

from collections.abc import Iterator

from perfsuite.compare.sides import Key
from perfsuite.history.changes import History, Trend
from perfsuite.history.log import Change, RunId
from perfsuite.model.records import Record
from perfsuite.report import markdown
from perfsuite.report.history_events import (
    TITLES,
    Event,
    causes_of,
    events,
    extent,
    headline,
    names_of,
    notes,
    unjudged,
    why_unjudged,
)
from perfsuite.report.history_page import history_page
from perfsuite.report.lines import Line, joined
from perfsuite.report.rows import as_json

_COLOURS = {"bad": "red", "warn": "yellow", "good": "green"}
_UNJUDGED = "Going unjudged"
_MAX_LISTED = 10


def render_history(history: History, form: str) -> str | list[Line]:
    if form == "text":
        return _text(history)
    return {"markdown": _markdown, "html": history_page, "json": _json}[form](history)


def _text(history: History) -> list[Line]:
    sections = []
    # What needs attention comes last, where a terminal shows it.
    for tone, found in reversed(events(history).items()):
        # Of what needs none, a driver that moved every case would bury the rest.
        most = None if tone == "bad" else _MAX_LISTED
        lines = [line for event in found for line in _event_lines(event, _COLOURS.get(tone), most)]
        sections.append([Line(f"{TITLES[tone]}:"), *lines] if lines else [])
    gaps = [
        line
        for why, names in unjudged(history).items()
        for line in (Line(f"  {why}", "yellow"), *(Line(f"    {name}") for name in names))
    ]
    colour = {0: None, 3: "yellow"}.get(history.exit_status, "red")
    return joined(
        *sections[:-1],
        [Line(f"{_UNJUDGED}:"), *gaps] if gaps else [],
        sections[-1],
        [*map(Line, notes(history)), Line(extent(history)), Line(f"{headline(history)}.", colour)],
    )


def _event_lines(event: Event, colour: str | None, most: int | None) -> Iterator[Line]:
    yield Line(f"  {event.title}")
    for finding in event.findings[:most]:
        yield Line(f"    {finding.name} {finding.sentence}", colour)
        yield from (Line(f"      cause: {cause}") for cause in finding.causes)
    if most and len(event.findings) > most:
        yield Line(f"    and {len(event.findings) - most} more")
    if event.command:
        yield Line(f"    To find the commit: {event.command}")


def _markdown(history: History) -> str:
    escape = markdown.escape
    shown = {name: _as_code(key, name) for key, name in names_of(history).items()}
    sections = [
        markdown.Section(
            TITLES[tone],
            [item for event in found for item in _event_items(event)],
            folded=tone in ("plain", "good", "muted"),
        )
        for tone, found in events(history).items()
    ]
    gaps = [
        item
        for why, names in unjudged(history).items()
        for item in (f"- {escape(why)}", *(f"  - {shown[name]}" for name in names))
    ]
    sections[2:2] = [
        markdown.Section(_UNJUDGED, gaps),
        markdown.Section("Notes", [f"- {escape(note)}" for note in notes(history)]),
    ]
    return markdown.document(f"## {headline(history)}\n\n{extent(history)}", sections)


def _event_items(event: Event) -> Iterator[str]:
    command = f"\n  - To find the commit: {markdown.code(event.command)}" if event.command else ""
    yield f"- **{markdown.escape(event.title)}**{command}"
    for finding in event.findings:
        causes = "".join(f"\n    - {markdown.escape(cause)}" for cause in finding.causes)
        name = _as_code(finding.trend.key, finding.name)
        yield f"  - {name} {markdown.escape(finding.sentence)}{causes}"


def _as_code(key: Key, name: str) -> str:
    """Keep the id in a span of its own, since readers copy it."""
    return markdown.code(key.id) + ("" if name == key.id else f" on {markdown.code(key.device)}")


def _json(history: History) -> str:
    report = {
        "cases": list(map(_case, history.trends)),
        "runs": list(map(_run, history.runs)),
        "warnings": list(notes(history)),
        "exit_status": int(history.exit_status),
    }
    return as_json("history", report)


def _case(trend: Trend) -> dict[str, object]:
    point, gap = trend.newest, trend.gap
    time_us = point.time_us if point.packed_rounds else None
    floor = point.record.roofline if isinstance(point.record, Record) else None
    causes = (cause for change in trend.open for cause in causes_of(change))
    return {
        "id": trend.key.id,
        "device": trend.key.device,
        "verdict": trend.verdict,
        "time_us": time_us,
        "ratio": trend.ratio,
        "roofline_share": floor.time_us / time_us if floor and time_us else None,
        "causes": list(dict.fromkeys(causes)),
        "runs": trend.runs,
        "changes": list(map(_change, trend.changes)),
        "unjudged": {
            "nights": gap.nights,
            "code": gap.lapse.code,
            "reason": why_unjudged(gap.lapse),
        }
        if gap
        else None,
    }


def _change(change: Change) -> dict[str, object]:
    judgement = change.judgement
    return {
        "kind": change.kind,
        "verdict": judgement.verdict,
        "code": judgement.code,
        "state": change.state,
        "ratio": judgement.ratio,
        "ratio_interval": judgement.interval,
        "tolerance": judgement.tolerance,
        "causes": causes_of(change),
        "versions": {name: {"old": old, "new": new} for name, old, new in change.versions},
        "good": _run(change.good),
        "first": _run(change.first),
        "bad": _run(change.bad),
        "old_runs": [run.file for run in change.old],
        "new_runs": [run.file for run in change.new],
    }


def _run(run: RunId) -> dict[str, object]:
    return run._asdict() | {"started": run.started.isoformat()}
