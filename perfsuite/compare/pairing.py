"""Which case of OLD each case of NEW is compared with."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from perfsuite.compare.sides import Key, Side
from perfsuite.errors import InputError
from perfsuite.model.records import Record


class Pairing(NamedTuple):
    old_of: Mapping[Key, Key]  # by NEW's key
    across: Mapping[Key, list[Key]]  # the same, for what was left apart for its device model


def pair(old: Side, new: Side, *, across_devices: bool) -> Pairing:
    old_of = {key: key for key in new.cases if key in old.cases}
    spare = defaultdict(list)
    for key in old.cases:
        if key not in old_of and timer_of(old, key):
            spare[key.id].append(key)
    across = {
        key: spare[key.id]
        for key in new.cases
        if key not in old_of and key.id in spare and timer_of(new, key)
    }
    if across_devices:
        return Pairing(old_of | {key: _only(keys) for key, keys in across.items()}, {})
    paired, apart = ({timer_of(new, key) for key in keys} - {None} for keys in (old_of, across))
    # Host timings that pair up by their CPU must not stand in for all that ran on the GPU.
    if (apart and not paired) or (apart - {"host"} and not paired - {"host"}):
        olds = (key for keys in across.values() for key in keys)
        raise InputError(
            f"OLD was timed on {models(olds)} and NEW on {models(across)}: "
            "give --across-devices to compare different models."
        )
    return Pairing(old_of, across)


def timer_of(side: Side, key: Key) -> str | None:
    """Return the case's timer, or None for compiled code."""
    record = side.cases[key][0].record
    return record.method.timer if isinstance(record, Record) else None


def models(keys: Iterable[Key]) -> str:
    return " and ".join(sorted({key.device for key in keys}))


def _only(keys: list[Key]) -> Key:
    if len(keys) > 1:
        raise InputError(f"OLD has {keys[0].id} on {models(keys)}: give the files of one model.")
    return keys[0]
