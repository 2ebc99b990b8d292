"""What many cases add up to: their order, and a mean for each module."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple

from perfsuite.compare.sides import disturbance
from perfsuite.model.verdicts import WORST_FIRST, Case, Judgement

_OUTCOMES = ("failed", "skipped", "passed")


class ModuleMean(NamedTuple):
    device: str
    module: str
    cases: int
    ratio: float  # the geometric mean of new time over old


def gravity(case: Case) -> tuple[int, int]:
    """Sort the worst first: by what came of a case, and then by its verdict."""
    outcome = "passed" if case.excused else case.outcome
    return _OUTCOMES.index(outcome), WORST_FIRST.index(case.judgement.verdict)


def worst_first(cases: Iterable[Case]) -> list[Case]:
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
