"""What an update would have recorded of a run, and what it would have refused."""

from collections.abc import Callable
from dataclasses import dataclass

from perfsuite.core.baselines import Baseline, CodeBaseline
from perfsuite.core.gate import Case, Policy
from perfsuite.core.mishaps import own_mishaps
from perfsuite.core.records import Subject
from perfsuite.core.rejudging import rejudge
from perfsuite.core.runs import ExitStatus, Run, exit_status


@dataclass(frozen=True)
class Acceptance:
    run: Run  # as judged against the baselines of today

    @property
    def recorded(self) -> list[Case]:
        return [case for case in self.run.cases if case.recorded]

    @property
    def refused(self) -> list[Case]:
        return [c for c in self.run.cases if c.outcome != "passed" or c.body == "raised"]

    @property
    def exit_status(self) -> ExitStatus:
        if any(case.body == "raised" and not case.waived for case in self.run.cases):
            return ExitStatus.FAILED
        return exit_status(self.run)


def judge_for_update(
    run: Run, baseline_of: Callable[[Subject], Baseline | CodeBaseline | None], policy: Policy
) -> Acceptance:
    cases = tuple(rejudge(case, baseline_of(case.record), policy) for case in run.cases)
    return Acceptance(Run(cases, tuple(own_mishaps(run)), interrupted=run.interrupted))
