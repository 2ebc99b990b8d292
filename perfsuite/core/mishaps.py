"""What a run's tests did, apart from what the baselines of that day made of them."""

from collections.abc import Iterator
from itertools import accumulate, chain

from perfsuite.core.gate import Case
from perfsuite.core.runs import Mishap, Run


def id_of_test(case: Case) -> str:
    return f"{case.record.module}::{case.record.test}"


def possible_tests(case_id: str) -> Iterator[str]:
    """List the folders, module and tests that an id could lie in: classes and names add `::`."""
    module, *rest = case_id.split("::")
    *folders, _ = accumulate(module.split("/"), "{}/{}".format)
    return chain(folders, accumulate(rest, "{}::{}".format, initial=module))


def unexplained_failures(run: Run) -> list[Mishap]:
    """List the failed tests of which the cases' verdicts and the searches do not tell all."""
    judged = {id_of_test(case) for case in run.cases if case.outcome == "failed"}
    searched = tuple(f"{search.test} {search.reason}" for search in run.searches)
    failed = (m for m in run.mishaps if m.outcome == "failed" and not m.reason.startswith(searched))
    return [mishap for mishap in failed if not (mishap.by_verdict and mishap.test in judged)]


def own_mishaps(run: Run) -> list[Mishap]:
    """List the tests that would fail or be skipped against any baselines."""
    # A missed `assert_faster` is a verdict too, but it raises in the body whatever the baseline.
    raised = {id_of_test(case) for case in run.cases if case.body == "raised"}
    found = [mishap for mishap in run.mishaps if not mishap.by_verdict or mishap.test in raised]
    # A verdict outranks a skip, so the run does not list every test that skipped part of the way.
    listed = {mishap.test for mishap in found}
    unfinished = dict.fromkeys(id_of_test(case) for case in run.cases if case.body == "skipped")
    why = "it skipped itself before its end"
    return found + [Mishap(test, "skipped", why) for test in unfinished if test not in listed]
