"""What a run's tests did, apart from what the baselines of that day made of them."""

from collections.abc import Iterator
from itertools import accumulate, chain

from perfsuite.model.runs import Run, TestProblem
from perfsuite.model.verdicts import Case


def id_of_test(case: Case) -> str:
    return f"{case.record.module}::{case.record.test}"


def possible_tests(case_id: str) -> Iterator[str]:
    """List the folders, module and tests that an id could lie in: classes and names add `::`."""
    module, *rest = case_id.split("::")
    *folders, _ = accumulate(module.split("/"), "{}/{}".format)
    return chain(folders, accumulate(rest, "{}::{}".format, initial=module))


def unexplained_failures(run: Run) -> list[TestProblem]:
    """List the failed tests of which the cases' verdicts and the searches do not tell all."""
    judged = {id_of_test(case) for case in run.cases if case.outcome == "failed"}
    searched = {search.test for search in run.searches if search.outcome == "failed"}
    return [
        problem
        for problem in run.problems
        if problem.outcome == "failed"
        and not (problem.by_verdict and problem.test in judged)
        and not (problem.by_search and problem.test in searched)
    ]


def own_problems(run: Run) -> list[TestProblem]:
    """List the tests that would fail or be skipped against any baselines."""
    # A missed `assert_faster` is a verdict too, but it raises in the body whatever the baseline.
    raised = {id_of_test(case) for case in run.cases if case.body == "raised"}
    found = [
        problem for problem in run.problems if not problem.by_verdict or problem.test in raised
    ]
    # A verdict outranks a skip, so the run does not list every test that skipped part of the way.
    listed = {problem.test for problem in found}
    unfinished = dict.fromkeys(id_of_test(case) for case in run.cases if case.body == "skipped")
    why = "it skipped itself before its end"
    return found + [TestProblem(test, "skipped", why) for test in unfinished if test not in listed]
