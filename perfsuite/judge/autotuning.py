"""Tells a slowdown of the code from an autotuner's other choice on unchanged code."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

from msgspec.structs import replace

from perfsuite.judge import causes
from perfsuite.judge.kernel_causes import TimeByKernel
from perfsuite.model.reasons import ALL_ELSE_EQUAL, Cause, ChoiceFinding, Reason
from perfsuite.model.records import Record, Round
from perfsuite.model.steps import BaselineChoice, Choice, changed_choices
from perfsuite.model.verdicts import Judgement

_Judge = Callable[[Sequence[Record]], Judgement]  # of some new records, against the old side
# With this many processes on each side, Triton's choices that always differ are no chance.
MIN_PROCESSES = 3
_INDUCTOR_KERNEL = "triton_"


def with_choices(
    judgement: Judgement, old: Sequence[Record], new: Sequence[Record], judge: _Judge
) -> Judgement:
    changed = changed_choices(old[-1].facts.choices, new[-1].facts.choices)
    if not changed or judgement.code not in ("slower", "slower_kernel", "faster"):
        return judgement
    timed = [one for one in new if _timed_these(one.baseline_choice, old[-1].facts.choices)]
    second = timed[-1].baseline_choice if timed else None
    if second:
        again = judge([_as_retimed(one) for one in timed]) if _has_rounds(timed) else None
        cause = _of_second_timing(judgement, second, again)
        judgement = _with_cause(judgement, cause)
        if judgement.verdict == "faster" or again is None or second.withdrawn:
            return judgement
        if cause.name == "as_fast":
            return _excused(judgement, Reason("other_choice"))
        if cause.name == "unclear":
            return _excused(judgement, Reason("choice_may_explain"))
        changed = {label: one for label, one in changed.items() if label not in second.choices}
    if not changed:
        return judgement
    judgement = _with_cause(judgement, Cause("choice", new=len(changed)))
    # Inductor's labels vouch for unchanged code, and its cache repeats one choice in every process.
    by_inductor = all(choice.tuner == "inductor" for choice in changed.values())
    by_chance = by_inductor or min(len(old), len(new)) < MIN_PROCESSES
    in_doubt = (
        judgement.verdict == "slower" and by_chance and not causes.version_changes(old[-1], new[-1])
    )
    if in_doubt and not _lies_elsewhere(judgement, old, new, changed):
        return _excused(judgement, Reason("choice_may_explain"))
    return judgement


def _timed_these(second: BaselineChoice | None, choices: Mapping[str, Choice]) -> bool:
    """A run timed its own baseline's choices, which need not be those of this old side."""
    timed = second.choices if second else {}
    return bool(timed) and all(choices.get(label) == one for label, one in timed.items())


def _has_rounds(records: Sequence[Record]) -> bool:
    seconds = [one.baseline_choice for one in records]
    return all(one and one.rounds_us and not one.error for one in seconds)


def _as_retimed(record: Record) -> Record:
    second = record.baseline_choice or BaselineChoice()
    kernels_us = second.kernels_us or ((),)
    rounds = tuple(
        Round(time_us, state=beside.state, kernels_us=kernels)
        for time_us, kernels, beside in zip(
            second.rounds_us, cycle(kernels_us), cycle(record.rounds)
        )
    )
    return replace(record, rounds=rounds)


def _of_second_timing(
    judgement: Judgement, second: BaselineChoice, again: Judgement | None
) -> Cause:
    finding: ChoiceFinding = "as_fast"
    if second.withdrawn:
        finding = "withdrawn"
    elif again is None:
        finding = "failed"
    elif again.verdict in ("slower", "inconclusive"):
        finding = "slower" if again.verdict == "slower" else "unclear"
    return Cause("baseline_choice", _time_us(again), _time_us(judgement), finding)


def _time_us(judgement: Judgement | None) -> float | None:
    figures = judgement.arithmetic if judgement else None
    return figures.difference.new.time_us if figures else None


def _with_cause(judgement: Judgement, cause: Cause) -> Judgement:
    """It comes right after where the time went."""
    where = [one for one in judgement.causes if one.kind == "kernel_time"]
    others = (one for one in judgement.causes if one.kind not in ("kernel_time", *ALL_ELSE_EQUAL))
    return replace(judgement, causes=(*where, cause, *others))


def _excused(judgement: Judgement, reason: Reason) -> Judgement:
    """No choice of a kernel's settings explains a slower host."""
    if others := judgement.reasons[1:]:
        return replace(judgement, reasons=others)
    if reason.code == "other_choice":
        return replace(judgement, verdict="same", reasons=(reason,), accepted_by=None)
    return replace(judgement, verdict="inconclusive", reasons=(reason,))


def _lies_elsewhere(
    judgement: Judgement,
    old: Sequence[Record],
    new: Sequence[Record],
    changed: Mapping[str, Choice],
) -> bool:
    """Tell whether the kernels that no changed choice touches are slower by themselves."""
    of_kernels, figures = judgement.kernel_arithmetic, judgement.arithmetic
    if of_kernels is None or figures is None:
        return False
    by_inductor = any(choice.tuner == "inductor" for choice in changed.values())
    tuned = {choice.kernel for choice in changed.values()}
    names = {name for side in (old, new) for name in side[-1].facts.kernel_names}
    tuned |= {name for name in names if by_inductor and name.startswith(_INDUCTOR_KERNEL)}
    if any(tuned.isdisjoint(one.names) for one in of_kernels.slower):
        return True
    allowed_us = figures.difference.old.time_us * math.expm1(figures.slower_above)
    return (
        judgement.code == "slower" and TimeByKernel(old, new).growth_us(names - tuned) > allowed_us
    )
