"""One case's comparable nights, fitted, and judged stretch against stretch by the gate's rule."""

import copy
import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from perfsuite.core import history_fit, slow_host, statistics
from perfsuite.core.baselines import baseline_from
from perfsuite.core.history_fit import Indices, Move
from perfsuite.core.history_log import Night
from perfsuite.core.records import CardState, Record, Round
from perfsuite.core.tolerances import asked_for
from perfsuite.core.verdicts import MOST_ROUNDS, Judgement, judge

_MOST_NIGHTS = 60  # in a stretch
_NIGHTS_FOR_CONTROLS = 5
_MOST_REFITS, _MOST_ODD_IN_A_ROW = 12, 7
# A change must last three nights, or two if it is this many times the tolerance.
_PLAIN = 4
_LATELY, _OFTEN = 14, 3  # nights
_BY_CHANCE = 1e-4  # the odds that stray nights ever line up into a change of one case


def record_of(night: Night) -> Record:
    assert isinstance(night.record, Record)
    return night.record


class Series:
    """`nights` leaves out the odd ones, and every index counts in it."""

    def __init__(self, nights: Sequence[Night], tolerance: float | None) -> None:
        self.all = nights
        self.tolerance = asked_for(record_of(nights[-1]), tolerance)
        self.limit = math.log1p(self.tolerance)
        self._logs = np.log([night.time_us for night in nights])
        self._cards = np.unique([night.card for night in nights], return_inverse=True)[1]
        self._keep(np.flatnonzero(~history_fit.spikes(self._logs, self.limit)))
        for _ in range(_MOST_REFITS):
            sides = map(self.fleeting, self.large_steps())
            if not (odd := [side for side in sides if 0 < len(side) <= _MOST_ODD_IN_A_ROW]):
                break
            self._keep(np.delete(self.kept, min(odd, key=len)))

    def _keep(self, kept: Indices) -> None:
        self.kept, self.nights = kept, [self.all[index] for index in kept]
        self.fit = history_fit.fit(self._logs[kept], self._cards[kept], self.limit)
        previous = np.maximum(np.searchsorted(kept, np.arange(len(self.all)), "right") - 1, 0)
        by_card = np.zeros(self._cards.max() + 1)
        by_card[self._cards[kept]] = self.fit.offsets
        # For all the nights, the odd ones too.
        self.levels, self.offsets = self.fit.level[previous], by_card[self._cards]

    def following(self, level: history_fit.Floats) -> "Series":
        """Return the same nights as they would be had the level moved only by `level`."""
        other, level = copy.copy(self), level + self.fit.level[0]
        other.fit = self.fit._replace(
            level=level, offsets=self.fit.offsets + self.fit.level - level
        )
        return other

    def large_steps(self) -> list[Move]:
        sizes = self.fit.sizes.items()
        return [move for move, size in sizes if move.is_step and abs(size) > self.limit / 2]

    def sides(self, move: Move) -> tuple[range, range]:
        """Return the nights around a move that are nearer its old level, and nearer its new."""
        level = self.fit.level
        old, new = level[move.start], level[move.end]
        moved = (level - (old + new) / 2) * (new - old) > 0
        middle = move.start + max(int(moved[move.start :].argmax()), 1)
        earlier, later = np.flatnonzero(moved[: move.start]), np.flatnonzero(~moved[move.end :])
        first = earlier[-1] + 1 if len(earlier) else 0
        return range(first, middle), range(
            middle, move.end + later[0] if len(later) else len(level)
        )

    def fleeting(self, move: Move) -> range:
        """Return the side of a move that odd nights or odd cards could explain, or no nights."""
        before, after = self.sides(move)
        size = self.fit.level[move.end] - self.fit.level[move.start]
        for side, other, way in ((after, before, size), (before, after, -size)):
            cards = self._cards[self.kept[side]]
            known = np.isin(cards, self._cards[self.kept[other]])
            # Nights on a card that the other side lacks share that card's luck, and count once.
            nights, strangers = int(known.sum()), len(set(cards[~known]))
            least = 2 if nights and abs(size) > _PLAIN * self.limit else 3
            on_any, on_own = (
                self._stray_share(np.delete(self._logs - expected, self.kept[side]), way)
                for expected in (self.levels, self.levels + self.offsets)
            )
            odds = on_own**nights * on_any**strangers * len(self.all)
            if nights + strangers < least or odds > _BY_CHANCE:
                return side
        return range(0)

    def strays_to(self, size: float) -> bool:
        """Tell whether this case has a habit of odd nights that go so far."""
        rest = (self._logs - self.levels - self.offsets)[: self.kept[-1] + 1]
        return self._stray_share(rest, size) > 0

    @property
    def often_slower(self) -> bool:
        """Tell whether several of the last nights were plainly slower than their level."""
        rest = self._logs - self.levels - self.offsets
        return bool((rest[-_LATELY:] > _PLAIN * self.limit).sum() >= _OFTEN)

    @staticmethod
    def _stray_share(residuals: history_fit.Floats, size: float) -> float:
        strays = int((residuals * np.sign(size) > abs(size) / 2).sum())
        return max(strays - 1, 0) / max(len(residuals), 1)  # one is no habit

    def judge(self, before: range, after: range, ends: Move, facts: Move) -> Judgement:
        """Judge the level at one of `ends` against the other's, with the causes at `facts`."""
        old = self._stretch(before[-_MOST_NIGHTS:], ends.start, facts.start)
        new = self._stretch(after[:_MOST_NIGHTS], ends.end, facts.end)
        return self.verdict(old, new)

    def verdict(self, old: Record, new: Record, *, excuse_host: bool = False) -> Judgement:
        # Shares of the roofline are each night's own matter.
        new = replace(new, min_share=None, hard_floor=None, tolerance=self.tolerance)
        baseline = baseline_from(old)
        judgement = judge(new, baseline)
        if excuse_host:
            return slow_host.excused(new, baseline, judgement, self.tolerance)
        return judgement

    def stretch_until(self, night: int) -> Record:
        return self._stretch(range(night + 1)[-_MOST_NIGHTS:], night, night)

    def _stretch(self, indices: range, anchor: int, facts: int) -> Record:
        """Pool nights into one record, less their cards' offsets and the level's other moves."""
        level, offsets = self.fit.level, self.fit.offsets
        scales = np.exp(level[anchor] - level[indices] - offsets[indices]).tolist()
        nights = [self.nights[index] for index in indices]
        times = [
            time_us * scale
            for night, scale in zip(nights, scales, strict=True)
            for time_us in night.rounds_us
        ]
        if len(times) > MOST_ROUNDS:  # more would claim a precision that nights do not have
            groups = np.array_split(times, MOST_ROUNDS)
            times = [statistics.estimate(group.tolist()).value for group in groups]
        nearest = sorted(indices, key=lambda index: abs(index - anchor))[:_NIGHTS_FOR_CONTROLS]
        clocks = [night.clock_mhz for night in nights if night.clock_mhz]
        clock = fmean(clocks) if clocks else None
        states = [CardState(clock, controls_us=dict(self.nights[i].controls_us)) for i in nearest]
        rounds = (Round(one, state=states[i % len(states)]) for i, one in enumerate(times))
        return replace(record_of(self.nights[facts]), rounds=tuple(rounds))
