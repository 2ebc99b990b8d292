"""What Markdown and HTML show, whether of a run or of a comparison."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from perfsuite.compare import findings
from perfsuite.compare.comparison import Comparison, Versions
from perfsuite.compare.merging import Merged
from perfsuite.compare.sides import Key, pooled
from perfsuite.hardware.devices import Device
from perfsuite.model.problems import unexplained_failures
from perfsuite.model.runs import ExitStatus, TestProblem
from perfsuite.model.searches import Search
from perfsuite.model.verdicts import PASSING, Case
from perfsuite.report import comparison, text
from perfsuite.report.groups import Group, regression_groups
from perfsuite.report.lines import Line
from perfsuite.units import counted


@dataclass(frozen=True, kw_only=True)
class Digest:
    status: ExitStatus
    cases: Sequence[Case]
    devices: Sequence[Device]
    origin: str  # what was run, or what was compared with what
    failures: Mapping[TestProblem, Sequence[Key]]  # each with the cases of OLD that it lost
    remarks: Sequence[Line]  # errors in red, warnings in yellow, and advice
    skips: Sequence[str]
    searches: Sequence[Search] = ()
    parts: Sequence[Line] = ()  # one for each run of several
    versions: Mapping[str, Versions] = field(default_factory=dict)
    only_old: Sequence[Key] = ()
    unmatched: Sequence[Case] = ()  # OLD's cases that NEW lacks, the lost ones too
    is_comparison: bool = False
    mark_unchecked: bool = True
    omissions: Sequence[str] = ()  # what keeps it from passing, apart from the cases' outcomes
    no_baselines: bool = False
    not_gating: int = 0  # cases whose baselines only inform

    @cached_property
    def groups(self) -> list[Group]:
        return regression_groups(self.cases)

    @cached_property
    def means(self) -> list[findings.ModuleMean]:
        return findings.module_means(self.cases)

    @cached_property
    def faster(self) -> list[Case]:
        return findings.worst_first(c for c in self.cases if c.judgement.verdict == "faster")

    @cached_property
    def changed(self) -> list[Case]:
        return [case for case in self.cases if case.judgement.verdict == "changed"]

    @cached_property
    def unjudged(self) -> list[Case]:
        """List the inconclusive cases, and those that do not pass for being new."""
        return findings.worst_first(
            case
            for case in self.cases
            if case.judgement.verdict == "inconclusive"
            or (case.judgement.verdict == "new" and case.outcome != "passed")
        )

    @cached_property
    def lost(self) -> dict[Key, TestProblem]:
        return {key: problem for problem, keys in self.failures.items() for key in keys}

    @cached_property
    def worst(self) -> list[Case]:
        """List the regressions, or else the cases that were not judged."""
        return findings.worst_first(filter(findings.is_regression, self.cases)) or self.unjudged

    @property
    def qualified(self) -> bool:
        """Tell whether a pass says less than that the baselines held."""
        return bool(self.not_gating or self.groups)

    @cached_property
    def ambiguous_ids(self) -> set[str]:
        return text.on_several_devices(self.cases)

    @property
    def tally(self) -> str:
        return text.tally(self.cases) if self.cases else ""

    @property
    def headline(self) -> str:
        if self.status == ExitStatus.BAD_INPUT:
            return "Error: the results may be incomplete"
        if self.status == ExitStatus.OK and self.no_baselines:
            return f"Measured: {counted(len(self.cases), 'case')}, with no baselines"
        if self.status == ExitStatus.OK:
            return f"Passed: {self._pass()}{self._reservation()}"
        word = "Failed" if self.status == ExitStatus.FAILED else "Undecided"
        why = ", ".join(self._faults())
        if self.status == ExitStatus.UNDECIDED or not why:
            why = ", ".join(filter(None, (why, *self.omissions)))
        return f"{word}: {why}" if why else word

    def _pass(self) -> str:
        if excused := sum(len(group.cases) for group in self.groups):
            return f"{counted(excused, 'regression')} did not gate"
        compared = sum(case.judgement.verdict in PASSING for case in self.cases)
        if not compared and self.searches:
            waived = sum(len(search.cliffs) for search in self.searches)
            found = counted(waived, "waived cliff") if waived else "no cliff"
            return f"{found} in {counted(len(self.searches), 'search')}"
        if compared:
            changed = f", of which {len(self.changed)} changed" if self.changed else ""
            return f"no regression in {counted(compared, 'case')}{changed}"
        if recorded := sum(case.recorded for case in self.cases):
            return f"recorded {counted(recorded, 'baseline')}"
        return "but no case was compared"

    def _reservation(self) -> str:
        if not self.not_gating or self.groups:
            return ""
        if self.not_gating >= sum(case.judgement.verdict != "new" for case in self.cases):
            return ", but no baseline could gate"
        return f", but {counted(self.not_gating, 'baseline')} could not gate"

    def _faults(self) -> Iterator[str]:
        outcome = "failed" if self.status == ExitStatus.FAILED else "skipped"
        kinds = Counter(
            "regression" if findings.is_regression(case) else f"{case.judgement.verdict} case"
            for case in findings.worst_first(self.cases)
            if case.outcome == outcome and not case.excused
        )
        searches = [one for one in self.searches if one.outcome == outcome and not one.excused]
        kinds["cliff"] = sum(len(search.cliffs) for search in searches)
        which = "failed search" if outcome == "failed" else "inconclusive search"
        kinds[which] = sum(not search.cliffs for search in searches)
        kinds["lost case"] = sum(map(len, self.failures.values()))
        kinds["failed test"] = sum(not lost for lost in self.failures.values())
        yield from (counted(count, kind) for kind, count in kinds.items() if count)


def digest_of_runs(merged: Merged) -> Digest:
    run, several = merged.run, len(merged.parts) > 1
    return Digest(
        status=merged.exit_status,
        cases=run.cases,
        devices=run.devices,
        origin="" if several else text.origin(run),
        failures=dict.fromkeys(unexplained_failures(run), ()),
        remarks=[*text.remarks(run), *text.merging_remarks(merged)],
        skips=list(text.skips(run.problems)),
        searches=run.searches,
        parts=list(text.part_lines(merged)),
        omissions=list(text.omissions(run)),
        no_baselines=run.no_baselines,
        not_gating=text.not_gating(run),
    )


def digest_of_comparison(found: Comparison) -> Digest:
    return Digest(
        status=found.exit_status,
        cases=list(found.cases.values()),
        devices=found.new.devices,
        origin=comparison.origin(found),
        failures=comparison.failures(found),
        remarks=list(comparison.remarks(found)),
        skips=list(comparison.other_skips(found)),
        versions=found.versions,
        only_old=[key for key in found.only_old if key not in found.lost],
        unmatched=[pooled(found.old.cases[key]) for key in found.only_old],
        is_comparison=True,
        mark_unchecked=found.new.kind == "runs",
    )
