"""The figures that every format shows for a case, and the JSON report that lists them."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from perfsuite.hardware.work import Work
from perfsuite.model.breakdown import KernelTime, breakdown
from perfsuite.model.code import Code
from perfsuite.model.records import Record
from perfsuite.model.runs import ExitStatus, Run, TestProblem, exit_status
from perfsuite.model.verdicts import Case
from perfsuite.report.causes import cause_texts
from perfsuite.report.reasons import sentence

_NO_WORK = Work()
_JSON_VERSION = 1  # a new field leaves it alone


@dataclass(frozen=True, kw_only=True)
class Row:
    """One case of the JSON report. Its field names are public."""

    id: str
    device: str
    verdict: str
    outcome: str
    reason: str
    reason_code: str
    time_us: float | None = None
    baseline_us: float | None
    ratio: float | None
    ratio_interval: tuple[float, float] | None
    tolerance: float | None
    detectable: float | None
    tflops: float | None = None
    gb_per_s: float | None = None
    flops_per_byte: float | None = None
    flops_per_l2_byte: float | None = None
    roofline_share: float | None = None
    binding_term: str | None = None
    # Where the test states no work. They only inform.
    estimated_tflops: float | None = None
    estimated_gb_per_s: float | None = None
    estimated_roofline_share: float | None = None
    estimated_binding_term: str | None = None
    min_share: float | None = None
    host_us: float | None = None
    baseline_host_us: float | None = None
    python_calls: int | None = None
    breakdown: list[KernelTime] = field(default_factory=list)
    launches: int | None = None
    syncs: int | None = None
    peak_memory_bytes: int | None = None
    spill_bytes: int | None
    counters: dict[str, object] | None = None
    timer: str | None = None
    rounds: int | None = None
    checked: bool | None = None
    compiler: str | None = None
    baseline_compiler: str | None = None
    kernels: list[dict[str, object]]
    recorded: bool
    shipped_baseline: bool
    causes: tuple[str, ...]
    notes: tuple[str, ...]


def row_for(case: Case) -> Row:
    record, judgement = case.record, case.judgement
    if isinstance(record, Record):
        kernels = [kernel.code for kernel in record.facts.kernels if kernel.code]
    else:
        kernels = list(record.kernels)
    row = functools.partial(
        Row,
        id=record.id,
        device=record.device,
        verdict=judgement.verdict,
        outcome="waived" if case.excused else case.outcome,
        reason=f"{record.id} {sentence(judgement)}",
        reason_code=judgement.code,
        baseline_us=judgement.baseline_us,
        ratio=judgement.ratio,
        ratio_interval=judgement.interval,
        tolerance=judgement.tolerance,
        detectable=judgement.detectable,
        spill_bytes=max((kernel.spill_bytes for kernel in kernels), default=None),
        kernels=list(map(_kernel_row, kernels)),
        recorded=case.recorded,
        shipped_baseline=case.shipped_baseline,
        causes=tuple(cause_texts(judgement)),
        notes=record.notes,
    )
    if not isinstance(record, Record):
        return row(compiler=record.compiler or None, baseline_compiler=judgement.other_compiler)
    work, time_us, counters = record.work or _NO_WORK, record.time_us, record.facts.counters
    if judgement.arithmetic and judgement.arithmetic.difference.new.processes > 1:
        time_us = judgement.arithmetic.difference.new.time_us  # each process weighs the same
    estimated, bound = record.estimated_work or _NO_WORK, record.estimated_roofline
    return row(
        time_us=time_us,
        tflops=_quotient(work.flops / 1e6, time_us),
        gb_per_s=_quotient(work.bytes / 1e3, time_us),
        flops_per_byte=_quotient(work.flops, work.bytes),
        flops_per_l2_byte=_quotient(work.flops, work.l2_bytes),
        roofline_share=_quotient(record.roofline.time_us, time_us) if record.roofline else None,
        binding_term=record.roofline.term if record.roofline else None,
        estimated_tflops=_quotient(estimated.flops / 1e6, time_us),
        estimated_gb_per_s=_quotient(estimated.bytes / 1e3, time_us),
        estimated_roofline_share=_quotient(bound.time_us, time_us) if bound else None,
        estimated_binding_term=bound.term if bound else None,
        min_share=record.min_share,
        host_us=record.host_us,
        baseline_host_us=judgement.baseline_host_us,
        python_calls=record.facts.python_calls,
        breakdown=breakdown(record, judgement.baseline_kernels_us),
        launches=record.facts.launches,
        syncs=record.facts.syncs,
        peak_memory_bytes=record.facts.peak_memory_bytes,
        counters=msgspec.structs.asdict(counters) if counters else None,
        timer=record.method.timer,
        rounds=len(record.rounds),
        checked=record.checked,
    )


def problem_row(problem: TestProblem) -> dict[str, str]:
    return {"test": problem.test, "outcome": problem.outcome, "reason": problem.reason}


def _kernel_row(kernel: Code) -> dict[str, object]:
    launch = msgspec.structs.asdict(kernel.launch) if kernel.launch else None
    return msgspec.structs.asdict(kernel) | {"launch": launch}


def json_report(run: Run, status: ExitStatus | None = None) -> str:
    report = {
        "cases": [vars(row_for(case)) for case in run.cases],
        "tests": list(map(problem_row, run.problems)),
        "skipped_cases": [one.id for one in run.skipped_cases],
        "errors": run.errors,
        "exit_status": int(exit_status(run) if status is None else status),
    }
    return as_json("report", report)


def as_json(kind: str, fields: Mapping[str, object]) -> str:
    """Write a command's output, which opens by saying what it is, as our files do."""
    report = {"format": f"perfsuite-{kind}", "version": _JSON_VERSION, **fields}
    # The standard library escapes all but ASCII, which suits any console, but it indents slowly.
    try:
        return msgspec.json.format(json.dumps(report, allow_nan=False), indent=2) + "\n"
    except msgspec.DecodeError:  # a lone surrogate, as from a file's name that is not UTF-8
        return json.dumps(report, indent=2, allow_nan=False) + "\n"


def _quotient(amount: float, divisor: float | None) -> float | None:
    return amount / divisor if amount and divisor else None
