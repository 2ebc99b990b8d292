"""What a case is compared with."""

from statistics import median
from typing import Annotated, Any

import msgspec

from perfsuite.core import statistics
from perfsuite.core.code import Code
from perfsuite.core.plain import Microseconds, Plain, Positive
from perfsuite.core.records import (
    CARD_CONTROLS,
    CardState,
    CodeRecord,
    ControlTime,
    Facts,
    Method,
    Record,
    Round,
    Share,
)


class Observation(Plain, frozen=True):
    """A case's rounds on one physical card."""

    rounds_us: Annotated[tuple[Microseconds, ...], msgspec.Meta(min_length=2)]
    clock_mhz: Positive | None = None
    versions: dict[str, str] = msgspec.field(default_factory=dict)
    controls_us: dict[str, ControlTime] = msgspec.field(default_factory=dict)
    link_shares: dict[str, Share] = msgspec.field(default_factory=dict)


class Baseline(Plain, frozen=True):
    """The accepted behaviour of one case on one device model."""

    method: Method
    inputs: str
    cards: Annotated[dict[str, Observation], msgspec.Meta(min_length=1)]
    facts: Facts = Facts()
    shipped: bool = False  # recorded on the project's machine, not the user's

    def observations_for(self, card: str) -> list[Observation]:
        """Return this card's own observation or, for an unknown card, all of them."""
        if card in self.cards:
            return [self.cards[card]]
        return [self.cards[other] for other in sorted(self.cards)]

    def machine_for(self, record: Record) -> Observation:
        """Return the one of those to hold a record's machine to, with its versions if any has.

        Each control is at its median over the cards that read it under the same versions.
        """
        observations = self.observations_for(record.card)
        if len(observations) == 1:
            return observations[0]
        first = min(observations, key=lambda seen: seen.versions != record.versions)
        alike = [seen for seen in observations if seen.versions == first.versions]
        controls_us = {}
        for name in sorted({name for seen in alike for name in seen.controls_us}):
            readers = [seen for seen in alike if name in seen.controls_us]
            controls_us[name] = median(seen.controls_us[name] for seen in readers)
            if name not in CARD_CONTROLS and len(readers) < len(observations):
                # The call is held to all cards' times, which already allow for their hosts.
                scale = statistics.ratio(pooled_rounds_us(observations), pooled_rounds_us(readers))
                controls_us[name] *= scale.value
        return msgspec.structs.replace(first, controls_us=controls_us)


def pooled_rounds_us(observations: list[Observation]) -> list[float]:
    return [time_us for seen in observations for time_us in seen.rounds_us]


class CodeBaseline(Plain, frozen=True):
    """The accepted code of one case on one target, for each minor version of its compiler."""

    inputs: str
    compilers: Annotated[dict[str, tuple[Code, ...]], msgspec.Meta(min_length=1)]
    shipped: bool = False


def with_compiler(old: CodeBaseline | None, record: CodeRecord, *, shipped: bool) -> CodeBaseline:
    """Set one compiler's entry. The others stay, for the runs that use those versions."""
    kept = old.compilers if old and (old.inputs, old.shipped) == (record.inputs, shipped) else {}
    return CodeBaseline(record.inputs, kept | {record.compiler: record.kernels}, shipped)


def baseline_from(record: Record, *, shipped: bool = False) -> Baseline:
    seen = Observation(
        tuple(record.times_us),
        record.clock_mhz,
        record.versions,
        record.controls_us,
        record.link_shares,
    )
    return Baseline(record.method, record.inputs, {record.card: seen}, record.facts, shipped)


def record_from(baseline: Baseline, card: str, **subject: Any) -> Record:
    """Return one card's observation as a record, given its module, test, name and device."""
    seen = baseline.cards[card]
    state = CardState(seen.clock_mhz, controls_us=seen.controls_us)
    return Record(
        **subject,
        card=card,
        method=baseline.method,
        inputs=baseline.inputs,
        facts=baseline.facts,
        versions=seen.versions,
        link_shares=seen.link_shares,
        rounds=tuple(Round(time_us, state=state) for time_us in seen.rounds_us),
    )


def with_card(old: Baseline | None, new: Baseline) -> Baseline:
    """Add an unchanged case's new card to `old`. A user's cards never join shipped ones."""
    if old and (old.method, old.inputs, old.shipped) == (new.method, new.inputs, new.shipped):
        return msgspec.structs.replace(old, cards=new.cards | old.cards)
    return new
