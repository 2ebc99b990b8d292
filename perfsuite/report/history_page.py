"""The report of `history` as a page, with trend lines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from perfsuite.compare.sides import Key
from perfsuite.history.changes import History, Trend
from perfsuite.history.log import RunId
from perfsuite.model.breakdown import kernel_times_us
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.report import history_events as words
from perfsuite.report.charts import Axis, linear_axis
from perfsuite.report.history_runs import RunData, gpu_name, gpu_tones
from perfsuite.report.html import render_page
from perfsuite.units import first_few, microseconds, percent

# A year of hundreds of cases must still open at once.
_MAX_PLOTS, _MAX_DOTS, _SPARK_POINTS = 40, 400, 60
_PLOTS_AN_EVENT = 6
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
    lines: list[Points]
    marks: list[tuple[float, float, str]]  # from, to, and the tone
    legend: dict[str, str]  # the GPUs of each tone


class Newest(NamedTuple):
    run: RunId
    case: Case
    old_run: RunId | None  # which stands in for a baseline


def history_page(history: History) -> str:
    events = words.events(history)
    x = _time_axis(list(history.runs))
    tones = gpu_tones(history)
    plots = {trend.key: _plot(trend, x, tones) for trend in history.trends if trend.timed}
    findings: dict[Key, list[tuple[str, words.Event, words.Finding]]] = defaultdict(list)
    for tone, found in events.items():
        for event in found:
            for finding in event.findings:
                findings[finding.trend.key].append((tone, event, finding))
    shown = [
        (finding.trend.key, tone, event.title)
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
        worst=_worst(events),
        trend_plots=plots,
        plotted=set(shown[:_MAX_PLOTS]),
        dots=lambda trend: _dots(trend, plots[trend.key].y, tones),
        host_plot=lambda trend: _host_plot(trend, plots[trend.key]),
        findings=findings,
        figures=_figures,
        newest=lambda trend: _newest(trend, *history.newest[trend.key]),
        run_data=RunData(history, x, tones),
        names=words.names_of(history),
        why_unjudged=words.why_unjudged,
        spark=lambda trend: _spark(trend, x),
        day=words.day,
    )


def _time_axis(runs: Sequence[RunId]) -> Axis:
    first, last = (run.started.timestamp() for run in (runs[0], runs[-1]))
    margin = (last - first) / 50 or 1
    form = next(form for days, form in _TICK_FORMS if last - first >= days * _DAY)
    marks = np.linspace(first, last, 4).tolist()
    ticks = {datetime.fromtimestamp(mark, UTC).strftime(form): mark for mark in marks}
    return Axis(first - margin, last + margin, tuple((at, text) for text, at in ticks.items()))


def _worst(events: Mapping[words.Tone, Sequence[words.Event]]) -> list[words.Finding]:
    """List each case that is still slower, or else not yet clear, by its largest change."""
    found = [one for event in events["bad"] or events["warn"] for one in event.findings]
    largest: dict[Key, words.Finding] = {}
    for finding in sorted(found, key=lambda one: -(one.change.judgement.ratio or 1)):
        largest.setdefault(finding.trend.key, finding)
    return list(largest.values())


def _figures(trend: Trend) -> list[tuple[str, str]]:
    runs = [("runs", str(len(trend.points)))]
    if not (trend.timed and trend.ratio):
        return runs
    change = ("change in level", f"{trend.ratio - 1:+z.1%}")
    tolerance = ("tolerance", percent(trend.curves[-1].tolerance))
    return [("newest", microseconds(trend.newest.time_us)), change, tolerance, *runs]


def _newest(trend: Trend, run: RunId, case: Case) -> Newest:
    """Set a run that had no baseline beside the last before its open change, or the one before."""
    curve = trend.curves[-1] if trend.timed else None
    if case.judgement.verdict != "new" or not curve or curve.points[-1].run != run:
        return Newest(run, case, None)
    before = min((change.good for change in trend.open), default=None)
    earlier = [point for point in curve.points[:-1] if not before or point.run <= before]
    if not earlier:
        return Newest(run, case, None)
    old = earlier[-1].unpacked()
    figures = Judgement(
        trend.verdict,
        baseline_us=old.time_us,
        baseline_rounds_us=tuple(old.times_us),
        baseline_kernels_us=kernel_times_us([old]),
        baseline_host_us=old.host_us,
        ratio=curve.points[-1].time_us / earlier[-1].time_us,
        tolerance=curve.tolerance,
    )
    return Newest(run, replace(case, judgement=figures), earlier[-1].run)


def _plot(trend: Trend, x: Axis, tones: Mapping[str, str]) -> Plot:
    lines, usual = [], [trend.newest.time_us]
    for curve in trend.curves:
        times = [point.run.started.timestamp() for point in curve.points]
        line = list(zip(times, curve.level_us.tolist(), strict=True))
        # Where the level is flat, its ends are enough.
        moves = np.diff(curve.level_us) != 0
        ends = np.append(True, moves) | np.append(moves, True)
        lines.append([line[index] for index in np.flatnonzero(ends)])
        usual += curve.level_us.tolist()
        usual += [one.time_us for at, one in enumerate(curve.points) if at not in curve.outliers]
    marks: list[tuple[float, float, str]] = [
        (change.good.started.timestamp(), change.bad.started.timestamp(), words.tone_of(change))
        for change in trend.changes
    ]
    gpus = defaultdict(list)
    for card in sorted({point.card for point in trend.points}):
        if (name := gpu_name(card)) != "-":
            gpus[tones[card]].append(name)
    legend = {tone: first_few(names) for tone, names in sorted(gpus.items())}
    return Plot(x, linear_axis(usual, "µs"), lines, marks, legend)


def _host_plot(trend: Trend, of_call: Plot) -> Plot | None:
    times_us = [point.host_us for point in trend.points if point.host_us]
    if not times_us:
        return None
    return of_call._replace(y=linear_axis(times_us, "µs on the host"), lines=[], legend={})


def _dots(trend: Trend, y: Axis, tones: Mapping[str, str]) -> list[Dot]:
    dots = []
    for curve in trend.curves:
        for index, point in enumerate(curve.points):
            outlier, gpu = index in curve.outliers, gpu_name(point.card)
            said = (
                f"{point.run.started:%Y-%m-%d %H:%M} UTC",
                words.commit_of(point.run),
                f"{point.time_us:.4g} µs",
                gpu != "-" and f"GPU {gpu}",
                outlier and "outlier",
            )
            # One far outlier would flatten the rest, so it is drawn at the edge.
            time_us = min(max(point.time_us, y.low), y.high)
            tone = tones[point.card] + " inner" * outlier
            title = ", ".join(text for text in said if text)
            dots.append(Dot(point.run.started.timestamp(), time_us, tone, title))
    return dots[:: -(len(dots) // _MAX_DOTS + 1)][::-1]


def _spark(trend: Trend, x: Axis) -> str:
    """Return the points of a small line. Its height is at least 10%, so that noise looks flat."""
    curve = trend.curves[-1]
    outlier = curve.outliers - {len(curve.points) - 1}  # the newest may be the start of a change
    kept = [point for index, point in enumerate(curve.points) if index not in outlier]
    points = np.array([(point.run.started.timestamp(), point.time_us) for point in kept])
    parts = np.array_split(points, min(len(points), _SPARK_POINTS))
    times, values = np.array([part.mean(axis=0) for part in parts]).T
    middle = (values.max() + values.min()) / 2
    height = max(values.max() - values.min(), middle / 10)
    return " ".join(
        f"{x.at(at):.1f},{50 - 90 * (value - middle) / height:.0f}"
        for at, value in zip(times, values, strict=True)
    )
