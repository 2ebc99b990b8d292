"""Lists what differs between two compilations of a kernel. A fact that one lacks is left out."""

from collections.abc import Iterator

from perfsuite.model.code import FAMILIES, Code, Launch, Widths
from perfsuite.model.reasons import Cause, CauseKind, Value


def differences(old: Code, new: Code) -> Iterator[Cause]:
    if old.spill_bytes != new.spill_bytes:
        yield Cause("spills", old.spill_bytes, new.spill_bytes)
    if old.shared_bytes != new.shared_bytes:
        past = new.shared_bytes > new.shared_limit
        limit = {"limit": new.shared_limit} if past else {}
        yield Cause("shared_memory", old.shared_bytes, new.shared_bytes, counts=limit)
    if old.occupancy != new.occupancy:
        blocks = {"old_blocks": old.blocks_per_sm, "new_blocks": new.blocks_per_sm}
        yield Cause("occupancy", old.occupancy, new.occupancy, new.limited_by, counts=blocks)
    for family in FAMILIES:
        was, now = old.families.get(family, 0), new.families.get(family, 0)
        if bool(was) != bool(now):
            yield Cause("lost_family" if was else "gained_family", was, now, family)
        elif was != now:
            yield Cause("family_count", was, now, family)
    yield from _changed(
        ("fp8_widened", _number(old.fp8_widened), _number(new.fp8_widened)),
        ("copies_in_flight", _number(old.copies_in_flight), _number(new.copies_in_flight)),
        ("fp64", old.fp64, new.fp64),
        ("atomics", _listed(old.atomics), _listed(new.atomics)),
        ("loads", _listed(old.loads), _listed(new.loads)),
        ("stores", _listed(old.stores), _listed(new.stores)),
        ("loop_waits", old.wgmma_loop_waits, new.wgmma_loop_waits),
        ("waits", old.wgmma_waits, new.wgmma_waits),
        ("registers", old.registers, new.registers),
        ("threads", old.threads, new.threads),
        ("stack", old.stack_bytes, new.stack_bytes),
        ("instructions", old.instructions, new.instructions),
    )
    if old.launch and new.launch:
        yield from _of_launch(old.launch, new.launch)


def _of_launch(old: Launch, new: Launch) -> Iterator[Cause]:
    yield from _changed(("launches", old.count, new.count), ("grid", old.grid, new.grid))
    for name, value in new.settings.items():
        if old.settings.get(name, value) != value:
            yield Cause("setting", old.settings[name], value, name)


def _changed(*facts: tuple[CauseKind, Value, Value]) -> Iterator[Cause]:
    for kind, old, new in facts:
        if old != new and old is not None and new is not None:
            yield Cause(kind, old, new)


def _number(flag: bool | None) -> int | None:
    return None if flag is None else int(flag)


def _listed(widths: Widths | None) -> str | None:
    if widths is None:
        return None
    return " + ".join(f"{widths[size]}×{size} B" for size in sorted(widths, reverse=True)) or "none"
