"""Makes runs small enough that a year of them fits in memory."""

from typing import TypeVar

import msgspec
from msgspec.structs import replace

from perfsuite.compare.sides import Key, key_of
from perfsuite.model.records import Record
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case

_S = TypeVar("_S", bound=msgspec.Struct)


class Compactor:
    """Drops the samples, which no report or verdict reads, and keeps once what runs repeat."""

    def __init__(self) -> None:
        self._latest: dict[Key, Case] = {}

    def compact(self, run: Run) -> Run:
        return replace(run, cases=tuple(map(self._compact_case, run.cases)))

    def _compact_case(self, case: Case) -> Case:
        if isinstance(case.record, Record):
            rounds = tuple(replace(one, samples_us=()) for one in case.record.rounds)
            case = replace(case, record=replace(case.record, rounds=rounds))
        key = key_of(case)
        self._latest[key] = _sharing(case, self._latest.get(key))
        return self._latest[key]


def _sharing(new: _S, old: object) -> _S:
    """Return a value equal to `new` that uses the parts of `old` wherever the two agree."""
    if not isinstance(old, type(new)):
        return new
    fields = {}
    for name in new.__struct_fields__:
        value, earlier = getattr(new, name), getattr(old, name)
        if value == earlier:
            fields[name] = earlier
        elif isinstance(value, msgspec.Struct):
            fields[name] = _sharing(value, earlier)
    return replace(new, **fields)
