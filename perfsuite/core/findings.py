"""What many cases add up to: a mean for each module, and the regressions that share a cause."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from statistics import geometric_mean
from typing import NamedTuple

from perfsuite.core.causes import ALL_ELSE_EQUAL, NO_CAUSE
from perfsuite.core.gate import Case
from perfsuite.core.records import Record
from perfsuite.core.sides import disturbance
from perfsuite.core.verdicts import Judgement

# A gain comes before no change, so that one card's or compiler's gain is not hidden.
GRAVEST_FIRST = ("invalid", "slower", "new", "inconclusive", "faster", "same")
_OUTCOMES = ("failed", "skipped", "passed")
_WORD = re.compile(r"[A-Za-z_]\w*:?")


class ModuleMean(NamedTuple):
    device: str
    module: str
    cases: int
    ratio: float  # the geometric mean of new time over old


class Group(NamedTuple):
    cause: str | None  # None for the regressions that share a cause with no other
    cases: Sequence[Case]

    @property
    def common_causes(self) -> list[str]:
        """List what changed in every case, which then need not be said of each."""
        if self.cause is None:
            return []
        first, *others = (case.judgement.causes for case in self.cases)
        return [cause for cause in first if all(cause in other for other in others)]


def gravity(case: Case) -> tuple[int, int]:
    """Sort the gravest first: by what came of a case, and then by its verdict."""
    outcome = "passed" if case.waived else case.outcome
    return _OUTCOMES.index(outcome), GRAVEST_FIRST.index(case.judgement.verdict)


def gravest_first(cases: Iterable[Case]) -> list[Case]:
    """Among the slower and the faster, the largest change leads. The rest keep their order."""

    def size(case: Case) -> float:
        ratio = case.judgement.ratio or 1
        return {"slower": -ratio, "faster": ratio}.get(case.judgement.verdict, 0)

    return sorted(cases, key=lambda case: (gravity(case), size(case)))


def is_over_tolerance(judgement: Judgement) -> bool:
    return (judgement.ratio or 0) > 1 + (judgement.tolerance or 0)


def is_regression(case: Case) -> bool:
    return case.judgement.verdict in ("slower", "invalid")


def module_means(cases: Iterable[Case]) -> list[ModuleMean]:
    """Average the timed cases that were compared, and put each device's worst module first."""
    ratios = defaultdict(list)
    for case in cases:
        if case.judgement.ratio and not disturbance(case):
            ratios[case.record.device, case.record.module].append(case.judgement.ratio)
    means = (ModuleMean(*key, len(found), geometric_mean(found)) for key, found in ratios.items())
    return sorted(means, key=lambda mean: (mean.device, -mean.ratio))


def regression_groups(cases: Iterable[Case]) -> list[Group]:
    """Group by each regression's most telling cause, whatever its figures."""
    by_subject = defaultdict(list)
    for case in gravest_first(filter(is_regression, cases)):
        cause = _leading_cause(case)
        by_subject[cause and _subject(cause)].append(case)
    groups, alone = [], []
    for subject, members in by_subject.items():
        if subject and len(members) > 1:
            groups.append(Group(_shared_wording(members), members))
        else:
            alone += members
    groups.sort(key=lambda group: -len(group.cases))
    groups += [Group(None, gravest_first(alone))] if alone else []
    return sorted(groups, key=lambda group: gravity(group.cases[0]))


def _leading_cause(case: Case) -> str | None:
    judgement = case.judgement
    if judgement.verdict == "invalid" or NO_CAUSE in judgement.causes:
        return None
    held = not is_over_tolerance(judgement)
    if isinstance(case.record, Record) and held and not judgement.accepted_by:
        return None  # it missed a bound of its test's, which the changes since OLD do not explain
    causes = judgement.causes
    if causes and causes[-1] in ALL_ELSE_EQUAL:
        return causes[-1]
    return causes[0] if causes else None


def _subject(cause: str) -> tuple[str, ...]:
    """Return the words before the values, such as "shared memory" or "lost wgmma"."""
    before, arrow, _ = cause.partition(" → ")
    first, *rest = before.split(" ")
    return first, *takewhile(_WORD.fullmatch, rest[:-1] if arrow else rest)


def _shared_wording(cases: Sequence[Case]) -> str:
    wordings = [(_leading_cause(case) or "").split(" ") for case in cases]
    columns = takewhile(lambda words: len(set(words)) == 1, zip(*wordings, strict=False))
    shared = [words[0] for words in columns]
    if all(words == shared for words in wordings):
        return " ".join(shared)
    hidden_arrow = "→" not in shared and all("→" in words for words in wordings)
    return " ".join((*shared, "… → …" if hidden_arrow else "…"))
