"""Explains a changed time by the compile case of its kernel.

A timed case cannot read the binary of a built extension, which `codegen.inspect` can.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from perfsuite.compare.sides import Key
from perfsuite.hardware.devices import Device, first_model, model_key
from perfsuite.model.reasons import ALL_ELSE_EQUAL, Cause
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.verdicts import Case

_CodeChanges = Mapping[tuple[str, str], list[Cause]]  # by target and kernel


def with_causes_from_code(cases: Mapping[Key, Case], devices: Iterable[Device]) -> dict[Key, Case]:
    targets = {model_key(device.name): f"sm_{device.capability}" for device in devices}
    changes = _code_changes(cases.values())
    return {
        key: _explained(case, targets.get(first_model(key.device), ""), changes)
        for key, case in cases.items()
    }


def _code_changes(cases: Iterable[Case]) -> _CodeChanges:
    changes: dict[tuple[str, str], list[Cause]] = defaultdict(list)
    for case in cases:
        record = case.record
        if not isinstance(record, CodeRecord) or case.judgement.verdict == "new":
            continue
        for kernel in record.kernels:
            changes[record.device, kernel.name] += [
                replace(cause, kernel=kernel.label, effect=None, from_compile_case=True)
                for cause in case.judgement.causes
                if len(record.kernels) == 1 or cause.kernel == kernel.label
            ]
    return changes


def _explained(case: Case, target: str, changes: _CodeChanges) -> Case:
    record, judgement = case.record, case.judgement
    if not isinstance(record, Record) or judgement.verdict not in ("slower", "faster"):
        return case
    blamed = [cause.kernel for cause in judgement.causes if cause.kind == "kernel_time"]
    unread = [kernel.name for kernel in record.facts.kernels if not kernel.code]
    unread.sort(key=lambda name: [*blamed, name].index(name))
    found = [cause for name in unread for cause in changes.get((target, name), ())]
    if not found:
        return case
    own = [cause for cause in judgement.causes if cause.kind not in ALL_ELSE_EQUAL]
    distinct = [cause for place, cause in enumerate(found) if cause not in found[:place]]
    return replace(case, judgement=replace(judgement, causes=(*own, *distinct)))
