"""The report of `bisect`, as text and as JSON."""

from collections.abc import Iterator

from perfsuite.compare.bisection import Bisection, Commit
from perfsuite.model.verdicts import Case
from perfsuite.report.comparison import comparison_text
from perfsuite.report.failures import cause_lines, headline
from perfsuite.report.lines import Line, joined
from perfsuite.report.reasons import sentence
from perfsuite.report.rows import as_json, row_for
from perfsuite.units import counted

_OPENINGS = {
    "range": "The first slow commit is one of {}, and all but the last had to be skipped:",
    "creep": "The time creeps past the tolerance over {}:",
    "undecided": "The search led to {}, where noise kept it from confirming a slowdown:",
}


def bisection_json(found: Bisection) -> str:
    def named(commit: Commit) -> dict[str, str]:
        return {"commit": commit.id, "subject": commit.subject}

    return as_json(
        "bisection",
        {
            "outcome": found.outcome,
            "commits": list(map(named, found.suspects)),
            "merges": list(map(named, found.merges)),
            "cases": [vars(row_for(case)) for case in found.comparison.cases.values()],
            "steps": [
                named(step.commit) | {"mark": step.mark, "reason": step.reason}
                for step in found.steps
            ],
            "warnings": [*found.comparison.doubts, *_unexplained(found)],
            "exit_status": int(found.exit_status),
        },
    )


def bisection_text(found: Bisection) -> list[Line]:
    if not found.suspects:
        how = "is not" if found.outcome == "not slower" else "could not be shown to be"
        verdict = f"{found.bad.short} {how} slower than {found.good.short}, so no commit is named."
        return joined(comparison_text(found.comparison), [Line(verdict, "yellow")])
    shown = "inconclusive" if found.outcome == "undecided" else "slower"
    cases = [case for case in found.comparison.cases.values() if case.judgement.verdict == shown]
    return joined(
        list(_answer(found)),
        [line for case in cases for line in _finding(case)],
        [Line(text, "yellow") for text in _unexplained(found)],
    )


def _answer(found: Bisection) -> Iterator[Line]:
    last = found.suspects[-1]
    if found.outcome == "commit":
        yield Line(f"The first slow commit is {last.short} {last.subject}", "red")
        if len(last.parents) > 1:
            yield Line("It is a merge, and its branch was not found to be slower by itself.")
    else:
        yield Line(_OPENINGS[found.outcome].format(counted(len(found.suspects), "commit")), "red")
        reasons = {step.commit: step.reason for step in found.steps if step.mark == "skipped"}
        for commit in found.suspects:
            yield Line(f"  {commit.short} {commit.subject}")
            if commit in reasons:
                yield Line(f"    skipped: {reasons[commit]}")
    for merge in reversed(found.merges):
        yield Line(f"That came in with {merge.short} {merge.subject}")


def _finding(case: Case) -> list[Line]:
    return [Line(headline(case), "red"), *map(Line, cause_lines(case))]


def _unexplained(found: Bisection) -> Iterator[str]:
    for case_id, judgement in found.unexplained.items():
        yield f"After that, by {found.bad.short}, {case_id} {sentence(judgement)}"
    if found.unexplained:
        start = (found.merges or found.suspects[-1:])[0]
        yield f"To find the rest: perfsuite bisect {start.short} {found.bad.short}"
