"""Every run of every case in a history, as the data that templates/runs.js draws."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from perfsuite.hardware.devices import first_model
from perfsuite.history.changes import History, Trend
from perfsuite.history.log import DataPoint
from perfsuite.report import history_events as words
from perfsuite.report.charts import Axis
from perfsuite.report.lines import printable

_OWN_TONES = 7  # the eighth is for a model's further GPUs
_NO_GPU = ("", "cpu")


def gpu_tones(history: History) -> dict[str, str]:
    """Give each GPU one colour for the whole page. Those of one model get different ones."""
    runs: dict[str, Counter[str]] = defaultdict(Counter)
    for trend in history.trends:
        runs[first_model(trend.key.device)].update(point.card for point in trend.points)
    tones: dict[str, str] = {}
    for counts in runs.values():
        gpus = [gpu for gpu, _ in counts.most_common() if gpu not in (*_NO_GPU, *tones)]
        for rank, gpu in enumerate(gpus):
            tones[gpu] = f"series-{len(tones) % _OWN_TONES if rank < _OWN_TONES else _OWN_TONES}"
    return tones | dict.fromkeys(_NO_GPU, "series-0")


def gpu_name(card: str) -> str:
    return "-" if card in _NO_GPU else printable(card)


def _notes_of(trend: Trend) -> Iterator[tuple[DataPoint, str]]:
    """Yield each run with what sets it apart, if anything."""
    outliers = {curve.points[index].run for curve in trend.curves for index in curve.outliers}
    changes = {change.first: change.judgement.verdict for change in trend.changes}
    for point in trend.points:
        said = (
            point.run in changes and f"{changes[point.run]} from here",
            point.run in outliers and "outlier",
            point.lapse and words.why_unjudged(point.lapse),
            point.failed and "failed the gate",
        )
        yield point, "; ".join(text for text in said if text)


class RunData:
    """What the cases share is stored once, and each case refers to it by index."""

    def __init__(self, history: History, x: Axis, tones: dict[str, str]) -> None:
        self._x, self._tones = x, tones
        self._runs = {run: index for index, run in enumerate(history.runs)}
        self._gpus = {gpu: index for index, gpu in enumerate(tones)}
        self._notes = {"": 0}

    def of_case(self, trend: Trend) -> str:
        runs = [
            [
                self._runs[point.run],
                self._gpus[point.card],
                self._notes.setdefault(note, len(self._notes)),
                *([] if math.isnan(point.time_us) else [_rounded(point.time_us)]),
                *([_rounded(point.host_us)] if point.host_us else []),
            ]
            for point, note in _notes_of(trend)
        ]
        return _compact(runs)

    def shared(self) -> str:
        """Call this last, when every case has added its notes."""
        runs = [
            {
                "started": f"{run.started:%Y-%m-%d %H:%M:%S}",
                "commit": printable(words.commit_of(run) or "-"),
                "file": printable(run.file),
                "across": self._x.at(run.started.timestamp()),
            }
            for run in self._runs
        ]
        gpus = [{"name": gpu_name(gpu), "tone": tone} for gpu, tone in self._tones.items()]
        return _compact({"runs": runs, "gpus": gpus, "notes": list(map(printable, self._notes))})


def _rounded(time_us: float) -> float:
    return float(f"{time_us:.5g}")


def _compact(data: object) -> str:
    return json.dumps(data, separators=(",", ":"))
