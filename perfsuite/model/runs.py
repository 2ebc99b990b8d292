"""Everything that one run found."""

from datetime import UTC, datetime
from enum import IntEnum
from typing import Literal

import msgspec

from perfsuite.hardware.devices import Device
from perfsuite.model.records import Record
from perfsuite.model.searches import Search
from perfsuite.model.verdicts import Case
from perfsuite.schema import Plain

# "pytest": it stopped by itself, and only its output says why.
# "writing": that comes after measuring, so it casts no doubt on the cases.
ErrorKind = Literal["input", "pytest", "writing"]


class TestProblem(Plain, frozen=True):
    """A test that failed, or a performance test or a whole module that was skipped."""

    __test__ = False  # for pytest, which collects by name

    test: str
    outcome: Literal["failed", "skipped"]
    reason: str
    by_verdict: bool = False  # the reason is a case's verdict, not an error of the test's own
    by_search: bool = False  # the reason is what its search for cliffs found
    by_error: bool = False  # the reason is one of the run's errors


class SkippedCase(Plain, frozen=True):
    """A case that has a baseline of the user's, and whose test was selected but skipped."""

    id: str
    lacked_gpu: bool = False  # the baseline is a GPU's, and this machine has none


class Run(Plain, frozen=True):
    cases: tuple[Case, ...]
    problems: tuple[TestProblem, ...] = msgspec.field(default=(), name="mishaps")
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
    skipped_cases: tuple[SkippedCase, ...] = ()
    no_baselines: bool = False  # it was meant to measure without any
    error_kind: ErrorKind = "input"  # another only if all its errors are of that kind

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
    def judged_nothing(self) -> bool:
        """Tell whether no slowdown could have failed it, and it recorded nothing either."""
        return not self.searches and not any(
            case.judgement.verdict != "new" or case.bounded or case.recorded or self.no_baselines
            for case in self.cases
        )

    @property
    def strict_failure(self) -> str | None:
        """Say why a strict run fails as a whole, whatever its tests did."""
        if self.strict and self.lacked_gpu:
            return "some tests need a GPU, and none was found"
        if self.strict and not (self.cases or self.searches):
            return "no case was judged"
        if self.strict and self.skipped_cases:
            return "some tests that have baselines were skipped"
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
    outcomes = {case.outcome for case in run.cases if not case.excused}
    outcomes |= {search.outcome for search in run.searches if not search.excused}
    if "failed" in outcomes or any(problem.outcome == "failed" for problem in run.problems):
        return ExitStatus.FAILED
    if run.interrupted:
        return ExitStatus.UNDECIDED
    if run.strict_failure:
        return ExitStatus.FAILED
    if "skipped" in outcomes or run.skipped_cases or run.judged_nothing:
        return ExitStatus.UNDECIDED
    return ExitStatus.OK
