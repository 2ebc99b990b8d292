"""What the HTML report draws: rooflines, each test's cases side by side, and rounds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from perfsuite.compare.findings import is_over_tolerance
from perfsuite.hardware import peaks
from perfsuite.hardware.devices import Device, first_model, model_key
from perfsuite.hardware.roofline import Bound, traffic
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.report.charts import Axis, linear_axis, log_axis
from perfsuite.report.reasons import sentence
from perfsuite.units import figure, percent

LEVELS = {"hbm": "HBM", "l2": "L2", "shared": "shared", "host": "host link"}
_SERIES = {"bf16": 0, "fp16": 0, "fp32": 1, "tf32": 2, "fp8": 3, "fp4": 4, "int8": 5, "fp64": 7}
_SAME_ROOF = 1.05  # closer than this, two labels would be one blot
_ROOM_FOR_LABELS = 10  # to the left of the roofs, where no case can lie


class Point(NamedTuple):
    case: Case
    level: str
    intensity: float  # FLOP for each byte at that level
    tflops: float
    dtype: str | None
    bound: Bound | None
    estimated: bool  # its test states no work

    @property
    def label(self) -> str:
        record = self.case.record
        assert isinstance(record, Record)
        level = "" if self.level == "hbm" else f" through {_level_name(self.level)}"
        said = [f"{figure(self.tflops)} TFLOP/s at {figure(self.intensity)} FLOP/B{level}"]
        if self.bound and record.time_us:
            share = percent(self.bound.time_us / record.time_us)
            said += [f"{share} of its roofline", bound_by(self.bound)]
        opening = f"{record.id}: {'an estimated ' * self.estimated}"
        return f"{opening}{', '.join(said)}; it {sentence(self.case.judgement)}"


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


class Level(NamedTuple):
    name: str
    time_us: float
    tone: str
    is_limit: bool = True
    below: bool = False  # where its name goes


class Rounds(NamedTuple):
    x: Axis
    y: Axis
    old: Sequence[tuple[int, float]]
    new: Sequence[tuple[int, float]]
    levels: Sequence[Level]


def bound_by(bound: Bound) -> str:
    return f"bound by {_level_name(bound.term)}"


def _level_name(term: str) -> str:
    return {**LEVELS, "shared": "shared memory", "host": "the host link"}.get(term, term)


def rooflines(cases: Sequence[Case], devices: Sequence[Device]) -> Iterator[Roofline]:
    for model, device in {model_key(device.name): device for device in devices}.items():
        timed = [case for case, record in _timed(cases) if first_model(record.device) == model]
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
        model = first_model(record.device)
        by_test[model, record.module, record.test].append((case, record.time_us or 0))
    found = defaultdict(list)
    for (device, module, test), times_us in by_test.items():
        if len(times_us) > 1:
            found[device, module].append(Effect(test, times_us))
    return dict(found)


def rounds(case: Case, *, with_tolerance: bool = False) -> Rounds | None:
    """Lay out the baseline's rounds and then the new ones, each in the order of measuring."""
    record, judgement = case.record, case.judgement
    if not isinstance(record, Record) or not record.rounds:
        return None
    old, new = judgement.baseline_rounds_us, record.times_us
    start = len(old) + 1 if old else 0
    levels = list(_levels(judgement))
    if not with_tolerance:
        # A case that missed its share or its speed-up did not fail by this limit.
        levels = levels[-1:] if is_over_tolerance(judgement) else []
    x = Axis(-1, start + len(new))
    y = linear_axis([*old, *new, *(level.time_us for level in levels)], "µs, each round")
    return Rounds(x, y, list(enumerate(old)), list(enumerate(new, start)), levels)


def _levels(judgement: Judgement) -> Iterator[Level]:
    """Yield the baseline, its tolerance, and the limit if noise or the machine moves that."""
    baseline_us, tolerance = judgement.baseline_us, judgement.tolerance
    if not (baseline_us and tolerance):
        return
    figures = judgement.arithmetic
    allowed = math.expm1(figures.slower_above) if figures else tolerance
    moved = percent(allowed) != percent(tolerance)
    yield Level("baseline", baseline_us, "muted", is_limit=False)
    name, tolerated_us = f"tolerance {percent(tolerance)}", baseline_us * (1 + tolerance)
    yield Level(
        name, tolerated_us, "muted" if moved else "warn", below=moved and allowed > tolerance
    )
    if moved:
        name = f"limit {percent(allowed)}, with noise and the machine"
        yield Level(name, baseline_us * (1 + allowed), "warn", below=allowed < tolerance)


def _timed(cases: Sequence[Case]) -> Iterator[tuple[Case, Record]]:
    for case in cases:
        if isinstance(case.record, Record) and case.record.rounds:
            yield case, case.record


def _point(case: Case) -> Point | None:
    """Place a case by the level of memory that binds it, or else by the first that it names."""
    assert isinstance(case.record, Record)
    record, time_us = case.record, case.record.time_us
    work, bound = record.work, record.roofline
    if estimated := work is None:
        work, bound = record.estimated_work, record.estimated_roofline
    moved = {level: amount for level, amount in traffic(work).items() if amount} if work else {}
    if not (work and work.flops and moved and time_us):
        return None
    level = bound.term if bound and bound.term in moved else next(iter(moved))
    intensity, tflops = work.flops / moved[level], work.flops / 1e6 / time_us
    return Point(case, level, intensity, tflops, work.dtype, bound, estimated)


def _roofs(device: Device) -> list[Roof]:
    rates = {unit: peaks.compute_peak(device, unit) / 1e12 for unit in peaks.unit_rates(device)}
    shared: dict[float, list[str]] = {}
    for unit in sorted(filter(rates.get, rates), key=lambda unit: (-rates[unit], unit)):
        height = next((h for h in shared if h < rates[unit] * _SAME_ROOF), rates[unit])
        shared.setdefault(height, []).append(unit)
    return [Roof(units, top, f"series-{_SERIES.get(units[0], 6)}") for top, units in shared.items()]
