"""From what a search saw to its test's outcome."""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from perfsuite.core.cliff_looks import InvalidShapeError
from perfsuite.core.cliff_search import CliffSearch, Find
from perfsuite.core.cliffs import Timing, allowance, look_at
from perfsuite.core.gate import Outcome
from perfsuite.core.searches import Cliff, CliffSide, Search
from perfsuite.core.shapes import Shape
from perfsuite.core.units import counted

_FORMS = {
    "peak": "the shapes on both sides of the fast one are slow, which suggests alignment",
    "pit": "the shapes on both sides of the slow one are fast",
}


class Writer(Protocol):
    """Writes Python for the user's test."""

    def shape(self, shape: Shape) -> str: ...

    def measuring(self, shape: Shape) -> tuple[str, ...]: ...

    def comparing(self, fast: Shape, slow: Shape, most_times: float) -> tuple[str, ...]: ...


def judge_search(
    search: CliffSearch,
    invalid: InvalidShapeError | None,
    write: Writer,
    *,
    test: str,
    device: str,
    strict: bool,
) -> Search:
    finds = sorted(search.finds, key=lambda find: -find.edge.drop)
    cliffs = tuple(_cliff(find, search.factor, write) for find in finds)
    doubts = list(_doubts(search, write))
    outcome: Outcome = "failed"
    if invalid:
        reason, doubts = f"is invalid at {write.shape(invalid.shape)}: {invalid.fault}", []
    elif cliffs:
        first, which = cliffs[0], ", the deepest" if len(cliffs) > 1 else ""
        reason = (
            f"found {counted(len(cliffs), 'cliff')}{which} of {first.drop:.2f}× "
            f"from {first.fast.shape} to {first.slow.shape}"
        )
    elif doubts:
        outcome, reason = "failed" if strict else "skipped", f"is inconclusive: {doubts.pop(0)}"
    else:
        outcome, reason = "passed", f"found no cliff of {search.factor:g}× or more"
    return Search(
        test=test,
        device=device,
        outcome=outcome,
        reason=reason,
        cliffs=cliffs,
        notes=(*(f"In doubt: {doubt}." for doubt in doubts), *_coverage(search, write)),
        case=write.measuring(invalid.shape) if invalid else (),
    )


def _cliff(find: Find, factor: float, write: Writer) -> Cliff:
    def side(shape: Shape, timing: Timing) -> CliffSide:
        reference_us = timing.reference.time_us if timing.reference else None
        return CliffSide(write.shape(shape), look_at(timing).time_us, timing.own.work, reference_us)

    edge, evidence = find
    fast, slow = evidence.sides
    most_times = factor * allowance(look_at(fast), look_at(slow))
    return Cliff(
        side(edge.fast, fast),
        side(edge.slow, slow),
        edge.drop,
        evidence.interval,
        len(slow.own.rounds),
        (*evidence.causes, *filter(None, [_FORMS.get(edge.form)])),
        write.comparing(edge.fast, edge.slow, most_times),
    )


def _doubts(search: CliffSearch, write: Writer) -> Iterator[str]:
    if doubt := search.doubt:
        yield doubt
    if edge := max(search.unconfirmed, key=lambda edge: edge.drop, default=None):
        yield (
            f"{write.shape(edge.slow)} looked {edge.drop:.2f}× too slow beside "
            f"{write.shape(edge.fast)}, but noise or the budget kept that from being confirmed"
        )


def _coverage(search: CliffSearch, write: Writer) -> Iterator[str]:
    looks = search.looks
    left_out = [f"{count} {why}" for why, count in sorted(Counter(looks.refused.values()).items())]
    if lost := looks.disturbances.total():
        left_out.append(counted(lost, "disturbed timing"))
    yield (
        f"Timed {counted(len(looks.seen), 'shape')} in {search.elapsed:.1f} s"
        + (", and could draw no other." if search.exhausted else ".")
        + (f" Left out: {', '.join(left_out)}." if left_out else "")
    )
    if looks.noisy:
        yield "Many times did not repeat, which cost shapes. Stop other jobs on this machine."
    lags = {
        shape: look.time_us / look.reference_us
        for shape, look in looks.seen.items()
        if look.reference_us
    }
    if lags:
        worst = max(lags, key=lags.__getitem__)
        yield (
            f"By single rounds it takes from {min(lags.values()):.2f}× to {lags[worst]:.2f}× the "
            f"reference's time, the most at {write.shape(worst)}."
        )
