"""The one function that gives a timing its verdict."""

import functools
import math
from collections.abc import Sequence

from msgspec.structs import replace

from perfsuite.judge import causes, noise, resources, sampling, thresholds
from perfsuite.judge.autotuning import with_choices
from perfsuite.judge.bounds import fault_of, processes, with_min_share
from perfsuite.judge.kernel_causes import TimeByKernel, blamed_first
from perfsuite.judge.parts import with_parts
from perfsuite.judge.quiet_rounds import with_quiet_rounds
from perfsuite.model.arithmetic import Arithmetic, Difference
from perfsuite.model.breakdown import kernel_times_us
from perfsuite.model.reasons import Reason, ReasonCode
from perfsuite.model.records import Record
from perfsuite.model.verdicts import WORST_FIRST, Judgement, UpdateKind, Verdict

_DEFAULT_TOLERANCES = {"device": 0.02, "events": 0.05, "host": 0.25}
_Z_95 = 1.645
_NOISY = 1.5  # times the tolerance
_VERDICTS: dict[ReasonCode, Verdict] = {
    "slower": "slower",
    "faster": "faster",
    "unchanged": "same",
    "same_measurement": "same",
    "slow_machine": "same",
    "unproven": "same",
}


def judge(
    old: Sequence[Record], new: Sequence[Record], tolerance: float | None = None
) -> Judgement:
    """Judge one case. Each side has a record for each process, oldest first; `old` may have none.

    `tolerance` is the run's: the case's own comes before it, and its timer's default after it.
    """
    if fault := next(filter(None, map(fault_of, reversed(new))), None):
        return Judgement("invalid", reasons=(fault,))
    before, after = usable(old), usable(new)
    newest = after[-1]
    tolerance = tolerance_of(newest, tolerance)
    if before and not causes.key_changes(before[-1], newest):
        judgement = _compared(before, after, tolerance)
    else:
        judgement = _uncompared(before, after, tolerance)
    if old and not before:
        judgement = _inconclusive(judgement, Reason("old_invalid"))
    elif before and (why := before[-1].disturbance) and judgement.verdict in ("same", "faster"):
        judgement = _inconclusive(judgement, Reason("old_disturbed", why))
    if newest.disturbance:
        judgement = _inconclusive(judgement, Reason("disturbed", newest.disturbance))
    if before and before[-1].inputs == newest.inputs:
        judgement = _with_facts(judgement, before[-1], newest)
    return judgement if newest.disturbance else with_min_share(judgement, after)


def tolerance_of(record: Record, of_run: float | None) -> float:
    return record.tolerance or of_run or _DEFAULT_TOLERANCES[record.method.timer]


def usable(records: Sequence[Record]) -> list[Record]:
    """Keep the valid records that were measured as the newest was, and of those the cleanest."""
    kept = [one for one in records if not fault_of(one)]
    kept = [one for one in kept if not one.fallback] or kept
    kept = [one for one in kept if (one.method, one.inputs) == (kept[-1].method, kept[-1].inputs)]
    return [one for one in kept if not one.disturbance] or kept


def is_noisy(records: Sequence[Record], tolerance: float) -> bool:
    """Tell whether a baseline of these would put the threshold well over the tolerance."""
    return _threshold_against(records) > _NOISY * math.log1p(tolerance)


def _threshold_against(records: Sequence[Record]) -> float:
    """Return what noise alone would ask of one more process like these."""
    side = noise.side(processes(records))
    return thresholds.Z * math.sqrt(side.variance + side.variance / side.weight)


def _inconclusive(judgement: Judgement, reason: Reason) -> Judgement:
    return replace(judgement, verdict="inconclusive", reasons=(reason,), accepted_by=None)


def _uncompared(old: Sequence[Record], new: Sequence[Record], tolerance: float) -> Judgement:
    newest = new[-1]
    changes = causes.key_changes(old[-1], newest) if old else []
    judgement = Judgement(
        "new",
        reasons=(Reason("not_comparable" if changes else "no_baseline"),),
        causes=tuple(changes),
        noisy=is_noisy(new, tolerance),
        accepted_by="new",
    )
    if newest.fallback and (changes or newest.fell_back_by_chance):
        return _inconclusive(judgement, Reason("timer_fallback", newest.fallback))
    if old and old[-1].fallback and old[-1].inputs == newest.inputs:
        return _inconclusive(judgement, Reason("old_timer_fallback", old[-1].fallback))
    side = noise.side(processes(new))
    if thresholds.Z * math.sqrt(side.variance) > max(
        thresholds.MAX_THRESHOLD, math.log1p(tolerance)
    ):
        too_noisy = Reason("too_noisy", figures={"error": math.sqrt(side.variance)})
        return replace(_inconclusive(judgement, too_noisy), settled=False)
    return judgement


def _compared(old: Sequence[Record], new: Sequence[Record], tolerance: float) -> Judgement:
    """Judge the GPUs that both sides have against themselves, and the others against them all."""
    known = {one.card for one in old}
    shared = {one.card for one in new} & known
    groups = (
        ([one for one in old if one.card in shared], [one for one in new if one.card in shared]),
        (old, [one for one in new if one.card not in known]),
    )
    judged = [
        with_choices(judge_new(after), before, after, judge_new)
        for before, after in groups
        if after
        for judge_new in [functools.partial(_judged, before, tolerance=tolerance)]
    ]
    return min(judged, key=lambda one: (WORST_FIRST.index(one.verdict), -(one.ratio or 0)))


def _judged(old: Sequence[Record], new: Sequence[Record], tolerance: float) -> Judgement:
    # Controls are held to those that were read under the same versions, if any were.
    alike = [one for one in old if not causes.version_changes(one, new[-1])]
    upgrades = [] if alike else causes.version_changes(old[-1], new[-1])
    ratios, clocks = resources.control_ratios(alike or old, new), resources.clocks_mhz(old, new)
    excuses = resources.after_upgrade(ratios, clocks) if upgrades else ratios
    new_gpu = all(one.card != new[-1].card for one in old)
    compare = _across_gpus if new_gpu else _on_same_gpus
    change = compare(old, new)
    figures = thresholds.arithmetic(change, tolerance, resources.expectation(new[-1], excuses))
    code = thresholds.decide(figures, tolerance)
    bounded = min(change.old.rounds, change.new.rounds) > 1
    if not bounded:
        code = "one_round"
    elif [one.times_us for one in old] == [one.times_us for one in new] and code == "too_noisy":
        code = "same_measurement"
    verdict = _VERDICTS.get(code, "inconclusive")
    ratio, reach = _exp(change.estimate), figures.z * change.error
    found = causes.Causes(
        causes.call_changes(old[-1], new[-1]),
        causes.machine_changes(old[-1], new[-1], ratios, clocks, figures),
        upgrades,
    )
    judgement = Judgement(
        verdict,
        reasons=(Reason(code, _leading_control(figures)),),
        baseline_us=change.old.time_us,
        baseline_rounds_us=tuple(time_us for one in old for time_us in one.times_us),
        baseline_kernels_us=kernel_times_us(old),
        ratio=ratio,
        interval=(ratio / _exp(reach), ratio * _exp(reach)) if bounded else None,
        tolerance=tolerance,
        detectable=_detectable(figures) if bounded else None,
        unknown_card=new_gpu,
        noisy=is_noisy(old, tolerance),
        causes=found.of_change() if verdict in ("slower", "faster") else found.listed(),
        accepted_by=_accepted_by(code, verdict, new_gpu=new_gpu),
        settled=verdict != "inconclusive" and sampling.is_settled(figures),
        arithmetic=figures if bounded else None,
    )
    if new[-1].method.timer == "host":
        judgement = with_quiet_rounds(judgement, old, new, compare, ratios.get("CPU", 1))
    return with_parts(judgement, old, new, excuses)


def _on_same_gpus(old: Sequence[Record], new: Sequence[Record]) -> Difference:
    return noise.difference(processes(old), processes(new))


def _across_gpus(old: Sequence[Record], new: Sequence[Record]) -> Difference:
    expected = resources.expected_by_gpu(old, new[-1]) | resources.expected_by_gpu(new, new[-1])
    variance = resources.variance_across_gpus(old, new)
    return noise.difference(processes(old), processes(new), variance, expected)


def _exp(logarithm: float) -> float:
    return math.exp(min(max(logarithm, -300), 300))  # a file may hold absurd times


def _detectable(figures: Arithmetic) -> float:
    least = figures.slower_above - figures.expected.high + max(figures.expected.high, 0)
    return _exp(least + _Z_95 * figures.difference.error) - 1


def _leading_control(figures: Arithmetic) -> str:
    """Name the control that moves the expectation most, if any moves it."""
    effects = {
        name: abs(part.share * math.log(ratio))
        for part in reversed(figures.expected.parts)
        for name, ratio in part.controls.items()
        if ratio != 1
    }
    return max(effects, key=effects.__getitem__, default="")


def _accepted_by(code: ReasonCode, verdict: Verdict, *, new_gpu: bool) -> UpdateKind | None:
    if verdict == "slower" or verdict == "faster":
        return verdict
    if new_gpu and code in ("unchanged", "unproven"):
        return "new" if code == "unchanged" else "slower"
    return None


def _with_facts(judgement: Judgement, old: Record, new: Record) -> Judgement:
    """Counts and dtypes are exact, so they hold however doubtful the time is."""
    ratio, tolerance = judgement.ratio or 1, judgement.tolerance or 0
    gained = judgement.verdict in ("faster", "inconclusive") and ratio * (1 + tolerance) < 1
    costs = causes.added_costs(old.facts, new.facts, faster=gained)
    coarser = causes.coarser_output(old.facts, new.facts)
    plainer = causes.plainer_inputs(old.facts, new.facts) if judgement.verdict == "faster" else []
    if judgement.verdict == "slower" or not (decisive := costs or coarser or plainer):
        return judgement
    kinds = {cause.kind for cause in decisive}
    if kinds & {"syncs", "launches"}:
        where = TimeByKernel([old], [new]).of_added_launches(syncs="syncs" in kinds)
        decisive, kinds = [*where, *decisive], kinds | {cause.kind for cause in where}
    others = (cause for cause in judgement.causes if cause.kind not in (*kinds, "nothing"))
    found = replace(judgement, causes=(*decisive, *blamed_first(others, decisive)))
    fit = judgement.verdict != "inconclusive"  # to become the baseline
    if costs and (judgement.verdict != "new"):
        cost = (Reason("added_cost"),)
        return replace(found, verdict="slower", reasons=cost, accepted_by="slower" if fit else None)
    if (coarser or plainer) and fit:
        no_gain = Reason("coarser_output" if coarser else "plainer_inputs")
        return replace(_inconclusive(found, no_gain), accepted_by="slower")
    return judgement
