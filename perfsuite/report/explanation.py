"""`--perf-explain`: the arithmetic of each verdict, in the order of docs/verdicts.md."""

import math
from collections.abc import Iterable, Iterator

from perfsuite.judge.thresholds import CONTROL_ERROR
from perfsuite.model.arithmetic import Arithmetic, Part, SideNoise
from perfsuite.model.reasons import BY_QUIET_ROUNDS, TIMES_OF_PARTS
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case
from perfsuite.report import part_explanation
from perfsuite.report.causes import cause_texts
from perfsuite.report.failures import headline
from perfsuite.report.lines import Line, colour_of, joined
from perfsuite.units import counted, percent

_UNITS = "Changes are in points: 100 × the natural logarithm of a ratio. Variances are in points²."
_UNCHANGED = ("unchanged", "code_unchanged", "same_measurement", "no_baseline", "only_in_new")


def explanations(cases: Iterable[Case]) -> list[Line]:
    changed = [case for case in cases if _is_changed(case)]
    if not changed:
        return [Line("No case changed, so there is no verdict to explain.")]
    return joined([Line(_UNITS)], *(list(_explanation(case)) for case in changed))


def _is_changed(case: Case) -> bool:
    judgement = case.judgement
    if judgement.code == "unknown":
        return judgement.verdict != "same"
    in_a_part = any(cause.kind in TIMES_OF_PARTS for cause in judgement.causes)
    return in_a_part or judgement.code not in _UNCHANGED


def _explanation(case: Case) -> Iterator[Line]:
    judgement = case.judgement
    yield Line(headline(case), colour_of(case))
    rows: list[tuple[str, str]] = []
    if judgement.arithmetic and judgement.tolerance:
        on_gpu = isinstance(case.record, Record) and case.record.card != "cpu"
        rows += _arithmetic(judgement.arithmetic, judgement.tolerance, on_gpu=on_gpu)
    elif isinstance(case.record, Record) and judgement.interval:
        rows.append(("arithmetic", "not in this run file; perfsuite compare judges it afresh"))
    for reason in (one for one in judgement.reasons if one.code in BY_QUIET_ROUNDS):
        now_us, was_us = reason.figures["time_us"], reason.figures["other_us"]
        change = f"100 × ln({now_us:.6g} ÷ {was_us:.6g}) = {_signed(math.log(now_us / was_us))}"
        rows.append(("quiet rounds", f"{change}, which decides"))
    if judgement.kernel_arithmetic:
        rows += part_explanation.of_kernels(judgement.kernel_arithmetic)
    if judgement.host_arithmetic:
        rows += part_explanation.of_host(judgement.host_arithmetic)
    rows += [("cause", text) for text in cause_texts(judgement)]
    codes = ", ".join(reason.code for reason in judgement.reasons)
    for label, text in (*rows, ("verdict", f"{judgement.verdict} ({codes})")):
        yield Line(f"  {label:<15}{text}")


def _arithmetic(
    figures: Arithmetic, tolerance: float, *, on_gpu: bool
) -> Iterator[tuple[str, str]]:
    change, expected = figures.difference, figures.expected
    sides = {"old": change.old, "new": change.new}
    yield from ((name, _side(side, on_gpu=on_gpu)) for name, side in sides.items())
    times = f"{change.new.time_us:.6g} ÷ {change.old.time_us:.6g}"
    yield "estimate", f"100 × ln({times}) = {_signed(change.estimate)}"
    for name, side in sides.items():
        levels = (
            f"round {_squared(side.round_variance)} + process {_squared(side.process_variance)}"
        )
        yield f"{name} variance", f"({levels}) × {side.weight:.3g} = {_squared(side.variance)}"
    if on_gpu:
        yield "GPU variance", _of_gpus(figures)
    yield "standard error", f"√{_squared(change.variance)} = {100 * change.error:.3f}"
    allowed = f"{_points(math.log1p(tolerance))} for a tolerance of {percent(tolerance)}"
    noise = f"{figures.z:g} × {100 * change.error:.3f}"
    yield "threshold", f"max({allowed}, {noise}) = {_points(figures.threshold)}"
    if _points(figures.usual_threshold) != _points(figures.threshold):
        yield "usual", f"{_points(figures.usual_threshold)}, were the new side as steady as the old"
    yield from (("control", _part(part)) for part in expected.parts)
    source = "" if expected.parts else ", as no control applies"
    yield "expected", f"{_signed(expected.low)} to {_signed(expected.high)}{source}"
    with_controls = math.hypot(change.error, CONTROL_ERROR * expected.high)
    margin = (
        f"max({_points(math.log1p(tolerance))}, {figures.z:g} × {100 * with_controls:.3f} "
        "with the controls' error)"
    )
    yield "slower above", f"{_signed(expected.high)} + {margin} = {_signed(figures.slower_above)}"
    yield "faster below", _signed(figures.faster_below)


def _side(side: SideNoise, *, on_gpu: bool) -> str:
    processes = f"{side.processes} process{'es' * (side.processes != 1)}"
    where = f" on {counted(side.gpus, 'GPU')}" if on_gpu else ""
    return (
        f"{side.time_us:.6g} µs from {counted(side.rounds, 'round')} in {processes}{where}; "
        f"a round deviates by {100 * side.deviation:.3f}"
    )


def _of_gpus(figures: Arithmetic) -> str:
    change = figures.difference
    if not change.gpu_weight:
        return "0, as the sides ran on the same one"
    return (
        f"{_squared(change.gpu_variance)} × {change.gpu_weight:.3g} + "
        f"{_squared(change.resource_variance)} for memory, power and placement = "
        f"{_squared(change.gpu_variance * change.gpu_weight + change.resource_variance)}"
    )


def _part(part: Part) -> str:
    ratios = ", ".join(f"{name} ×{ratio:.4f}" for name, ratio in part.controls.items())
    how = f"follows {ratios}" if part.known else f"may follow {ratios}, or nothing"
    return f"a share of {part.share:.3f} {how}"


def _points(logarithm: float) -> str:
    return f"{100 * logarithm:.2f}"


def _signed(logarithm: float) -> str:
    return f"{100 * logarithm:+z.2f}"


def _squared(variance: float) -> str:
    return f"{1e4 * variance:.4f}"
