"""Which differences between two compilations of a kernel tell that it is slower.

A new compiler changes the instruction count of every kernel and the registers of half of them, so
equality is no gate. The thresholds were chosen on half of the families of
benchmarks/codegen_corpus, and are checked on the other half. What is worse backwards is better.
"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from perfsuite.hardware.architectures import has_fast_fp64
from perfsuite.hardware.targets import TARGETS, memory_bandwidth
from perfsuite.judge.code_differences import differences
from perfsuite.model.code import Code, Widths
from perfsuite.model.reasons import Cause, Effect

_SPILL_GROWTH = 0.25
SPILL_SLACK_BYTES = 16
_LIBRARY_FRAME_BYTES = 48  # `sin` and its like bring a frame that only huge arguments touch
_WIDE_SHARE_LOST = 0.1
_ATOMIC_SHARE_GAINED = 0.5  # of the bytes that a thread writes
# For each byte of global memory. With fewer, the arithmetic hides behind the accesses.
_FP64_A_BYTE, _SLOW_FP64_A_BYTE = 0.75, 0.1
_AMPLE_WARPS = 32  # on an SM; more hide no more latency
_LATENCY_S = 1.2e-6  # of a busy memory, whose bandwidth takes this much of it in flight
_LARGE = 1.5  # the ratio from which a count has changed materially
_FEW_BLOCKS_CUT = 4  # and that for a grid that left most SMs idle already
_PRODUCTS = ("mma_sync", "wgmma", "tcgen05")
_PIPELINE = ("cp_async", "tma", "copies_in_flight")
# A family is not lost if a later one has taken over its job.
_SUCCESSORS = {"cp_async": ("tma",), "mma_sync": ("wgmma", "tcgen05"), "wgmma": ("tcgen05",)}


def kernel_changes(old: Code, new: Code, target: str) -> list[Cause]:
    """List the differences, each with its effect if it is material."""
    effects: dict[str, Effect] = dict.fromkeys([*_doubts(old, new), *_doubts(new, old)], "unclear")
    worse, better = set(_worse(old, new, target)), set(_worse(new, old, target))
    effects |= dict.fromkeys(worse | better, "unclear")
    effects |= dict.fromkeys(worse - better, "worse")
    effects |= dict.fromkeys(better - worse, "better")
    if (warps := _warps(old, new)) != (warps_now := _warps(new, old)):
        # Other changes buy something with occupancy, or pay for it, as often as not.
        alone = not effects and _same_work(old, new) and min(warps, warps_now) < _AMPLE_WARPS
        effects["occupancy"] = "unclear"
        if alone and warps_now < warps:
            effects["occupancy"] = "worse"
        elif alone and new.stack_bytes <= old.stack_bytes:
            effects["occupancy"] = "better"
    causes = [*differences(old, new)]
    if "bytes_in_flight" in effects:
        causes.append(Cause("bytes_in_flight", _bytes_in_flight(old), _bytes_in_flight(new)))
    return [replace(cause, effect=effects.get(_aspect(cause))) for cause in causes]


def ranked_differences(old: Code, new: Code) -> list[Cause]:
    """List the differences with the material ones first, to explain a time that has changed."""
    material = {"spills", *_doubts(old, new), *_doubts(new, old)}
    return sorted(differences(old, new), key=lambda cause: _aspect(cause) not in material)


def lacks(kernel: Code, family: str) -> bool:
    return not any(map(kernel.families.get, (family, *_SUCCESSORS.get(family, ()))))


def _aspect(cause: Cause) -> str:
    return cause.name if cause.kind in ("lost_family", "gained_family") else cause.kind


def _worse(old: Code, new: Code, target: str) -> Iterator[str]:
    if new.spill_bytes > old.spill_bytes + max(old.spill_bytes * _SPILL_GROWTH, SPILL_SLACK_BYTES):
        yield "spills"
    if new.stack_bytes - new.spill_bytes > old.stack_bytes - old.spill_bytes + _LIBRARY_FRAME_BYTES:
        yield "stack"
    if old.shared_bytes <= old.shared_limit and new.shared_bytes > new.shared_limit:
        yield "shared_memory"
    # Without products to feed, enough warps hide the latency as well as a pipeline does.
    hidden = not any(map(old.uses, _PRODUCTS)) and _warps(new, old) >= _AMPLE_WARPS
    yield from (loss for loss in _losses(old, new) if not (hidden and loss in _PIPELINE))
    if new.fp8_widened and not old.fp8_widened:
        yield "fp8_widened"
    limit = _FP64_A_BYTE if has_fast_fp64(target) else _SLOW_FP64_A_BYTE
    if _more_fp64(old, new) and (new.fp64 or 0) > limit * max(_accessed(new), 1):
        yield "fp64"
    if _atomic_share_gained(old, new) > _ATOMIC_SHARE_GAINED:
        yield "atomics"
    # A smaller tile narrows accesses too, which costs nothing while they stay at 8 bytes.
    same = _same_launch(old, new)
    yield from _narrower_accesses(old, new, 32 if same else 8)
    if same:
        yield from _more_waits(old, new)
    yield from _worse_launch(old, new, target)


def _losses(old: Code, new: Code) -> Iterator[str]:
    yield from (family for family in old.families if lacks(new, family))
    if old.copies_in_flight and new.copies_in_flight is False:
        yield "copies_in_flight"


def _worse_launch(old: Code, new: Code, target: str) -> Iterator[str]:
    was, now = old.launch, new.launch
    if not (was and now and was.count and now.count and target in TARGETS):
        return
    if now.count > was.count and now.blocks > was.blocks and now.grid >= was.grid:
        yield "launches"  # and not the same work in parts
    needed = memory_bandwidth(target) * _LATENCY_S
    before, after = _bytes_in_flight(old), _bytes_in_flight(new)
    fell = before >= _LARGE * after
    # A small input leaves SMs idle whatever its tiles, and takes no time.
    busy = min(was.grid, was.sm_count)
    if was.sm_count <= 4 * busy and 2 * now.grid <= busy and (fell or before >= needed):
        yield "grid"
    # Loads that only a compiler or an edit removed are less work, or less unrolling.
    countable = not (old.uses("tma") or new.uses("tma") or _same_launch(old, new))
    if countable and fell and 0 < after < needed <= 8 * before:
        yield "bytes_in_flight"


def _doubts(old: Code, new: Code) -> Iterator[str]:
    """Name what is material, whether or not it is enough to be worse."""
    yield from _losses(old, new)
    if new.spill_bytes and not old.spill_bytes:
        yield "spills"
    if _more_fp64(old, new):
        yield "fp64"
    if _atomic_share_gained(old, new) > 0 and not old.atomics:
        yield "atomics"
    yield from _narrower_accesses(old, new, 32)
    yield from _more_waits(old, new)
    was, now = old.launch, new.launch
    if was and now and was.count != now.count:
        yield "launches"
    if was and now and was.count and now.count and was.grid >= _FEW_BLOCKS_CUT * now.grid:
        yield "grid"  # however small it was, since its blocks may loop over a large input
    if not (now and 4 * now.grid < now.sm_count):  # where the launch's own cost is most of the time
        if new.instructions > _LARGE * old.instructions:
            yield "instructions"
        if _bytes(new.loads) >= _LARGE * max(_bytes(old.loads), 1):
            yield "loads"
        if not _same_launch(old, new):
            yield from ("grid", "threads", "setting")


def _same_launch(old: Code, new: Code) -> bool:
    """Tell whether each thread is given the same part of the work, as far as is known."""
    same_tile = (old.shared_bytes, _accessed(old)) == (new.shared_bytes, _accessed(new))
    was, now = old.launch, new.launch
    if was and now:
        # Another setting may be a switch, and not a size.
        sizes = (name for name, value in now.settings.items() if value.isdigit())
        same_sizes = all(was.settings.get(name) in (None, now.settings[name]) for name in sizes)
        return (old.threads, was.grid) == (new.threads, now.grid) and (same_sizes or same_tile)
    # Neither a built file nor a baseline of format 1 tells the settings.
    return (old.threads, old.shared_bytes) == (new.threads, new.shared_bytes) and (
        same_tile or not (was or now)
    )


def _same_work(old: Code, new: Code) -> bool:
    fewer, more = sorted((_accessed(old), _accessed(new)))
    return _same_launch(old, new) and more <= _LARGE * fewer


def _warps(kernel: Code, other: Code) -> int:
    """Count the warps on the fullest SM. An unknown grid is taken to be the other kernel's."""
    launch, blocks = kernel.launch or other.launch, kernel.blocks_per_sm
    if launch and launch.count:
        blocks = min(blocks, math.ceil(launch.grid / launch.sm_count))
    return blocks * math.ceil(kernel.threads / 32)


def _bytes_in_flight(kernel: Code) -> int:
    """The most that the whole GPU can be waiting for: every load of every resident thread."""
    assert kernel.launch is not None
    blocks = min(kernel.launch.grid, kernel.blocks_per_sm * kernel.launch.sm_count)
    return blocks * kernel.threads * _bytes(kernel.loads)


def _more_fp64(old: Code, new: Code) -> bool:
    if old.fp64 is None or new.fp64 is None:
        return False
    # By the byte, since a larger tile or more unrolling multiplies both.
    denser = new.fp64 * max(_accessed(old), 1) > _LARGE * old.fp64 * max(_accessed(new), 1)
    return denser and new.fp64 > old.fp64


def _atomic_share_gained(old: Code, new: Code) -> float:
    if old.atomics is None or new.atomics is None:
        return 0
    before, after = (
        _bytes(side.atomics) / max(_bytes(side.atomics) + _bytes(side.stores), 1)
        for side in (old, new)
    )
    return after - before


def _more_waits(old: Code, new: Code) -> Iterator[str]:
    # Unrolling or peeling a loop adds waits and products together, which is harmless.
    products, products_now = old.families.get("wgmma", 0), new.families.get("wgmma", 0)

    def rose(waits: int, waits_now: int) -> bool:
        return waits_now > waits and waits_now * products > waits * products_now

    if rose(old.wgmma_loop_waits, new.wgmma_loop_waits):
        yield "loop_waits"
    # A loop that leaves a product in flight needs one more wait after it.
    if rose(old.wgmma_waits, new.wgmma_waits) and new.wgmma_loop_waits >= old.wgmma_loop_waits:
        yield "waits"


def _narrower_accesses(old: Code, new: Code, under: int) -> Iterator[str]:
    for aspect, was, now in (("loads", old.loads, new.loads), ("stores", old.stores, new.stores)):
        if any(_narrower(was, now, min(width, under)) for width in was):
            yield aspect


def _narrower(old: Widths, new: Widths, least: int) -> bool:
    """Tell whether bytes have moved from accesses of `least` bytes or more to narrower ones.

    Adding a scalar access leaves the wide bytes alone, and a smaller tile adds no narrow ones.
    """
    wide, wide_now = _bytes(old, least), _bytes(new, least)
    narrow, narrow_now = _bytes(old) - wide, _bytes(new) - wide_now
    if wide_now >= wide or narrow_now <= narrow:
        return False
    return wide / (wide + narrow) - wide_now / (wide_now + narrow_now) > _WIDE_SHARE_LOST


def _accessed(kernel: Code) -> int:
    return _bytes(kernel.loads) + _bytes(kernel.stores) + _bytes(kernel.atomics)


def _bytes(widths: Widths | None, least: int = 0) -> int:
    return sum(width * count for width, count in (widths or {}).items() if width >= least)
