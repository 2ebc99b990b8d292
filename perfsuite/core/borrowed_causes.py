"""Explains a changed time by the compile case of its kernel.

A timed case cannot read the binary of a built extension, which `codegen.inspect` can.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from perfsuite.core.causes import ALL_ELSE_EQUAL
from perfsuite.core.devices import Device, model_key
from perfsuite.core.gate import Case
from perfsuite.core.records import CodeRecord, Record
from perfsuite.core.sides import Key

_CodeChanges = Mapping[tuple[str, str], list[str]]  # by target and kernel


def with_causes_from_code(cases: Mapping[Key, Case], devices: Iterable[Device]) -> dict[Key, Case]:
    targets = {model_key(device.name): f"sm_{device.capability}" for device in devices}
    changes = _code_changes(cases.values())
    return {
        key: _explained(case, targets.get(key.device.partition("+")[0], ""), changes)
        for key, case in cases.items()
    }


def _code_changes(cases: Iterable[Case]) -> _CodeChanges:
    changes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for case in cases:
        record = case.record
        if not isinstance(record, CodeRecord) or case.judgement.verdict == "new":
            continue
        for kernel in record.kernels:
            where = f" in {kernel.label}"
            changes[record.device, kernel.name] += [
                cause.removesuffix(where) + f"{where}, by its compile case"
                for cause in case.judgement.causes
                if len(record.kernels) == 1 or cause.endswith(where)
            ]
    return changes


def _explained(case: Case, target: str, changes: _CodeChanges) -> Case:
    record, judgement = case.record, case.judgement
    if not isinstance(record, Record) or judgement.verdict not in ("slower", "faster"):
        return case
    unread = (kernel.name for kernel in record.facts.kernels if not kernel.code)
    found = [cause for name in unread for cause in changes.get((target, name), ())]
    if not found:
        return case
    own = (cause for cause in judgement.causes if cause not in ALL_ELSE_EQUAL)
    return replace(case, judgement=replace(judgement, causes=tuple(dict.fromkeys((*own, *found)))))
