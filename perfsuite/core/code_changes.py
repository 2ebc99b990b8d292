"""What differs between two compilations of a kernel, and which differences matter.

A new compiler changes the instruction count of every kernel and the registers of half of them, so
equality is no gate. A difference is material only where it is known to cost time.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from perfsuite.core.code import FAMILIES, Code, Widths
from perfsuite.core.likeness import pair_most_alike
from perfsuite.core.units import byte_size, percent

_SPILL_GROWTH = 0.25
_SPILL_SLACK_BYTES = 16
_WIDE_SHARE_LOST = 0.1
_LIBRARY_FRAME_BYTES = 48  # `sin` and its like bring a frame that only huge arguments touch
# A family is not lost if a later one has taken over its job.
_SUCCESSORS = {"cp_async": ("tma",), "mma_sync": ("wgmma", "tcgen05"), "wgmma": ("tcgen05",)}


class Change(NamedTuple):
    text: str
    effect: Literal["worse", "better", "lesser"] = "lesser"


def kernel_changes(old: Code, new: Code) -> list[Change]:
    """List the differences, the material ones first. What would be worse backwards is better."""
    worse, better = set(_worse(old, new)), set(_worse(new, old))
    if new.stack_bytes > old.stack_bytes:
        better -= {"occupancy"}  # it was bought with local memory
    changes = [
        Change(text, "worse" if aspect in worse else "better" if aspect in better else "lesser")
        for aspect, text in _differences(old, new)
    ]
    return sorted(changes, key=lambda change: change.effect == "lesser")


def launcher_changes(old: Sequence[Code], new: Sequence[Code]) -> list[Change]:
    """Pair two launchers' kernels, by label and then by likeness, and list the differences."""
    # Specialisations of one kernel share a label.
    pairs, gone, added = pair_most_alike(
        old, new, lambda was, now: _unlikeness(was, now) if was.label == now.label else None
    )
    renamed, gone, added = _pair_renamed(gone, added)
    changes = [Change(f"kernel {was.label} → {now.label}") for was, now in renamed]
    for was, now in pairs + renamed:
        where = f" in {now.label}" if len(new) > 1 else ""
        changes += [Change(text + where, effect) for text, effect in kernel_changes(was, now)]
    for now in added:
        changes.append(Change(f"kernel {now.label} added"))
        changes += [Change(f"{flaw} in {now.label}", "worse") for flaw in _flaws_of_added(now)]
    for was in gone:
        changes.append(Change(f"kernel {was.label} gone"))
        changes += [
            Change(f"lost {family} with {was.label}", "worse")
            for family in was.families
            if all(_lacks(now, family) for now in new)
        ]
    return sorted(changes, key=lambda change: ("worse", "better", "lesser").index(change.effect))


def _pair_renamed(
    gone: list[Code], added: list[Code]
) -> tuple[list[tuple[Code, Code]], list[Code], list[Code]]:
    def unlikeness(was: Code, now: Code) -> tuple[int, int] | None:
        # Where two kernels became one, the second did not turn into some new helper.
        merged = not _families_kept(was, now) and any(_families_kept(was, one) for one in added)
        return None if merged else _unlikeness(was, now)

    return pair_most_alike(gone, added, unlikeness)


def _families_kept(old: Code, new: Code) -> int:
    return sum(not _lacks(new, family) for family in old.families)


def _unlikeness(old: Code, new: Code) -> tuple[int, int]:
    """A kernel that keeps the instruction families does the same job, whatever else differs."""
    return -_families_kept(old, new), len(list(_differences(old, new)))


def _flaws_of_added(kernel: Code) -> Iterator[str]:
    if kernel.spill_bytes:
        yield f"spills 0 B → {byte_size(kernel.spill_bytes)}"
    if kernel.fp8_widened:
        yield "FP8 runs on 16-bit instructions"


def _lacks(kernel: Code, family: str) -> bool:
    return not any(map(kernel.families.get, (family, *_SUCCESSORS.get(family, ()))))


def _worse(old: Code, new: Code) -> Iterator[str]:
    allowed = old.spill_bytes + max(old.spill_bytes * _SPILL_GROWTH, _SPILL_SLACK_BYTES)
    if new.spill_bytes > (allowed if old.spill_bytes else 0):
        yield "spills"
    if new.stack_bytes - new.spill_bytes > old.stack_bytes - old.spill_bytes + _LIBRARY_FRAME_BYTES:
        yield "stack"
    if old.shared_bytes <= old.shared_limit and new.shared_bytes > new.shared_limit:
        yield "shared"
    if new.occupancy < old.occupancy:
        yield "occupancy"
    yield from (family for family in old.families if _lacks(new, family))
    if new.fp8_widened and not old.fp8_widened:
        yield "widened"
    if _narrower(old.loads, new.loads):
        yield "loads"
    if _narrower(old.stores, new.stores):
        yield "stores"
    # Unrolling or peeling a loop adds waits and products together, which is harmless.
    products, products_now = old.families.get("wgmma", 0), new.families.get("wgmma", 0)
    for aspect, waits, waits_now in (
        ("waits", old.wgmma_waits, new.wgmma_waits),
        ("loop waits", old.wgmma_loop_waits, new.wgmma_loop_waits),
    ):
        if waits_now > waits and waits_now * products > waits * products_now:
            yield aspect


def _narrower(old: Widths, new: Widths) -> bool:
    """Tell whether bytes have moved from wide accesses to narrow ones.

    Adding a scalar access leaves the wide bytes alone, and a smaller tile adds no narrow ones.
    """
    for width in old:
        (wide, narrow), (wide_now, narrow_now) = (_split(side, width) for side in (old, new))
        if wide_now < wide and narrow_now > narrow:
            lost = wide / (wide + narrow) - wide_now / (wide_now + narrow_now)
            if lost > _WIDE_SHARE_LOST:
                return True
    return False


def _split(widths: Widths, least: int) -> tuple[int, int]:
    wide = sum(width * count for width, count in widths.items() if width >= least)
    return wide, sum(width * count for width, count in widths.items()) - wide


def _differences(old: Code, new: Code) -> Iterator[tuple[str, str]]:
    if old.spill_bytes != new.spill_bytes:
        yield "spills", f"spills {byte_size(old.spill_bytes)} → {byte_size(new.spill_bytes)}"
    if old.shared_bytes != new.shared_bytes:
        sizes = f"{byte_size(old.shared_bytes)} → {byte_size(new.shared_bytes)}"
        past = new.shared_bytes > new.shared_limit
        limit = f", past the limit of {byte_size(new.shared_limit)}" if past else ""
        yield "shared", f"shared memory {sizes}{limit}"
    if old.occupancy != new.occupancy:
        yield (
            "occupancy",
            f"occupancy {percent(old.occupancy)} → {percent(new.occupancy)} (blocks per SM "
            f"{old.blocks_per_sm} → {new.blocks_per_sm}, limited by {new.limited_by})",
        )
    for family in FAMILIES:
        was, now = old.families.get(family, 0), new.families.get(family, 0)
        if bool(was) != bool(now):
            yield family, f"{'lost' if was else 'gained'} {family} ({was} → {now} instructions)"
        elif was != now:
            yield f"{family} count", f"{family} instructions {was} → {now}"
    if old.fp8_widened != new.fp8_widened:
        yield (
            "widened",
            f"FP8 {'runs' if new.fp8_widened else 'no longer runs'} on 16-bit instructions",
        )
    for aspect, widths, widths_now in (
        ("loads", old.loads, new.loads),
        ("stores", old.stores, new.stores),
    ):
        if widths != widths_now:
            yield aspect, f"global {aspect} {_listed(widths)} → {_listed(widths_now)}"
    for aspect, label, count, count_now in (
        ("loop waits", "full WGMMA waits in a loop", old.wgmma_loop_waits, new.wgmma_loop_waits),
        ("waits", "WGMMA waits", old.wgmma_waits, new.wgmma_waits),
        ("registers", "registers", old.registers, new.registers),
        ("threads", "threads", old.threads, new.threads),
        ("stack", "stack bytes", old.stack_bytes, new.stack_bytes),
        ("instructions", "instructions", old.instructions, new.instructions),
    ):
        if count != count_now:
            yield aspect, f"{label} {count} → {count_now}"


def _listed(widths: Widths) -> str:
    return " + ".join(f"{widths[size]}×{size} B" for size in sorted(widths, reverse=True)) or "none"
