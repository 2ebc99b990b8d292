"""Which stored observations of a case count, whatever git has merged into its files.

A module's file holds the observations that were accepted. A GPU that joins later goes into a file
of its own, so that two branches which each add one change no common line. Its observation names
an accepted one by a digest, and counts only for as long as that one does.
"""

import hashlib
from collections.abc import Iterable

from msgspec.structs import replace

from perfsuite.judge.timing import judge
from perfsuite.model.baselines import Baseline, Observation, record_from
from perfsuite.model.records import Record
from perfsuite.schema import Plain

# How far from the others a GPU could read in format 1, and still join as unchanged.
_FORMAT_1_LEEWAY, _FORMAT_1_LEEWAY_ON_HOST = 0.07, 0.3


class AddedGpu(Plain, frozen=True):
    """One GPU's observation of a case that was found unchanged."""

    card: str
    joins: str  # the digest of an accepted observation
    observation: Observation


def counting(stored: Baseline, added: Iterable[AddedGpu] = ()) -> Baseline:
    """Return a case's baseline, with no observation from before its last accepted change."""
    # Format 1 marks none. A branch that is still in it adds its GPUs here, and without the mark.
    marked = {card: seen for card, seen in stored.cards.items() if seen.accepted}
    accepted = {card: replace(seen, accepted=False) for card, seen in marked.items()}
    baseline = replace(stored, cards=accepted or _of_one_version(stored))
    digests = _digests(baseline)
    joined = {one.card: one.observation for one in added if one.joins in digests}
    return replace(baseline, cards=dict(sorted((joined | baseline.cards).items())))


def as_accepted(baseline: Baseline) -> Baseline:
    cards = {card: replace(seen, accepted=True) for card, seen in baseline.cards.items()}
    return replace(baseline, cards=cards)


def only_adds_gpus(old: Baseline, new: Baseline) -> bool:
    kept = {card: seen for card, seen in new.cards.items() if card in old.cards}
    return replace(new, cards=kept) == old


def split(baseline: Baseline, stored: Baseline | None) -> tuple[Baseline, list[AddedGpu]]:
    """Return the entry for the module's file, which was `stored`, and those for the GPUs' files."""
    if stored is None or not only_adds_gpus(accepted := counting(stored), baseline):
        return as_accepted(baseline), []
    joins = _digests(accepted)[0]
    others = ((card, seen) for card, seen in baseline.cards.items() if card not in accepted.cards)
    return stored, [AddedGpu(card, joins, seen) for card, seen in others]


def counts(added: AddedGpu, stored: object) -> bool:
    return isinstance(stored, Baseline) and added.joins in _digests(counting(stored))


def _of_one_version(stored: Baseline) -> dict[str, Observation]:
    """Leave out the GPUs that are too much slower than the fastest to have run the same code.

    Format 1 does not say which are from before an accepted change. As in a conflict, the stricter
    stay, so that the next run fails if they are the wrong ones.
    """
    if len(stored.cards) == 1:
        return stored.cards
    records = [
        record_from(stored, card, module="", test="", name=None, device="") for card in stored.cards
    ]
    return {one.card: stored.cards[one.card] for one in records if not _far_slower(one, records)}


def _far_slower(record: Record, records: Iterable[Record]) -> bool:
    def controls(one: Record) -> tuple[set[str], set[str]]:
        return set(one.controls_us), set(one.link_shares)

    # A control that only one of them read could explain any difference.
    alike = (one for one in records if controls(one) == controls(record))
    fastest = min(alike, key=lambda one: one.time_us or 0)
    on_host = record.method.timer == "host" or record.link_shares
    apart = (1 + (_FORMAT_1_LEEWAY_ON_HOST if on_host else _FORMAT_1_LEEWAY)) ** 2  # on each side
    far = (record.time_us or 0) > apart * (fastest.time_us or 0)
    return far and judge([fastest], [record], apart - 1).code == "slower"


def _digests(baseline: Baseline) -> list[str]:
    """These are stored, so what goes into one must never change."""
    texts = (ascii((baseline.inputs, seen.rounds_us)) for _, seen in sorted(baseline.cards.items()))
    return [hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]
