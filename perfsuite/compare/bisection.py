"""The search for the first slow commit, apart from measuring any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from perfsuite.compare.comparison import Comparison
from perfsuite.model.runs import ExitStatus
from perfsuite.model.verdicts import Judgement

Mark = Literal["good", "slow", "skipped"]
# commit: one is slower than its parent. range: commits that do not run hide which one is.
# creep: a stretch is slower, and its last step is not.
Outcome = Literal["commit", "range", "creep", "not slower", "undecided"]


class Commit(NamedTuple):
    id: str
    subject: str
    parents: tuple[str, ...] = ()

    @property
    def short(self) -> str:
        return self.id[:10]


class Step(NamedTuple):
    commit: Commit
    mark: Mark
    reason: str


@dataclass(frozen=True)
class Bisection:
    outcome: Outcome
    good: Commit
    bad: Commit
    comparison: Comparison  # across the suspects, or else of GOOD and BAD
    suspects: Sequence[Commit] = ()  # oldest first
    merges: Sequence[Commit] = ()  # that brought them in, outermost first
    steps: Sequence[Step] = ()
    # How BAD is slower still, by id.
    unexplained: Mapping[str, Judgement] = field(default_factory=dict)

    @property
    def exit_status(self) -> ExitStatus:
        if self.outcome == "undecided":
            return ExitStatus.UNDECIDED
        return ExitStatus.OK if self.outcome == "not slower" else ExitStatus.FAILED


def bounds(marks: Mapping[int, Mark]) -> tuple[int, int]:
    """Return the places in a line of the last good commit and the first slow one."""
    high = min(place for place, mark in marks.items() if mark == "slow")
    return max(place for place, mark in marks.items() if mark == "good" and place < high), high


def next_place(marks: Mapping[int, Mark]) -> int | None:
    """Choose the commit to measure next, or None if there is none left between the bounds."""
    low, high = bounds(marks)
    known = sorted(place for place in marks if low <= place <= high)
    # Commits that do not run come in stretches, so the widest gap is halved, not the whole range.
    width, start = max((end - start, start) for start, end in pairwise(known))
    return start + width // 2 if width > 1 else None
