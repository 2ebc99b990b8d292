"""What a run's tests did, apart from what the baselines of that day made of them."""

from collections.abc import Iterator
from itertools import accumulate

from perfsuite.core.gate import Case
from perfsuite.core.runs import Mishap, Run


def id_of_test(case: Case) -> str:
    return f"{case.record.module}::{case.record.test}"


def possible_tests(case_id: str) -> Iterator[str]:
    """List the tests that a case's id could belong to, since classes and names both add `::`."""
    return accumulate(case_id.split("::"), "{}::{}".format)


def own_mishaps(run: Run) -> list[Mishap]:
    """List the tests that would fail or be skipped against any baselines."""
    by_verdict = {
        id_of_test(case): case
        for case in run.cases
        if case.outcome == "failed" and case.body != "raised"
    }
    # A verdict's message opens with the case's id, and that of a failed teardown does not.
    found = [
        mishap
        for mishap in run.mishaps
        if not (mishap.test in by_verdict and mishap.reason.startswith(mishap.test))
    ]
    # A verdict outranks a skip, so the run does not list every test that skipped part of the way.
    listed = {mishap.test for mishap in found}
    unfinished = dict.fromkeys(id_of_test(case) for case in run.cases if case.body == "skipped")
    why = "it skipped itself before its end"
    return found + [Mishap(test, "skipped", why) for test in unfinished if test not in listed]
