"""What a search for cliffs came to, as a run file keeps it."""

from typing import Literal

import msgspec

from perfsuite.hardware.work import Work
from perfsuite.model.reasons import Cause, Reason
from perfsuite.model.verdicts import Outcome
from perfsuite.schema import Count, Microseconds, Plain, Positive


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
    causes: tuple[Cause, ...] = ()
    case: tuple[str, ...] = ()  # lines of Python that fail for as long as the cliff stands


class InvalidShape(Plain, frozen=True):
    shape: str
    fault: Reason
    of_reference: bool = False


class Doubt(Plain, frozen=True):
    """Why finding nothing means little."""

    kind: Literal["disturbed", "few_shapes", "no_close_shapes"]
    disturbance: str = ""  # the commonest


class Suspect(Plain, frozen=True):
    """The deepest drop that was neither confirmed nor dismissed."""

    fast: str
    slow: str
    drop: Positive


class Lag(Plain, frozen=True):
    """The range of the call's time over the reference's, by single rounds."""

    least: Positive
    most: Positive
    worst_shape: str


class Coverage(Plain, frozen=True):
    factor: Positive  # the least drop that it looked for
    shapes: Count
    timings: Count
    seconds: float
    exhausted: bool = False  # it could draw no other shape
    refused: dict[str, Count] = msgspec.field(default_factory=dict)  # shapes, by why
    disturbed: Count = 0  # timings
    noisy: bool = False
    lag: Lag | None = None


class Search(Plain, frozen=True, kw_only=True):
    test: str
    device: str
    outcome: Outcome
    cliffs: tuple[Cliff, ...] = ()  # the deepest first
    coverage: Coverage | None = None
    doubt: Doubt | None = None
    suspect: Suspect | None = None
    invalid_shape: InvalidShape | None = None
    case: tuple[str, ...] = ()  # lines of Python that measure a shape that was invalid
    waived: bool = False  # its test is marked xfail
    # The wording that a run file of format 1 stored, which has no coverage.
    text: str = ""
    notes_text: tuple[str, ...] = ()

    @property
    def invalid(self) -> bool:
        return bool(self.case)

    @property
    def excused(self) -> bool:
        """Tell whether the waiver was needed and applies. It covers only speed."""
        return self.waived and self.outcome != "passed" and not self.invalid
