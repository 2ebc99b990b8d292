"""Judges compiled code against its baseline and its target's limits."""

import re

from msgspec.structs import replace

from perfsuite.core.baselines import CodeBaseline
from perfsuite.core.code import Code
from perfsuite.core.code_changes import Change, launcher_changes
from perfsuite.core.records import CodeRecord
from perfsuite.core.units import byte_size
from perfsuite.core.verdicts import Judgement


def judge_code(record: CodeRecord, baseline: CodeBaseline | None) -> Judgement:
    if record.fault:
        return Judgement("invalid", f"is invalid: {record.fault}")
    if baseline is None or baseline.inputs != record.inputs:
        judgement = _judge_alone(record, baseline)
    else:
        judgement = _compare(record, baseline)
    if unfit := _unable_to_launch(record.kernels):
        said = judgement.verdict == "slower" and "past the limit" in judgement.reason
        reason = judgement.reason if said else f"cannot launch on {record.device}: {unfit}"
        return replace(judgement, verdict="slower", reason=reason, accepted_by=None)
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
    # This is what goes wrong on a new card, where there is nothing to compare with.
    if widened := [kernel.label for kernel in record.kernels if kernel.fp8_widened]:
        cause = f"FP8 runs on 16-bit instructions in {', '.join(widened)}"
        reason = f"does not use the FP8 units of {record.device}: {cause}"
        return Judgement("slower", reason, causes=(cause,), accepted_by="slower")
    if baseline is None:
        return Judgement("new", "has no baseline", accepted_by="new")
    change = f"inputs ({baseline.inputs}) → ({record.inputs})"
    reason = f"cannot be compared with its baseline: {change}"
    return Judgement("new", reason, causes=(change,), accepted_by="new")


def _compare(record: CodeRecord, baseline: CodeBaseline) -> Judgement:
    compiler = nearest_compiler(record.compiler, list(baseline.compilers))
    upgraded = compiler != record.compiler
    old = baseline.compilers[compiler]
    changes = [
        Change(f"{kernel.label} no longer compiles: {record.ruled_out[kernel.label]}", "worse")
        for kernel in old
        if kernel.label in record.ruled_out
    ]
    changes += launcher_changes(
        [one for one in old if one.label not in record.ruled_out], record.kernels
    )
    compared = Judgement(
        "same",
        "is materially unchanged",
        other_compiler=compiler if upgraded else None,
        causes=tuple(change.text for change in changes),
        accepted_by="new" if upgraded else None,
    )
    under = f" under {record.compiler} than under {compiler}" if upgraded else ""
    for effect, verdict in (("worse", "slower"), ("better", "faster")):
        if material := [change.text for change in changes if change.effect == effect]:
            reason = f"compiles to {effect} code{under}: {'; '.join(material)}"
            return replace(compared, verdict=verdict, reason=reason, accepted_by=verdict)
    return compared


def _unable_to_launch(kernels: tuple[Code, ...]) -> str | None:
    """An autotuner steps over the configurations that do not fit, so one that does is enough."""
    tunable = {kernel.name for kernel in kernels if kernel.config and kernel.blocks_per_sm}
    for kernel in kernels:
        if kernel.blocks_per_sm or (kernel.config and kernel.name in tunable):
            continue
        if kernel.shared_bytes > kernel.shared_limit:
            return (
                f"{kernel.label} needs {byte_size(kernel.shared_bytes)} of shared memory, past the "
                f"limit of {byte_size(kernel.shared_limit)}"
            )
        return f"{kernel.label} has too many {kernel.limited_by} for one block"
    return None
