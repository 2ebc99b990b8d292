"""Judges compiled code against its baseline and its target's limits."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from perfsuite.judge.code_changes import launcher_changes, net_effect, operator_changes
from perfsuite.model.baselines import CodeBaseline
from perfsuite.model.code import TENSOR_COLUMNS, Code
from perfsuite.model.reasons import Cause, Effect, Reason, ReasonCode
from perfsuite.model.records import CodeRecord
from perfsuite.model.verdicts import Judgement, UpdateKind, Verdict

_BY_EFFECT: dict[Effect | None, tuple[Verdict, ReasonCode, UpdateKind | None]] = {
    "worse": ("slower", "worse_code", "slower"),
    "better": ("faster", "better_code", "faster"),
    "unclear": ("changed", "changed_code", "new"),  # and by any other update
    None: ("same", "code_unchanged", None),
}


def judge_code(record: CodeRecord, baseline: CodeBaseline | None) -> Judgement:
    if record.fault:
        return Judgement("invalid", (Reason("fault", record.fault),))
    if baseline is None or baseline.inputs != record.inputs:
        judgement = _judge_alone(record, baseline)
    else:
        judgement = _compare(record, baseline)
    if unfit := _unable_to_launch(record):
        if "columns" in unfit.figures:  # Triton compiles such a kernel to a trap
            return Judgement("invalid", (unfit,))
        named = judgement.verdict == "slower" and any(
            cause.effect == "worse" and "limit" in cause.counts for cause in judgement.causes
        )
        reasons = judgement.reasons if named else (unfit,)
        return replace(judgement, verdict="slower", reasons=reasons, accepted_by=None)
    return judgement


def nearest_compiler(wanted: str, known: list[str]) -> str:
    """Return `wanted`, else the closest version of that compiler, the older one on a tie."""

    def version(compiler: str) -> int:
        numbers = [*map(int, re.findall(r"\d+", compiler)), 0, 0]
        return numbers[0] * 100 + numbers[1]

    def distance(compiler: str) -> tuple[bool, bool, int, int]:
        other_tool = compiler.partition(" ")[0] != wanted.partition(" ")[0]
        gap = abs(version(compiler) - version(wanted))
        return compiler != wanted, other_tool, gap, version(compiler)

    return min(known, key=distance)


def _judge_alone(record: CodeRecord, baseline: CodeBaseline | None) -> Judgement:
    # This is what goes wrong on a new GPU, where there is nothing to compare with.
    if widened := [kernel.label for kernel in record.kernels if kernel.fp8_widened]:
        cause = Cause("fp8_widened", 0, 1, kernel=", ".join(widened), effect="worse")
        reason = Reason("no_fp8_units", record.device)
        return Judgement("slower", (reason,), causes=(cause,), accepted_by="slower")
    if baseline is None:
        return Judgement("new", (Reason("no_baseline"),), accepted_by="new")
    change = Cause("inputs", baseline.inputs, record.inputs)
    return Judgement("new", (Reason("not_comparable"),), causes=(change,), accepted_by="new")


def _compare(record: CodeRecord, baseline: CodeBaseline) -> Judgement:
    compiler = nearest_compiler(record.compiler, list(baseline.compilers))
    upgraded = compiler != record.compiler
    old = baseline.compilers[compiler]
    changes = [
        Cause("compile_error", None, record.ruled_out[kernel.label], kernel.label, effect="worse")
        for kernel in old
        if kernel.label in record.ruled_out
    ]
    kept = tuple(one for one in old if one.label not in record.ruled_out)
    changes += launcher_changes(kept, record.kernels, record.device)
    changes += operator_changes(baseline.operators.get(compiler), record.operators)
    changes.sort(key=lambda cause: ("worse", "better", "unclear", None).index(cause.effect))
    blamed = {cause.kernel for cause in changes if cause.effect == "worse"}
    changes.sort(key=lambda cause: cause.kernel not in blamed)
    effect = net_effect(changes)
    verdict, code, accepted_by = _BY_EFFECT[effect]
    # An entry of format 1 is blind to the later facts until it is recorded again.
    if not effect and (upgraded or (_is_partial(old) and not _is_partial(record.kernels))):
        accepted_by = "new"
    return Judgement(
        verdict,
        (Reason(code, record.compiler if effect else ""),),
        other_compiler=compiler if upgraded else None,
        causes=tuple(changes),
        accepted_by=accepted_by,
    )


def _is_partial(kernels: Iterable[Code]) -> bool:
    return any(kernel.fp64 is None for kernel in kernels)


def _unable_to_launch(record: CodeRecord) -> Reason | None:
    """An autotuner steps over the configurations that do not fit, so one that does is enough."""
    kernels = record.kernels
    tunable = {kernel.name for kernel in kernels if kernel.config and kernel.can_launch}
    for kernel in kernels:
        if kernel.can_launch or (kernel.config and kernel.name in tunable):
            continue
        sizes: dict[str, float] = {}
        if kernel.tensor_columns > TENSOR_COLUMNS:
            sizes = {"columns": kernel.tensor_columns, "limit": TENSOR_COLUMNS}
        elif kernel.shared_bytes > kernel.shared_limit:
            sizes = {"needs": kernel.shared_bytes, "limit": kernel.shared_limit}
        names = {"kernel": kernel.label, "limited_by": kernel.limited_by}
        return Reason("cannot_launch", record.device, sizes, names)
    return None
