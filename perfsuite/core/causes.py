"""What changed beside the time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from perfsuite.core import machine
from perfsuite.core.baselines import Baseline
from perfsuite.core.code_changes import kernel_changes
from perfsuite.core.counters import counter_changes
from perfsuite.core.likeness import pair_most_alike
from perfsuite.core.records import Facts, Kernel, Record
from perfsuite.core.units import byte_size, first_few

NO_CAUSE = "nothing else that is recorded changed"
_ONLY_DRIVER, _ONLY_VERSIONS = "only the driver differs", "only the versions differ"
# These say that all else is equal.
ALL_ELSE_EQUAL = (NO_CAUSE, _ONLY_DRIVER, _ONLY_VERSIONS)

# The clock read on the chip wanders by a few percent on a healthy card.
_CLOCK_CHANGE = 0.05
_MEMORY_CHANGE = 0.1
_MEMORY_SLACK_BYTES = 2**20


class Causes(NamedTuple):
    """The differences from a baseline, in the order of how telling they are."""

    call: list[str]
    machine: list[str]
    versions: list[str]

    def listed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.call, *self.machine, *self.versions)))

    def of_change(self) -> tuple[str, ...]:
        """List them for a changed time, when what did not change is news too."""
        if self.versions and not self.call:
            driver = all(change.startswith("driver ") for change in self.versions)
            return *self.listed(), _ONLY_DRIVER if driver else _ONLY_VERSIONS
        return self.listed() or (NO_CAUSE,)


def causes(record: Record, baseline: Baseline, ratio: float) -> Causes:
    old, new = baseline.facts, record.facts
    call = [
        *_sync_change(old, new),
        *_change("launches", old.launches, new.launches),
        *_kernel_changes(old.kernels, new.kernels),
    ]
    if _memory_grew(old, new) or _memory_grew(new, old):
        call += _change("peak memory", old.peak_memory_bytes, new.peak_memory_bytes, byte_size)
    if old.counters and new.counters:
        call += counter_changes(old.counters, new.counters)
    seen = baseline.machine_for(record)
    state = list(map(str, machine.shifts(record, seen, ratio)))
    clock = record.clock_mhz
    if clock and seen.clock_mhz and abs(clock / seen.clock_mhz - 1) > _CLOCK_CHANGE:
        state.append(f"clock {seen.clock_mhz:.0f} → {clock:.0f} MHz")
    versions = [
        change
        for name, version in sorted(record.versions.items())
        for change in _change(name, seen.versions.get(name), version)
    ]
    return Causes(call, state, versions)


def added_costs(old: Facts, new: Facts, *, faster: bool) -> list[str]:
    """List what a call now costs that the time of its kernels does not show.

    More launches are allowed when they made it faster, as splitting a reduction can.
    """
    found: list[str] = []
    if _grew(old.syncs, new.syncs):
        found += _sync_change(old, new)
    if _grew(old.launches, new.launches) and not faster:
        found += _change("launches", old.launches, new.launches)
    if _memory_grew(old, new):
        found += _change("peak memory", old.peak_memory_bytes, new.peak_memory_bytes, byte_size)
    return found


def _sync_change(old: Facts, new: Facts) -> list[str]:
    label = "new host sync:" if _grew(old.syncs, new.syncs) else "host syncs"
    return _change(label, old.syncs, new.syncs)


def _grew(old: float | None, new: float | None) -> bool:
    return old is not None and new is not None and new > old


def _memory_grew(old: Facts, new: Facts) -> bool:
    before = old.peak_memory_bytes
    if before is None:
        return False
    return _grew(before + max(before * _MEMORY_CHANGE, _MEMORY_SLACK_BYTES), new.peak_memory_bytes)


def _change(label: str, old: object, new: object, show: Callable[[Any], str] = str) -> list[str]:
    if old is None or new is None or old == new:
        return []
    return [f"{label} {show(old)} → {show(new)}"]


def _kernel_changes(old: tuple[Kernel, ...], new: tuple[Kernel, ...]) -> Iterator[str]:
    # This runs at every look, nearly always on unchanged kernels, and pairing is quadratic.
    if not old or not new or old == new:
        return
    # Specialisations of one kernel share a name.
    pairs, gone, added = pair_most_alike(old, new, _unlikeness)
    gone_names, added_names = _names(gone, beside=new), _names(added, beside=old)
    if gone and added:
        yield f"kernel {gone_names} → {added_names}"
    elif gone or added:
        yield f"kernel {gone_names} gone" if gone else f"kernel {added_names} added"
    for was, now in pairs:
        where = f" in {now.name}" if len(new) > 1 else ""
        yield from (change + where for change in _differences(was, now))


def _names(kernels: list[Kernel], beside: tuple[Kernel, ...]) -> str:
    known = {kernel.name for kernel in beside}
    names = dict.fromkeys(kernel.name for kernel in kernels)
    return first_few([f"{name} (another variant)" if name in known else name for name in names])


def _unlikeness(was: Kernel, now: Kernel) -> tuple[int] | None:
    return (len(_differences(was, now)),) if was.name == now.name else None


def _differences(was: Kernel, now: Kernel) -> list[str]:
    changes = [
        change
        for setting, value in now.settings.items()
        for change in _change(setting, was.settings.get(setting), value)
    ]
    if was.code and now.code:
        changes += [change.text for change in kernel_changes(was.code, now.code)]
    else:
        changes += [
            *_change("registers", was.registers, now.registers),
            *_change("shared memory", was.shared_bytes, now.shared_bytes, byte_size),
            *_change("block", was.block, now.block, _dimensions),
        ]
    return changes + _change("grid", was.grid, now.grid, _dimensions)


def _dimensions(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))
