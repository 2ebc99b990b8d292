"""Pairs the kernels of two launchers, and weighs all that changed between them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from perfsuite.judge.code_differences import differences
from perfsuite.judge.code_evidence import SPILL_SLACK_BYTES, kernel_changes, lacks
from perfsuite.judge.matching import pair_most_alike
from perfsuite.model.code import Code, Operators
from perfsuite.model.reasons import Cause, Effect
from perfsuite.units import first_few


def net_effect(changes: Iterable[Cause]) -> Effect | None:
    """Evidence counts only with none against it, and work that went elsewhere is against it."""
    material = [change for change in changes if change.effect]
    effects = {change.effect for change in material}
    leanings = effects | set(map(_leaning, material))
    if "worse" in effects and "better" not in leanings:
        return "worse"
    if "better" in effects and "worse" not in leanings:
        return "better"
    return "unclear" if material else None


def _leaning(change: Cause) -> Effect | None:
    if change.effect != "unclear":
        return change.effect
    old, new = change.old, change.new
    if change.kind in ("operator", "launches") and isinstance(old, int) and isinstance(new, int):
        return "worse" if new > old else "better"
    if change.kind == "kernel":
        return "worse" if old is None else "better"
    return None


def operator_changes(old: Operators | None, new: Operators | None) -> list[Cause]:
    """What torch's kernels cost does not show in a binary of ours."""
    if old is None or new is None:
        return []
    counts = ((name, old.get(name, 0), new.get(name, 0)) for name in sorted(old | new))
    return [
        Cause("operator", was, now, name, effect="unclear")
        for name, was, now in counts
        if was != now
    ]


def launcher_changes(old: Sequence[Code], new: Sequence[Code], target: str) -> list[Cause]:
    if old == new:
        return []
    tuned = (_tuned(old) | _tuned(new)) & {one.name for one in old} & {one.name for one in new}
    olds, news = ([one for one in side if one.name not in tuned] for side in (old, new))
    changes = list(_plain_changes(olds, news, target, named=len(new) > 1))
    for name in sorted(tuned):
        olds, news = ([one for one in side if one.name == name] for side in (old, new))
        changes += _autotuner_changes(olds, news, target)
    return changes


def _tuned(kernels: Sequence[Code]) -> set[str]:
    """Name the kernels for which an autotuner has a choice."""
    first: dict[str, str] = {}
    return {one.name for one in kernels if first.setdefault(one.name, one.config) != one.config}


def _plain_changes(
    old: Sequence[Code], new: Sequence[Code], target: str, *, named: bool
) -> Iterator[Cause]:
    pairs, gone, added = _pair_by_label(old, new)
    renamed, gone, added = _pair_renamed(gone, added)
    yield from (Cause("kernel", was.label, now.label) for was, now in renamed)
    for was, now in pairs + renamed:
        where = now.label if named else ""
        yield from (replace(cause, kernel=where) for cause in kernel_changes(was, now, target))
    for now in added:
        yield Cause("kernel", None, now.label, effect="unclear")
        yield from (replace(one, kernel=now.label, effect="worse") for one in _flaws_of_added(now))
    yield from (Cause("kernel", was.label, None, effect="unclear") for was in gone)


def _autotuner_changes(old: list[Code], new: list[Code], target: str) -> list[Cause]:
    """It runs its best configuration, so it is slower only if each is slower than an old one."""
    pairs, gone, added = _pair_by_label(old, new)
    changes = [
        replace(cause, kernel=now.label)
        for was, now in pairs
        for cause in kernel_changes(was, now, target)
    ]
    if gone or added:
        lost, gained = ([f"[{one.config}]" for one in side] for side in (gone, added))
        configs = first_few(lost) or None, first_few(gained) or None
        changes.append(Cause("configurations", *configs, old[0].name, effect="unclear"))
    if not any(cause.effect for cause in changes):
        return changes
    slower, faster = _outdone(new, old, target), _outdone(old, new, target)
    if bool(slower) == bool(faster):
        return [replace(cause, effect=cause.effect and "unclear") for cause in changes]
    effect: Effect = "worse" if slower else "better"
    changes = [
        replace(cause, effect=effect if cause.effect == effect or not cause.kernel else None)
        for cause in changes
    ]
    was, now = slower[::-1] if slower else faster
    if not any(cause.effect and cause.kernel for cause in changes):
        evidence = (one for one in kernel_changes(was, now, target) if one.effect == effect)
        changes += [replace(cause, kernel=now.label) for cause in evidence]
    return changes


def _outdone(these: list[Code], others: list[Code], target: str) -> tuple[Code, ...]:
    """If each of these that can launch is worse than one of the others, return one such pair."""
    rivals = [other for other in others if other.can_launch]
    pair: tuple[Code, ...] = ()
    for one in (one for one in these if one.can_launch):
        better = (it for it in rivals if net_effect(kernel_changes(it, one, target)) == "worse")
        if (rival := next(better, None)) is None:
            return ()
        pair = one, rival
    return pair


def _pair_by_label(
    old: Sequence[Code], new: Sequence[Code]
) -> tuple[list[tuple[Code, Code]], list[Code], list[Code]]:
    # Specialisations of one kernel share a label.
    return pair_most_alike(
        old, new, lambda was, now: _distance(was, now) if was.label == now.label else None
    )


def _pair_renamed(
    gone: list[Code], added: list[Code]
) -> tuple[list[tuple[Code, Code]], list[Code], list[Code]]:
    def distance(was: Code, now: Code) -> tuple[int, ...] | None:
        # Where two kernels became one, the second did not turn into some new helper.
        merged = not _families_kept(was, now) and any(_families_kept(was, one) for one in added)
        return None if merged else (was.name != now.name, *_distance(was, now))

    return pair_most_alike(gone, added, distance)


def _families_kept(old: Code, new: Code) -> int:
    return sum(not lacks(new, family) for family in old.families)


def _distance(old: Code, new: Code) -> tuple[int, int]:
    """A kernel that keeps the instruction families does the same job, whatever else differs."""
    return -_families_kept(old, new), len(list(differences(old, new)))


def _flaws_of_added(kernel: Code) -> Iterator[Cause]:
    if kernel.spill_bytes > SPILL_SLACK_BYTES:
        yield Cause("spills", 0, kernel.spill_bytes)
    if kernel.fp8_widened:
        yield Cause("fp8_widened", 0, 1)
