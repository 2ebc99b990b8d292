"""Which cases the short report lists.

Cases are sorted into kinds, and each kind has its own limit, so that hundreds of one kind cannot
crowd out one of another.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from perfsuite.compare.findings import is_regression, worst_first
from perfsuite.compare.sides import Key, key_of
from perfsuite.model.verdicts import Case
from perfsuite.report.tables import reservations, states

MAX_WHOLE_REPORT = 40
# Up to each limit a kind is listed whole. Past it, half as many are.
_MAX_BAD_ROWS = 40
_MAX_PASSING_ROWS = 20
_MAX_EXPLAINED = 10


class Selection(NamedTuple):
    rows: Sequence[Case]
    explained: Collection[Key]  # the rows that also get a sentence and their causes
    left_out: Sequence[Sequence[Case]] = ()  # the rest of each kind that has too many
    is_short: bool = False


def select(cases: Sequence[Case], *, every_row: bool) -> Selection:
    if every_row or len(cases) <= MAX_WHOLE_REPORT:
        return Selection(cases, set(map(key_of, cases)))
    kinds = defaultdict(list)
    for case in worst_first(cases):
        if case.judgement.verdict != "same" or case.outcome != "passed" or reservations(case):
            kinds[_kind(case)].append(case)
    rows: list[Case] = []
    explained: set[Key] = set()
    left_out = []
    for members in kinds.values():
        ordered = _each_module_in_turn(members)
        count = _row_count(members)
        rows += ordered[:count]
        explained.update(map(key_of, ordered[: min(count, _within(len(members), _MAX_EXPLAINED))]))
        left_out += [ordered[count:]] if 0 < count < len(members) else []
    return Selection(worst_first(rows), explained, left_out, is_short=True)


def _kind(case: Case) -> tuple[object, ...]:
    judgement = case.judgement
    doubts = reservations(case) if judgement.verdict in ("same", "new") else ()
    return judgement.verdict, judgement.code, case.outcome, *states(case), *doubts


def _row_count(members: Sequence[Case]) -> int:
    case = members[0]
    if case.outcome != "passed" or is_regression(case):
        return _within(len(members), _MAX_BAD_ROWS)
    is_plain_addition = case.judgement.verdict == "new" and not reservations(case)
    if is_plain_addition and len(members) > _MAX_PASSING_ROWS:
        return 0  # none of them says more than another
    return _within(len(members), _MAX_PASSING_ROWS)


def _within(count: int, limit: int) -> int:
    return count if count <= limit else limit // 2


def _each_module_in_turn(cases: Iterable[Case]) -> list[Case]:
    """Put the worst of every module and device before the second worst of any."""
    seen: Counter[tuple[str, str]] = Counter()

    def turn(case: Case) -> int:
        seen[place := (case.record.module, case.record.device)] += 1
        return seen[place]

    return sorted(cases, key=turn)
