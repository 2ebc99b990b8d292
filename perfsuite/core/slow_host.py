"""Allows for a shared CPU or host link, which drift for minutes at a time."""

from msgspec.structs import replace

from perfsuite.core import machine
from perfsuite.core.baselines import Baseline
from perfsuite.core.causes import NO_CAUSE
from perfsuite.core.records import Record
from perfsuite.core.units import percent
from perfsuite.core.verdicts import Judgement

# A call need not follow its control, so past this many tolerances a slow host leaves it in doubt.
_MOST_TOLERANCES = 2


def excused(record: Record, baseline: Baseline, judgement: Judgement, asked: float) -> Judgement:
    """Clear a slowdown that was put down to the machine, if the host alone accounts for it.

    So no `slower` is ever cleared, nor a case whose kernels or versions have changed.
    """
    if not (judgement.slow_machine and judgement.ratio and judgement.interval):
        return judgement
    shift = machine.host_slowdown(record, baseline.machine_for(record))
    if shift is None:
        return judgement
    allowed = min(shift.explains - 1 + machine.CLOSE_MATCH, _MOST_TOLERANCES * asked)
    under_its_share = (record.roofline_share or 1) < (record.min_share or 0)
    if judgement.ratio > 1 + allowed or record.disturbance or under_its_share:
        return judgement
    on_cpu = shift.control == "CPU"
    part = "the CPU" if on_cpu else "the host link"
    return replace(
        judgement,
        verdict="same",
        reason=f"is unchanged: it is {percent(judgement.ratio - 1)} slower, but so is {part}",
        tolerance=allowed,
        detectable=(judgement.detectable or 0) + allowed - (judgement.tolerance or 0),
        slow_cpu=on_cpu,
        slow_link=not on_cpu,
        slow_machine=False,
        settled=judgement.interval[1] <= 1 + allowed,
    )


def unmasked(record: Record, baseline: Baseline, judgement: Judgement) -> Judgement:
    """Doubt a pass that the call owes to a link which was busy beside its baseline.

    The CPU has no such check: nothing says how much of a call follows its control.
    """
    ratio, tolerance = judgement.ratio, judgement.tolerance
    if not (record.link_shares and judgement.verdict in ("same", "faster") and ratio and tolerance):
        return judgement
    gain = machine.link_gain(record, baseline.machine_for(record))
    if gain is None or ratio / gain.explains <= 1 + tolerance + machine.CLOSE_MATCH:
        return judgement
    return replace(
        judgement,
        verdict="inconclusive",
        reason=f"is inconclusive: {gain} than beside its baseline, which may hide a slowdown of "
        f"{percent(ratio / gain.explains - 1)}",
        causes=tuple(cause for cause in judgement.causes if cause != NO_CAUSE),
        accepted_by=None,
        settled=False,
    )
