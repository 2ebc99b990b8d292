"""The figures that every format shows for a case, and the JSON report that lists them."""

import json
from dataclasses import asdict, dataclass

import msgspec

from perfsuite.core.gate import Case
from perfsuite.core.runs import Run, exit_status
from perfsuite.core.work import Work


@dataclass(frozen=True)
class Row:
    """One case of the JSON report. Its field names are public."""

    id: str
    device: str
    verdict: str
    outcome: str
    reason: str
    time_us: float | None
    baseline_us: float | None
    ratio: float | None
    ratio_interval: tuple[float, float] | None
    tolerance: float | None
    detectable: float | None
    tflops: float | None
    gb_per_s: float | None
    flops_per_byte: float | None
    flops_per_l2_byte: float | None
    roofline_share: float | None
    binding_term: str | None
    min_share: float | None
    launches: int | None
    syncs: int | None
    peak_memory_bytes: int | None
    spill_bytes: int | None
    timer: str
    rounds: int
    checked: bool
    recorded: bool
    shipped_baseline: bool
    causes: tuple[str, ...]
    notes: tuple[str, ...]


def row_for(case: Case) -> Row:
    record, judgement = case.record, case.judgement
    work, time_us = record.work or Work(), record.time_us
    return Row(
        id=record.id,
        device=record.device,
        verdict=judgement.verdict,
        outcome="waived" if case.waived else case.outcome,
        reason=f"{record.id} {judgement.reason}",
        time_us=time_us,
        baseline_us=judgement.baseline_us,
        ratio=judgement.ratio,
        ratio_interval=judgement.interval,
        tolerance=judgement.tolerance,
        detectable=judgement.detectable,
        tflops=_quotient(work.flops / 1e6, time_us),
        gb_per_s=_quotient(work.bytes / 1e3, time_us),
        flops_per_byte=_quotient(work.flops, work.bytes),
        flops_per_l2_byte=_quotient(work.flops, work.l2_bytes),
        roofline_share=record.roofline_share,
        binding_term=record.roofline.term if record.roofline else None,
        min_share=record.min_share,
        launches=record.facts.launches,
        syncs=record.facts.syncs,
        peak_memory_bytes=record.facts.peak_memory_bytes,
        spill_bytes=record.facts.spill_bytes,
        timer=record.method.timer,
        rounds=len(record.rounds),
        checked=record.checked,
        recorded=case.recorded,
        shipped_baseline=case.shipped_baseline,
        causes=judgement.causes,
        notes=record.notes,
    )


def json_report(run: Run) -> str:
    report = {
        "cases": [asdict(row_for(case)) for case in run.cases],
        "tests": msgspec.to_builtins(run.mishaps),
        "errors": run.errors,
        "exit_status": int(exit_status(run)),
    }
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def _quotient(amount: float, divisor: float | None) -> float | None:
    return amount / divisor if amount and divisor else None
