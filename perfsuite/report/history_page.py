"""The report of `history` as a page, with trend lines."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from perfsuite.core.history import History, Trend
from perfsuite.core.history_log import Stamp
from perfsuite.report import history_events as words
from perfsuite.report.charts import Axis, linear_axis
from perfsuite.report.html import render_page

# A year of hundreds of cases must still open at once.
_MOST_PLOTS, _MOST_DOTS, _SPARK_POINTS = 40, 400, 60
_PLOTS_AN_EVENT = 6
_TONES = 8
_DAY = 86_400
_TICK_FORMS = ((200, "%b %Y"), (3, "%b %d"), (0, "%a %H:%M"))  # by the least span, in days

Points = list[tuple[float, float]]


class Dot(NamedTuple):
    at: float
    time_us: float
    tone: str
    title: str


class Plot(NamedTuple):
    x: Axis
    y: Axis
    dots: list[Dot]
    lines: list[Points]
    marks: list[tuple[float, float, str]]  # from, to, and the tone


def history_page(history: History) -> str:
    events = words.events(history)
    x = _time_axis(list(history.runs))
    shown = [
        (finding.trend, tone, event.title)
        for tone, found in events.items()
        for event in found
        for finding in [one for one in event.findings if one.trend.timed][:_PLOTS_AN_EVENT]
    ]
    return render_page(
        "history.html",
        status=history.exit_status,
        headline=words.headline(history),
        extent=words.extent(history),
        notes=list(words.notes(history)),
        events=events,
        titles=words.TITLES,
        unjudged=words.unjudged(history),
        trends=history.trends,
        plots={(trend.key, *place): _plot(trend, x) for trend, *place in shown[:_MOST_PLOTS]},
        spark=lambda trend: _spark(trend, x),
        day=words.day,
    )


def _time_axis(runs: Sequence[Stamp]) -> Axis:
    first, last = (run.started.timestamp() for run in (runs[0], runs[-1]))
    margin = (last - first) / 50 or 1
    form = next(form for days, form in _TICK_FORMS if last - first >= days * _DAY)
    marks = np.linspace(first, last, 4).tolist()
    ticks = {datetime.fromtimestamp(mark, UTC).strftime(form): mark for mark in marks}
    return Axis(first - margin, last + margin, tuple((at, text) for text, at in ticks.items()))


def _plot(trend: Trend, x: Axis) -> Plot:
    cards = list(dict.fromkeys(night.card for course in trend.courses for night in course.nights))
    tones = {card: f"series-{i if len(cards) <= _TONES else 0}" for i, card in enumerate(cards)}
    dots, lines, usual = [], [], []
    for course in trend.courses:
        times = [night.run.started.timestamp() for night in course.nights]
        lines.append(list(zip(times, course.level_us.tolist(), strict=True)))
        usual += course.level_us.tolist()
        for index, (at, night) in enumerate(zip(times, course.nights, strict=True)):
            said = (words.day(night.run), words.commit_of(night.run), f"{night.time_us:.4g} µs")
            odd = index in course.odd
            title = ", ".join(filter(None, (*said, f"card {night.card}", "odd" if odd else "")))
            dots.append(Dot(at, night.time_us, "muted" if odd else tones[night.card], title))
            usual += [night.time_us] if not odd or night is trend.newest else []
    y = linear_axis(usual, "µs")
    # One wild night would flatten the rest, so it is drawn at the edge.
    dots = [dot._replace(time_us=min(max(dot.time_us, y.low), y.high)) for dot in dots]
    marks = [
        (change.good.started.timestamp(), change.bad.started.timestamp(), words.tone_of(change))
        for change in trend.changes
    ]
    return Plot(x, y, dots[:: -(len(dots) // _MOST_DOTS + 1)][::-1], lines, [*marks])


def _spark(trend: Trend, x: Axis) -> str:
    """Return the points of a small line. Its height is at least 10%, so that noise looks flat."""
    course = trend.courses[-1]
    odd = course.odd - {len(course.nights) - 1}  # the newest may be the start of a change
    nights = [night for index, night in enumerate(course.nights) if index not in odd]
    points = np.array([(night.run.started.timestamp(), night.time_us) for night in nights])
    parts = np.array_split(points, min(len(points), _SPARK_POINTS))
    times, values = np.array([part.mean(axis=0) for part in parts]).T
    middle = (values.max() + values.min()) / 2
    height = max(values.max() - values.min(), middle / 10)
    return " ".join(
        f"{x.at(at):.1f},{50 - 90 * (value - middle) / height:.0f}"
        for at, value in zip(times, values, strict=True)
    )
