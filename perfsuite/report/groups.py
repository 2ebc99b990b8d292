"""The regressions that share a cause."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from perfsuite.compare.findings import gravity, is_over_tolerance, is_regression, worst_first
from perfsuite.model.reasons import ALL_ELSE_EQUAL, SLOWER_TIMES, Cause
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case
from perfsuite.report.causes import cause_text


class Group(NamedTuple):
    cause: str | None  # None for the regressions that share a cause with no other
    cases: Sequence[Case]

    @property
    def common_causes(self) -> list[str]:
        """List what changed in every case, which then need not be said of each."""
        if self.cause is None:
            return []
        first, *others = ([*map(cause_text, case.judgement.causes)] for case in self.cases)
        return [cause for cause in first if all(cause in other for other in others)]


def regression_groups(cases: Iterable[Case]) -> list[Group]:
    """Group by each regression's most telling cause, whatever its figures."""
    by_kind = defaultdict(list)
    for case in worst_first(filter(is_regression, cases)):
        cause = _leading_cause(case)
        by_kind[cause and cause.kind, _subject(case, cause) if cause else ""].append((case, cause))
    groups, alone = [], []
    for (kind, _), members in by_kind.items():
        cases = [case for case, _ in members]
        if kind and len(members) > 1:
            groups.append(Group(_shared_wording(cause for _, cause in members if cause), cases))
        else:
            alone += cases
    groups.sort(key=lambda group: -len(group.cases))
    groups += [Group(None, worst_first(alone))] if alone else []
    return sorted(groups, key=lambda group: gravity(group.cases[0]))


def _subject(case: Case, cause: Cause) -> str:
    if cause.kind in ("launches", "kernel"):  # nearly any edit of a step changes these
        return next((one.kernel for one in case.judgement.causes if one.kind == "kernel_time"), "")
    return "" if cause.kind == "occupancy" else cause.name  # that names its limit


def _leading_cause(case: Case) -> Cause | None:
    judgement = case.judgement
    # Where the time went differs from case to case, and what changed there may not.
    causes = [cause for cause in judgement.causes if cause.kind != "kernel_time"]
    if judgement.verdict == "invalid" or not causes or causes[-1].kind == "nothing":
        return None
    changed = is_over_tolerance(judgement) or judgement.code in (*SLOWER_TIMES, "added_cost")
    if isinstance(case.record, Record) and not (changed or judgement.accepted_by):
        return None  # it missed a bound of its test's, which the changes since OLD do not explain
    return causes[-1] if causes[-1].kind in ALL_ELSE_EQUAL else causes[0]


def _shared_wording(causes: Iterable[Cause]) -> str:
    wordings = [cause_text(cause).split(" ") for cause in causes]
    columns = takewhile(lambda words: len(set(words)) == 1, zip(*wordings, strict=False))
    shared = [words[0] for words in columns]
    if all(words == shared for words in wordings):
        return " ".join(shared)
    hidden_arrow = "→" not in shared and all("→" in words for words in wordings)
    return " ".join((*shared, "… → …" if hidden_arrow else "…"))
