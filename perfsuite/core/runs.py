"""Everything that one run found."""

from datetime import UTC, datetime
from enum import IntEnum
from typing import Literal

from perfsuite.core.devices import Device
from perfsuite.core.gate import Case
from perfsuite.core.plain import Plain
from perfsuite.core.records import Record
from perfsuite.core.searches import Search


class Mishap(Plain, frozen=True):
    """A test that failed, or a performance test or a whole module that was skipped."""

    test: str
    outcome: Literal["failed", "skipped"]
    reason: str
    by_verdict: bool = False  # the reason is a case's verdict, not an error of the test's own


class Run(Plain, frozen=True):
    cases: tuple[Case, ...]
    mishaps: tuple[Mishap, ...] = ()
    errors: tuple[str, ...] = ()  # bad input and bad files, which are not regressions
    devices: tuple[Device, ...] = ()
    strict: bool = False
    lacked_gpu: bool = False  # some test needed one
    interrupted: bool = False
    started: str | None = None  # ISO 8601, UTC
    commit: str | None = None
    dirty: bool = False  # tracked files differed from the commit
    perfsuite: str | None = None  # the version that ran
    searches: tuple[Search, ...] = ()

    @property
    def timings(self) -> list[Record]:
        return [case.record for case in self.cases if isinstance(case.record, Record)]

    @property
    def started_at(self) -> datetime | None:
        try:
            started = datetime.fromisoformat(self.started or "")
            # Older releases of pytest-benchmark write UTC without saying so.
            return started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            return None

    @property
    def short_commit(self) -> str | None:
        return self.commit and self.commit[:10] + (" with local changes" if self.dirty else "")

    @property
    def strict_failure(self) -> str | None:
        """Say why a strict run fails as a whole, whatever its tests did."""
        if self.strict and self.lacked_gpu:
            return "some tests need a GPU, and none was found"
        if self.strict and not (self.cases or self.searches):
            return "no case was judged"
        return None


def oldest_first(run: Run) -> datetime:
    """A key to sort by. A run that does not say when it ran counts as the oldest."""
    return run.started_at or datetime.min.replace(tzinfo=UTC)


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNDECIDED = 3


def exit_status(run: Run) -> ExitStatus:
    if run.errors:
        return ExitStatus.BAD_INPUT
    outcomes = {case.outcome for case in run.cases if not case.waived}
    outcomes |= {search.outcome for search in run.searches if not search.waived}
    if "failed" in outcomes or any(mishap.outcome == "failed" for mishap in run.mishaps):
        return ExitStatus.FAILED
    if run.interrupted:
        return ExitStatus.UNDECIDED
    if run.strict_failure:
        return ExitStatus.FAILED
    if "skipped" in outcomes or not (run.cases or run.searches):
        return ExitStatus.UNDECIDED
    return ExitStatus.OK
