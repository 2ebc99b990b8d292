"""Measures the commits that a bisection asks for."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from perfsuite.ab import git, provenance
from perfsuite.ab.interleave import in_doubt, interleave, judged, with_settings
from perfsuite.ab.variant import DoesNotRunError, Variant
from perfsuite.ab.workspace import Workspace
from perfsuite.compare.bisection import Bisection, Commit, Mark, Outcome, Step, bounds, next_place
from perfsuite.compare.comparison import Comparison
from perfsuite.compare.sides import Key
from perfsuite.errors import InputError
from perfsuite.judge.gate import Policy
from perfsuite.model.problems import id_of_test
from perfsuite.model.runs import ExitStatus
from perfsuite.model.verdicts import PASSING, Case
from perfsuite.report.failures import headline
from perfsuite.units import counted

# Enough to start on, since the answer is confirmed afresh.
_PAIRS_TO_START, _MAX_PROCESSES_A_STEP = 2, 3


def resolve_ends(root: Path, good_ref: str, bad_ref: str) -> tuple[Commit, Commit]:
    if good_ref.startswith("-") or bad_ref.startswith("-"):
        raise InputError("Give GOOD and BAD before the arguments for pytest.")
    good, bad = git.resolve(root, good_ref), git.resolve(root, bad_ref)
    base = git.merge_base(root, good.id, bad.id)
    if good == bad:
        raise InputError(f"{good_ref!r} and {bad_ref!r} are the same commit.")
    if base == bad:
        raise InputError(f"{bad_ref!r} comes before {good_ref!r}: give GOOD first, and then BAD.")
    if base != good:
        hint = f"try their merge base, {base.short}" if base else "they share no history here"
        raise InputError(f"{good_ref!r} is not an ancestor of {bad_ref!r}: {hint}.")
    return good, bad


class Bisector:
    def __init__(self, workspace: Workspace, good: Commit, bad: Commit, policy: Policy) -> None:
        self._workspace, self._good, self._bad, self._policy = workspace, good, bad, policy
        self._sides: dict[Commit, Variant] = {}
        self._steps: dict[Commit, Step] = {}
        self._cases: dict[Key, Case] = {}  # those that are slower in BAD

    def run(self) -> Bisection:
        old, new = self._side(self._good), self._side(self._bad)
        first = interleave(old, new, self._policy, pairs_to_confirm=_PAIRS_TO_START)
        if first.new.errors:
            raise DoesNotRunError(new.name, first.new.errors[0].removesuffix("."))
        self._policy = with_settings(self._policy, new)
        # One that misses a bound of its own in GOOD would be slow in every commit.
        always = _slower(judged(old.runs, old.runs, self._policy))
        self._cases = {key: case for key, case in _slower(first).items() if key not in always}
        if not self._cases or provenance.doubts(old, new):
            clear = first.exit_status == ExitStatus.OK
            return self._found("not slower" if clear else "undecided", first)
        self._workspace.say(f"{new.name} is slower in {counted(len(self._cases), 'case')}.")
        self._workspace.build_trusted = self._workspace.build is not None
        found = self._search(self._good, self._bad)
        last = (found.merges or found.suspects[-1:] or [self._bad])[0]  # on the main line
        rest = _slower(judged(self._side(last).runs, new.runs, self._policy))
        unexplained = {key.id: rest[key].judgement for key in self._cases if key in rest}
        return dataclasses.replace(found, steps=list(self._steps.values()), unexplained=unexplained)

    @property
    def _tests(self) -> set[str]:
        return set(map(id_of_test, self._cases.values()))

    def _side(self, commit: Commit) -> Variant:
        if commit not in self._sides:
            side = Variant(self._workspace, commit.short, commit.id)
            side.prepare(prefer_own_packages=True)
            side.borrow_tests()
            self._sides[commit] = side
        return self._sides[commit]

    def _search(self, start: Commit, end: Commit) -> Bisection:
        line = git.line_between(self._workspace.tree, start, end)
        marks: dict[int, Mark] = {0: "good", len(line) - 1: "slow"}
        while True:
            while (place := next_place(marks)) is not None:
                marks[place] = self._step(start, line[place])
            low, high = bounds(marks)
            self._workspace.say(f"Checking {line[high].short} against {line[low].short}")
            across = self._across(line[low], line[high])
            if _slower(across):
                break
            # Either a step was misled by one odd process, which more have now outweighed...
            inner = (place for place in (low, high) if 0 < place < len(line) - 1)
            marks |= {place: self._step(start, line[place]) for place in inner}
            if bounds(marks) != (low, high):
                continue
            # ...or the machine is too noisy to tell, or the time has crept up.
            if any(case.judgement.verdict == "inconclusive" for case in across.cases.values()):
                return self._found("undecided", across, line[low + 1 : high + 1])
            return self._creep(line, marks)
        suspects = line[low + 1 : high + 1]
        if len(suspects) > 1:
            return self._found("range", across, suspects)
        return self._within_merge(line[low], self._found("commit", across, suspects))

    def _found(
        self, outcome: Outcome, evidence: Comparison, suspects: Sequence[Commit] = ()
    ) -> Bisection:
        return Bisection(outcome, self._good, self._bad, evidence, suspects)

    def _across(self, before: Commit, after: Commit) -> Comparison:
        found = interleave(self._side(before), self._side(after), self._policy, self._tests)
        cases = {key: case for key, case in found.cases.items() if key in self._cases}
        return dataclasses.replace(found, cases=cases)

    def _creep(self, line: Sequence[Commit], marks: dict[int, Mark]) -> Bisection:
        """Find the shortest stretch, among those measured, over which it does get slower."""
        last_good, high = bounds(marks)
        after = self._side(line[high]).runs
        clearly_faster = (
            place
            for place, mark in marks.items()
            if place < last_good
            and mark == "good"
            and _slower(judged(self._side(line[place]).runs, after, self._policy))
        )
        low = max(clearly_faster, default=0)
        for start, end in ((low, high), (0, len(line) - 1)):
            if _slower(across := self._across(line[start], line[end])):
                return self._found("creep", across, line[start + 1 : end + 1])
        return self._found("undecided", across)

    def _within_merge(self, before: Commit, found: Bisection) -> Bisection:
        """Search a merged branch against its own fork, since it lacks what came after that."""
        merge, root = found.suspects[0], self._workspace.tree
        for tip in (git.resolve(root, parent) for parent in merge.parents if parent != before.id):
            fork = git.merge_base(root, before.id, tip.id)
            if fork and fork != tip and self._step(fork, tip) == "slow":
                inner = self._search(fork, tip)
                if inner.outcome != "undecided":
                    return dataclasses.replace(inner, merges=(merge, *inner.merges))
        return found

    def _step(self, start: Commit, commit: Commit) -> Mark:
        """Judge a commit against the rounds that `start` already has."""
        try:
            old, new = self._side(start), self._side(commit)
            for side in (old, new):
                if not side.runs:
                    side.measure(self._tests)
            while True:
                step, unsure = self._read(commit, old, new)
                if not unsure or len(new.runs) >= _MAX_PROCESSES_A_STEP:
                    break
                new.measure(self._tests)
        except DoesNotRunError as error:
            step = Step(commit, "skipped", error.why)
        self._steps[commit] = step
        self._workspace.say(f"{commit.short} is {step.mark}: {step.reason}")
        return step.mark

    def _read(self, commit: Commit, old: Variant, new: Variant) -> tuple[Step, bool]:
        """Return what a commit's runs say, and whether another process should be asked."""
        if doubts := provenance.doubts(old, new):
            return Step(commit, "skipped", doubts[0].removesuffix(".")), False
        found = judged(old.runs, new.runs, self._policy)
        cases = [found.cases[key] for key in self._cases if key in found.cases]
        if slower := [case for case in cases if case.judgement.verdict == "slower"]:
            return Step(commit, "slow", headline(slower[0])), all(map(_is_near, slower))
        unsure = any(map(in_doubt, cases))
        unfit = [case for case in cases if case.judgement.verdict not in PASSING]
        if len(cases) == len(self._cases) and not unfit:
            return Step(commit, "good", headline(cases[0])), unsure
        whys = (
            *found.new.errors,
            *(
                f"{problem.test} {problem.outcome}: {problem.reason}"
                for problem in found.new.problems
            ),
            *map(headline, unfit),
            "it lacks a case that is slower in BAD",
        )
        return Step(commit, "skipped", whys[0].removesuffix(".")), unsure


def _slower(found: Comparison) -> dict[Key, Case]:
    return {
        key: case
        for key, case in found.cases.items()
        if case.judgement.verdict == "slower" and not case.waived and key not in found.only_new
    }


def _is_near(case: Case) -> bool:
    """A step is confirmed afresh at the end, so a wide margin needs no more rounds."""
    interval, tolerance = case.judgement.interval, case.judgement.tolerance
    return in_doubt(case) and not (interval and tolerance and interval[0] > 1 + tolerance)
