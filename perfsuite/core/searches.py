"""What a search for cliffs came to, as a run file keeps it."""

from perfsuite.core.gate import Outcome
from perfsuite.core.plain import Count, Microseconds, Plain, Positive
from perfsuite.core.work import Work


class CliffSide(Plain, frozen=True):
    shape: str  # as Python source
    time_us: Microseconds
    work: Work | None = None
    reference_us: Microseconds | None = None


class Cliff(Plain, frozen=True):
    fast: CliffSide
    slow: CliffSide
    drop: Positive  # how many times too long the slow shape takes
    interval: tuple[float, float]
    rounds: Count  # of each side
    causes: tuple[str, ...] = ()
    case: tuple[str, ...] = ()  # lines of Python that fail for as long as the cliff stands


class Search(Plain, frozen=True, kw_only=True):
    test: str
    device: str
    outcome: Outcome
    reason: str  # reads on from the test's id
    cliffs: tuple[Cliff, ...] = ()  # the deepest first
    notes: tuple[str, ...] = ()  # what it covered, and what it left in doubt
    case: tuple[str, ...] = ()  # lines of Python that measure a shape that was invalid
    waived: bool = False  # its test is marked xfail

    @property
    def excused(self) -> bool:
        """Tell whether the waiver was needed."""
        return self.waived and self.outcome != "passed"
