"""Adds to the verdict on a call's time those on its kernels and on its host time."""

from collections.abc import Sequence

from msgspec.structs import replace

from perfsuite.judge import causes, host, kernels
from perfsuite.judge.kernel_causes import TimeByKernel, blamed_first
from perfsuite.model.baselines import lacks_figures
from perfsuite.model.reasons import ALL_ELSE_EQUAL, Cause, Reason
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Judgement


def with_parts(
    judgement: Judgement, old: Sequence[Record], new: Sequence[Record], controls: dict[str, float]
) -> Judgement:
    tolerance, verdict = judgement.tolerance or 0, judgement.verdict
    # A call that is faster has given back whatever one of its kernels took.
    of_kernels = (
        None if verdict == "faster" else kernels.judge_kernels(old, new, tolerance, controls)
    )
    of_host = host.judge_host(old, new, tolerance)
    reasons = list(judgement.reasons) if verdict == "slower" else []
    first: list[Cause] = []
    if verdict == "slower":
        growth_us = (judgement.baseline_us or 0) * ((judgement.ratio or 1) - 1)
        first = TimeByKernel(old, new).of_slower_call(growth_us)
    elif of_kernels and (grown := of_kernels.slower or of_kernels.grown):
        first = TimeByKernel(old, new).of_kernels(one.names for one in grown)
        if of_kernels.slower and verdict == "same":
            reasons.append(Reason("slower_kernel"))
    on_host = host.host_changes(of_host)
    if on_host or new[-1].method.timer == "host":
        on_host += causes.python_call_changes(old[-1].facts, new[-1].facts)
    if of_host and of_host.slower and verdict != "inconclusive":
        reasons.append(Reason("slower_host"))
    only_host = [reason.code for reason in reasons] == ["slower_host"]
    named = [*on_host, *first] if only_host else [*first, *on_host]
    others = [
        one
        for one in judgement.causes
        if not (on_host and one.kind in ALL_ELSE_EQUAL)
        and not any((one.kind, one.name) == (said.kind, said.name) for said in on_host)
    ]
    judgement = replace(
        judgement,
        causes=(*named, *blamed_first(others, first)),
        kernel_arithmetic=of_kernels,
        host_arithmetic=of_host,
        baseline_host_us=of_host.figures.difference.old.time_us if of_host else old[-1].host_us,
        settled=judgement.settled
        and (of_kernels is None or kernels.is_settled(of_kernels))
        and (of_host is None or host.is_settled(of_host)),
    )
    if reasons:
        return replace(judgement, verdict="slower", reasons=tuple(reasons), accepted_by="slower")
    if judgement.code == "unchanged" and all(lacks_figures(one, new[-1]) for one in old):
        return replace(judgement, accepted_by="new")
    return judgement
