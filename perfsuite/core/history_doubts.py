"""Slowdowns that are not change points, but that must not pass in silence."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from perfsuite.core.causes import ALL_ELSE_EQUAL, added_costs
from perfsuite.core.findings import is_over_tolerance
from perfsuite.core.history_fit import CARDS_OF_A_FLEET
from perfsuite.core.history_log import Change, Night
from perfsuite.core.history_series import Series, record_of
from perfsuite.core.history_times import accepted_or_not, is_news
from perfsuite.core.records import CardState, Record, Round

_NIGHTS_AT_A_HANDOVER = 5


def doubts(series: Series) -> Iterator[Change]:
    for change in (*_handovers(series), *_latest(series)):
        judgement = replace(change.judgement, verdict="inconclusive")
        yield accepted_or_not(series, change._replace(judgement=judgement))


def _handovers(series: Series) -> Iterator[Change]:
    """Find where every card was replaced, and the time stayed over what a new card is allowed."""
    nights = series.nights
    last_seen = {night.card: index for index, night in enumerate(nights)}
    reach = np.maximum.accumulate([last_seen[night.card] for night in nights])
    cuts = [0, *(np.flatnonzero(reach == np.arange(len(nights))) + 1).tolist()]
    suspects = set(cuts)
    if len(last_seen) >= CARDS_OF_A_FLEET:  # the fit knows how far its cards differ
        suspects = {step.end for step in series.large_steps() if series.fleeting(step)}
    for (start, cut), (_, end) in pairwise(pairwise(cuts)):
        if cut not in suspects:
            continue
        old, new = _pooled(nights[start:cut][::-1]), _pooled(nights[cut:end])
        judgement = series.verdict(old, new)
        left = math.log(min(night.time_us for night in nights[cut:]) / nights[cut - 1].time_us)
        if is_over_tolerance(judgement) and left > math.log(judgement.ratio or 1) / 2:
            others = (cause for cause in judgement.causes if cause not in ALL_ELSE_EQUAL)
            judgement = replace(judgement, causes=(f"card {old.card} → {new.card}", *others))
            yield Change("card", judgement, nights[cut - 1].run, nights[cut].run, nights[cut].run)


def _latest(series: Series) -> Iterator[Change]:
    """Judge the newest night, where it is too early to tell it from an odd one."""
    newest, anchor = series.all[-1], len(series.nights) - 1
    if series.nights[anchor] is newest:
        facts = [record_of(night).facts for night in series.nights[-3:]]
        if not all(added_costs(old, facts[-1], faster=False) for old in facts[:-1]) or not anchor:
            return
        anchor -= 1
    old = series.stretch_until(anchor)
    if any(night.card == newest.card for night in series.nights[: anchor + 1]):
        scale = math.exp(series.offsets[-1])
        rounds = tuple(replace(one, time_us=one.time_us * scale) for one in old.rounds)
        old = replace(old, card=newest.card, rounds=rounds)
    # One night is excused as in the gate. Should the host stay slow, that becomes a step.
    judgement = series.verdict(old, _pooled([newest]), excuse_host=True)
    habit = is_over_tolerance(judgement) and series.strays_to(math.log(judgement.ratio or 1))
    if is_news(judgement) and judgement.verdict != "faster" and not habit:
        since = series.all[series.kept[anchor] + 1 :]
        halfway = newest.time_us / math.sqrt(max(judgement.ratio or 1, 1))
        first = next(night.run for night in since if night.time_us >= halfway)
        yield Change("latest", judgement, series.nights[anchor].run, first, first)


def _pooled(nights: Sequence[Night]) -> Record:
    """Join the first few nights on the first one's card, as they were measured."""
    alike = [night for night in nights if night.card == nights[0].card][:_NIGHTS_AT_A_HANDOVER]
    rounds = (
        Round(time_us, state=CardState(night.clock_mhz, controls_us=dict(night.controls_us)))
        for night in alike
        for time_us in night.rounds_us
    )
    return replace(record_of(alike[0]), card=alike[0].card, rounds=tuple(rounds))
