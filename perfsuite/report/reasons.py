"""The sentence that says why a case got its verdict. It reads on from the case's id."""

import math

from perfsuite.model.reasons import Cause, Reason
from perfsuite.model.verdicts import Judgement
from perfsuite.report.causes import cause_text, control_text
from perfsuite.units import byte_size, microseconds, percent

_FIXED = {
    "fault": "{}",
    "nothing_timed": "nothing was timed",
    "no_baseline": "has no baseline",
    "only_in_new": "is only in NEW",
    "maybe_renamed": "has no baseline, and may be a rename, since nothing measures {} any more",
    "same_measurement": "is the same measurement",
    "code_unchanged": "is materially unchanged",
    "disturbed": "{}",
    "timer_fallback": "the events timer had to stand in, because {}",
    "old_invalid": "it was invalid in OLD",
    "old_disturbed": "OLD was disturbed ({})",
    "old_timer_fallback": "the events timer had to stand in for OLD, because {}",
}
_OF_QUIET_ROUNDS = {
    "busy_host": "is no slower in the rounds that a busy host left alone",
    "old_busy_host": "a busy host slowed its baseline, and the quickest rounds are slower now",
}


def sentence(judgement: Judgement) -> str:
    if not judgement.reasons:
        return f"is {judgement.verdict}"
    first, *others = judgement.reasons
    doubtful = judgement.verdict in ("invalid", "inconclusive") and not first.text
    opening = f"is {judgement.verdict}: " if doubtful else ""
    return opening + "; it also ".join(clause(one, judgement) for one in (first, *others))


def causes_in_sentence(judgement: Judgement) -> list[Cause]:
    """List the causes that `sentence` names, which need not be said again."""
    if judgement.reasons and (text := judgement.reasons[0].text):
        return [cause for cause in judgement.causes if cause_text(cause) in text]
    return [cause for reason in judgement.reasons for cause in _named_by(reason, judgement)]


def _named_by(reason: Reason, judgement: Judgement) -> list[Cause]:
    def first(*kinds: str) -> list[Cause]:
        return [cause for cause in judgement.causes if cause.kind in kinds][:1]

    match reason.code:
        case "slower" | "slower_kernel":
            return first("kernel_time")
        case "slower_host":
            return first("host_time")
        case "other_choice" | "choice_may_explain":
            return first("choice") or first("baseline_choice")
        case "added_cost":
            costs = [cause for cause in judgement.causes if cause.effect == "worse"]
            return [cause for cause in judgement.causes[:1] if cause.kind == "kernel_time"] + costs
        case "not_comparable":
            return [cause for cause in judgement.causes if cause.kind in ("method", "inputs")]
        case "changed_code":
            return [cause for cause in judgement.causes if cause.effect]
        case "better_code":
            return [cause for cause in judgement.causes if cause.effect == "better"]
        case "plainer_inputs" | "coarser_output" | "worse_code" | "no_fp8_units":
            return [cause for cause in judgement.causes if cause.effect == "worse"]
    return []


def clause(reason: Reason, judgement: Judgement) -> str:
    if reason.text:
        return reason.text
    if reason.code in _FIXED:
        return _FIXED[reason.code].format(reason.subject)
    if reason.code == "other_models":
        return f"has no baseline for {reason.subject}, only for {reason.names.get('models')}"
    if reason.code == "cannot_launch":
        it = "it " if judgement.verdict == "invalid" else ""
        return f"{it}cannot launch on {reason.subject}: {_unfit(reason)}"
    if reason.code in _OF_QUIET_ROUNDS:
        now, was = (microseconds(reason.figures[name]) for name in ("time_us", "other_us"))
        return f"{_OF_QUIET_ROUNDS[reason.code]}: {now}, baseline {was}"
    if reason.figures:
        return _of_bound(reason)
    named = [cause_text(cause) for cause in _named_by(reason, judgement)]
    match reason.code:
        case "not_comparable":
            return f"cannot be compared with its baseline: {', '.join(named)}"
        case "worse_code" | "better_code" | "changed_code":
            other = judgement.other_compiler
            under = f" under {reason.subject} than under {other}" if other else ""
            return f"compiles to {reason.code.replace('_', ' ')}{under}: {'; '.join(named)}"
        case "no_fp8_units":
            return f"does not use the FP8 units of {reason.subject}: {'; '.join(named)}"
        case "added_cost":
            where = named.pop(0) if named and judgement.causes[0].kind == "kernel_time" else ""
            return f"is slower by what it costs ({', '.join(named)}){_times(judgement, where)}"
        case "slower":
            return _of_time(reason, judgement) + _times(judgement, *named)
        case "slower_kernel":
            return f"has a slower kernel{_of_whole_call(judgement, named)}"
        case "slower_host" if reason is not judgement.reasons[0]:
            return f"is slower on the host: {', '.join(named)}"
        case "slower_host":
            return f"is slower on the host{_of_whole_call(judgement, named)}"
        case "other_choice":
            return f"is unchanged, apart from its autotuning: {', '.join(named)}"
        case "choice_may_explain":
            return f"it reads slower, but {', '.join(named)}{_times(judgement)}"
        case "plainer_inputs":
            data = f"on other data ({', '.join(named)})"
            return f"it is faster {data}, which is no gain{_times(judgement)}"
        case "coarser_output":
            return (
                f"it returns fewer digits ({', '.join(named)}), which is no gain{_times(judgement)}"
            )
    return _of_time(reason, judgement) + _times(judgement)


def _of_bound(reason: Reason) -> str:
    """Word a reason that needs no old side."""
    figures, subject = reason.figures, reason.subject
    time, limit, other = (
        microseconds(figures.get(name, 0)) for name in ("time_us", "limit_us", "other_us")
    )
    match reason.code:
        case "under_floor":
            return (
                f"{time} is faster than physics allows; its Work needs at least {limit} "
                f"({subject}), so the Work is overstated or the call skips some of it"
            )
        case "under_min_share" | "near_min_share":
            shortfall = (
                f"{percent(figures['share'])} of its roofline ({subject}), "
                f"under its min_share of {percent(figures['min_share'])}"
            )
            if reason.code == "near_min_share":
                return f"it looks to be at {shortfall}, but noise or the machine could explain that"
            return f"is at {shortfall}: {time}, limit {limit}"
        case "missed_speedup" | "near_speedup":
            claim = (
                f"{figures['other_us'] / figures['time_us']:.2f}× as fast as {subject}, "
                f"not {figures['factor']:.4g}×: {time} against {other}"
            )
            near = reason.code == "near_speedup"
            return f"within its noise, it looks {claim}" if near else f"is {claim}"
    return f"its time is uncertain by {percent(figures.get('error', 0))}, too much to gate"


def _unfit(reason: Reason) -> str:
    kernel, figures = reason.names.get("kernel"), reason.figures
    if "columns" in figures:
        return (
            f"{kernel} needs {figures['columns']:.0f} columns of tensor memory, past the limit of "
            f"{figures.get('limit', 0):.0f}"
        )
    if {"needs", "limit"} <= figures.keys():
        needs, limit = byte_size(figures["needs"]), byte_size(figures["limit"])
        return f"{kernel} needs {needs} of shared memory, past the limit of {limit}"
    return f"{kernel} has too many {reason.names.get('limited_by')} for one block"


def _of_time(reason: Reason, judgement: Judgement) -> str:
    ratio, figures = judgement.ratio or 1, judgement.arithmetic
    slower = f"{percent(ratio - 1)} slower"
    if reason.code == "one_round":
        return "one round is too few to tell a change from noise"
    if reason.code == "faster":
        return f"takes {percent(1 - ratio)} less time"
    if figures is None or reason.code == "unchanged":
        return "is unchanged"
    ratios = {name: one for part in figures.expected.parts for name, one in part.controls.items()}
    control = control_text(reason.subject, ratios.get(reason.subject, 1))
    beyond = percent(ratio / math.exp(figures.expected.high) - 1)
    threshold = percent(math.expm1(figures.threshold))
    match reason.code:
        case "slow_machine":
            return f"is unchanged: it is {slower}, but {control} too"
        case "machine_may_explain":
            return f"it is {slower}, but {control} too"
        case "machine_may_hide":
            return f"{control} than beside its baseline, which may hide a slowdown of {beyond}"
        case "unproven":
            source = "another GPU" if judgement.unknown_card else "its noise or the clock"
            most = percent(math.expm1(figures.slower_above))
            return f"looks {slower}, which is unproven, since {source} could explain up to {most}"
        case "too_noisy":
            old, new = figures.difference.old, figures.difference.new
            level = "rounds" if max(old.processes, new.processes) == 1 else "rounds or processes"
            return f"its {level} vary too much to see a change under {threshold}"
    if ratio <= 1 + (judgement.tolerance or 0):
        return f"is {slower}, and {beyond} slower than expected, since {control}"
    return f"is {slower}"


def _of_whole_call(judgement: Judgement, named: list[str]) -> str:
    if not (judgement.baseline_us and judgement.ratio):
        return f": {', '.join(named)}"
    return (
        f": {', '.join(named)}; "
        f"the call takes {microseconds(judgement.baseline_us * judgement.ratio)}, "
        f"baseline {microseconds(judgement.baseline_us)}"
    )


def _times(judgement: Judgement, where: str = "") -> str:
    if not (judgement.baseline_us and judgement.ratio and judgement.tolerance):
        return ""
    return (
        f": {where and where + '; '}{microseconds(judgement.baseline_us * judgement.ratio)}, "
        f"baseline {microseconds(judgement.baseline_us)}, tolerance {percent(judgement.tolerance)}"
    )
