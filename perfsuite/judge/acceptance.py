"""What an update would have recorded of a run, and what it would have refused."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from perfsuite.judge.gate import Policy
from perfsuite.judge.rejudging import rejudge
from perfsuite.model.baselines import Baseline, CodeBaseline
from perfsuite.model.problems import own_problems
from perfsuite.model.records import Subject
from perfsuite.model.runs import ExitStatus, Run, exit_status
from perfsuite.model.verdicts import Case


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
    run: Run,
    baseline_of: Callable[[Subject], Baseline | CodeBaseline | None],
    policy: Policy,
    *,
    asked: bool = True,
) -> Acceptance:
    """`asked` is False if the user named no kinds. An unproven slowdown is then left alone."""

    def judged(case: Case) -> Case:
        case = rejudge(case, baseline_of(case.record), policy)
        own = case.judgement.code == "unproven" and not case.shipped_baseline
        return replace(case, recorded=False) if own and not asked else case

    cases = tuple(map(judged, run.cases))
    return Acceptance(Run(cases, tuple(own_problems(run)), interrupted=run.interrupted))
