"""A verdict, and what came of it."""

from typing import Literal

import msgspec

from perfsuite.model.arithmetic import Arithmetic, HostArithmetic, KernelArithmetic
from perfsuite.model.reasons import Cause, Reason, ReasonCode
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.steps import Duration
from perfsuite.schema import Microseconds, Plain, Positive

Verdict = Literal["same", "changed", "faster", "slower", "invalid", "new", "inconclusive"]
UpdateKind = Literal["new", "faster", "slower"]
Outcome = Literal["passed", "failed", "skipped"]
# "narrowed": a script finished a part of its sweep, chosen by -k or by its own arguments.
BodyEnd = Literal["finished", "narrowed", "skipped", "raised"]
# A gain comes before no change, so that one GPU's or compiler's gain is not hidden.
WORST_FIRST = ("invalid", "slower", "new", "inconclusive", "changed", "faster", "same")
PASSING = ("same", "changed", "faster")  # compared, and no slower for all that is known


class Judgement(Plain, frozen=True):
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()  # the first decides the verdict
    baseline_us: Microseconds | None = None
    baseline_rounds_us: tuple[Microseconds, ...] = ()
    baseline_kernels_us: dict[str, Duration] = msgspec.field(default_factory=dict)  # by name
    baseline_host_us: Microseconds | None = None
    ratio: Positive | None = None  # new time over old
    interval: tuple[float, float] | None = None  # of the ratio
    tolerance: float | None = None
    detectable: float | None = None  # the least slowdown that such a run catches 19 times in 20
    unknown_card: bool = False
    noisy: bool = False  # in its baseline, or in the one that it would make
    other_compiler: str | None = None  # that of the baseline, where it has none for this one
    causes: tuple[Cause, ...] = ()
    accepted_by: UpdateKind | None = None  # the update that would record this case
    settled: bool = True  # False while more rounds could change the verdict
    arithmetic: Arithmetic | None = None
    kernel_arithmetic: KernelArithmetic | None = None
    host_arithmetic: HostArithmetic | None = None

    @property
    def code(self) -> ReasonCode:
        return self.reasons[0].code if self.reasons else "unknown"


class Case(Plain, frozen=True):
    """A record, its judgement and what came of it."""

    record: Record | CodeRecord
    judgement: Judgement
    outcome: Outcome
    shipped_baseline: bool = False
    recorded: bool = False  # it became a baseline
    waived: bool = False  # its test is marked xfail
    # What its test did, which holds against any baseline.
    claim: Judgement | None = None  # a missed `assert_faster`
    body: BodyEnd = "finished"
    speedup_checked: bool = False  # its test gave it to `assert_faster`

    @property
    def excused(self) -> bool:
        """Tell whether the waiver was needed and applies. It covers only speed."""
        return self.waived and self.outcome != "passed" and self.judgement.verdict != "invalid"

    @property
    def bounded(self) -> bool:
        """Tell whether it was held to a `min_share` or an `assert_faster`."""
        record = self.record
        has_share = isinstance(record, Record) and bool(record.min_share and record.roofline)
        return has_share or self.speedup_checked

    @property
    def only_informs(self) -> bool:
        """Tell whether a bad verdict passed because its baseline is a shipped one."""
        bad = self.judgement.verdict in ("slower", "inconclusive")
        return bad and self.outcome == "passed" and not self.recorded
