"""What the HTML report draws: rooflines, each test's cases side by side, and rounds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from perfsuite.core import peaks
from perfsuite.core.devices import Device, model_key
from perfsuite.core.findings import is_over_tolerance
from perfsuite.core.gate import Case
from perfsuite.core.records import Record
from perfsuite.core.roofline import traffic
from perfsuite.report.charts import Axis, linear_axis, log_axis

_SERIES = {"bf16": 0, "fp16": 0, "fp32": 1, "tf32": 2, "fp8": 3, "fp4": 4, "int8": 5, "fp64": 7}
_SAME_ROOF = 1.05  # closer than this, two labels would be one blot
_ROOM_FOR_LABELS = 10  # to the left of the roofs, where no case can lie


class Point(NamedTuple):
    case: Case
    level: str
    intensity: float  # FLOP for each byte at that level
    tflops: float
    dtype: str | None


class Roof(NamedTuple):
    dtypes: Sequence[str]
    tflops: float
    tone: str


class Roofline(NamedTuple):
    device: Device
    x: Axis
    y: Axis
    roofs: Sequence[Roof]  # the highest first
    terabytes: Mapping[str, float]  # a second, by level of memory
    points: Sequence[Point]
    left_out: int

    def tone_of(self, point: Point) -> str:
        return next((roof.tone for roof in self.roofs if point.dtype in roof.dtypes), "muted")


class Effect(NamedTuple):
    test: str
    times_us: Sequence[tuple[Case, float]]


class Rounds(NamedTuple):
    x: Axis
    y: Axis
    old: Sequence[tuple[int, float]]
    new: Sequence[tuple[int, float]]
    limit_us: float | None


def rooflines(cases: Sequence[Case], devices: Sequence[Device]) -> Iterator[Roofline]:
    for model, device in {model_key(device.name): device for device in devices}.items():
        timed = [case for case, record in _timed(cases) if record.device.partition("+")[0] == model]
        points = [point for case in timed if (point := _point(case))]
        roofs = _roofs(device)
        # The host link's roof would cut across the cases that never use it.
        levels = {"hbm", "l2", "shared", *(point.level for point in points)}
        rates = peaks.bandwidths(device).items()
        terabytes = {level: rate / 1e12 for level, rate in rates if rate and level in levels}
        if points and roofs and terabytes:
            ridges = [roof.tflops / rate for roof in roofs for rate in terabytes.values()]
            across = [min(ridges) / _ROOM_FOR_LABELS, *ridges, *(one.intensity for one in points)]
            x = log_axis(across, "FLOP for each byte moved")
            heights = [roofs[0].tflops * 1.3, roofs[-1].tflops, *(one.tflops for one in points)]
            y = log_axis(heights, "TFLOP/s")
            yield Roofline(device, x, y, roofs, terabytes, points, len(timed) - len(points))


def effects(cases: Sequence[Case]) -> dict[tuple[str, str], list[Effect]]:
    """Gather, by device and module, the tests that measured more than one thing."""
    by_test = defaultdict(list)
    for case, record in _timed(cases):
        model = record.device.partition("+")[0]  # a host timer's key adds the CPU to the GPU
        by_test[model, record.module, record.test].append((case, record.time_us or 0))
    found = defaultdict(list)
    for (device, module, test), times_us in by_test.items():
        if len(times_us) > 1:
            found[device, module].append(Effect(test, times_us))
    return dict(found)


def rounds(case: Case) -> Rounds | None:
    """Lay out the baseline's rounds and then the new ones, each in the order of measuring."""
    record, judgement = case.record, case.judgement
    if not isinstance(record, Record) or not record.rounds or judgement.verdict == "invalid":
        return None
    old, new = judgement.baseline_rounds_us, record.times_us
    start = len(old) + 1 if old else 0
    limit_us, marks = None, [*old, *new]
    # A case that missed its share or its speed-up did not fail by this limit.
    if judgement.baseline_us and judgement.tolerance and is_over_tolerance(judgement):
        limit_us = judgement.baseline_us * (1 + judgement.tolerance)
        marks += [judgement.baseline_us, limit_us]
    x = Axis(-1, start + len(new))
    y = linear_axis(marks, "µs, each round")
    return Rounds(x, y, list(enumerate(old)), list(enumerate(new, start)), limit_us)


def _timed(cases: Sequence[Case]) -> Iterator[tuple[Case, Record]]:
    for case in cases:
        if isinstance(case.record, Record) and case.record.rounds:
            yield case, case.record


def _point(case: Case) -> Point | None:
    """Place a case by the level of memory that binds it, or else by the first that it names."""
    assert isinstance(case.record, Record)
    work, bound, time_us = case.record.work, case.record.roofline, case.record.time_us
    moved = {level: amount for level, amount in traffic(work).items() if amount} if work else {}
    if not (work and work.flops and moved and time_us):
        return None
    level = bound.term if bound and bound.term in moved else next(iter(moved))
    return Point(case, level, work.flops / moved[level], work.flops / 1e6 / time_us, work.dtype)


def _roofs(device: Device) -> list[Roof]:
    rates = {unit: peaks.compute_peak(device, unit) / 1e12 for unit in peaks.unit_rates(device)}
    shared: dict[float, list[str]] = {}
    for unit in sorted(filter(rates.get, rates), key=lambda unit: (-rates[unit], unit)):
        height = next((h for h in shared if h < rates[unit] * _SAME_ROOF), rates[unit])
        shared.setdefault(height, []).append(unit)
    return [Roof(units, top, f"series-{_SERIES.get(units[0], 6)}") for top, units in shared.items()]
