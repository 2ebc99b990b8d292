"""Every change of one thing in the corpus, in both directions, with its time and its verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.codegen_corpus.data import Corpus, Variant
from perfsuite.judge.code_verdicts import judge_code
from perfsuite.model.baselines import with_compiler
from perfsuite.model.records import CodeRecord
from perfsuite.model.verdicts import Judgement

MUCH_SLOWER, A_LITTLE_SLOWER, NO_SLOWER = BANDS = (
    "over 10% slower",
    "2 to 10% slower",
    "no slower",
)


class Change(NamedTuple):
    name: str
    ratio: float  # of the measured times, new over old
    judgement: Judgement

    @property
    def band(self) -> str:
        return (
            MUCH_SLOWER if self.ratio > 1.1 else A_LITTLE_SLOWER if self.ratio > 1.02 else NO_SLOWER
        )


def share(changes: Iterable[Change], band: str, verdict: str) -> float:
    return fmean(one.judgement.verdict == verdict for one in changes if one.band == band)


def single_changes(corpus: Corpus, families: tuple[str, ...]) -> Iterator[Change]:
    """Change one setting, or make or undo one edit."""
    for family in families:
        for old, new in permutations((one for one in corpus.variants if one.family == family), 2):
            before, after = old.settings, new.settings
            differing = [name for name in before if before[name] != after[name]]
            # Going from one edit to another is two changes.
            if len(differing) != 1 or (before["EDIT"] and after["EDIT"]):
                continue
            (key,) = differing
            if key == "EDIT":
                name = after[key] or f"undoing {before[key]}"
            else:
                name = f"{key} {before[key]} → {after[key]}"
            ratio = fmean(new.rounds_us) / fmean(old.rounds_us)
            yield Change(f"{family}: {name}", ratio, _judge(old.code, new.code))


def autotuner_changes(corpus: Corpus, families: tuple[str, ...]) -> Iterator[Change]:
    """Cut an autotuner over the values of a setting to each one. Its time is that of its best."""
    tuners = defaultdict(list)
    for one in corpus.variants:
        if one.family in families and not one.settings["EDIT"]:
            for key in one.settings:
                tuners[one.family, key, str(one.settings | {key: None})].append(one)
    for (family, key, _), variants in tuners.items():
        best_us = min(fmean(one.rounds_us) for one in variants)
        for kept in variants if len(variants) > 2 else ():
            yield Change(
                f"{family}: only {key} {kept.settings[key]}",
                fmean(kept.rounds_us) / best_us,
                _judge(_tuned(variants, key), _tuned([kept], key)),
            )


def _tuned(variants: list[Variant], key: str) -> CodeRecord:
    kernels = (
        replace(kernel, config=f"{key}={one.settings[key]}")
        for one in variants
        for kernel in one.code.kernels
    )
    return replace(variants[0].code, kernels=tuple(kernels))


def _judge(old: CodeRecord, new: CodeRecord) -> Judgement:
    return judge_code(new, with_compiler(None, old, shipped=False))
