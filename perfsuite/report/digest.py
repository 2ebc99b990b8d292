"""What Markdown and HTML show, whether of a run or of a comparison."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from perfsuite.core import findings
from perfsuite.core.comparison import Comparison, Versions
from perfsuite.core.devices import Device
from perfsuite.core.gate import Case
from perfsuite.core.merging import Merged
from perfsuite.core.mishaps import unexplained_failures
from perfsuite.core.runs import ExitStatus, Mishap
from perfsuite.core.searches import Search
from perfsuite.core.sides import Key
from perfsuite.core.units import counted
from perfsuite.report import comparison, text
from perfsuite.report.lines import Line


@dataclass(frozen=True, kw_only=True)
class Digest:
    status: ExitStatus
    cases: Sequence[Case]
    devices: Sequence[Device]
    origin: str  # what was run, or what was compared with what
    failures: Mapping[Mishap, Sequence[Key]]  # each with the cases of OLD that it lost
    remarks: Sequence[Line]  # errors in red, warnings in yellow, and advice
    skips: Sequence[str]
    searches: Sequence[Search] = ()
    parts: Sequence[Line] = ()  # one for each run of several
    versions: Mapping[str, Versions] = field(default_factory=dict)
    only_old: Sequence[Key] = ()
    is_comparison: bool = False
    mark_unchecked: bool = True

    @cached_property
    def groups(self) -> list[findings.Group]:
        return findings.regression_groups(self.cases)

    @cached_property
    def means(self) -> list[findings.ModuleMean]:
        return findings.module_means(self.cases)

    @cached_property
    def faster(self) -> list[Case]:
        return findings.gravest_first(c for c in self.cases if c.judgement.verdict == "faster")

    @cached_property
    def unjudged(self) -> list[Case]:
        """List the inconclusive cases, and those that fail for being new."""
        return findings.gravest_first(
            case
            for case in self.cases
            if case.judgement.verdict == "inconclusive"
            or (case.judgement.verdict == "new" and case.outcome == "failed")
        )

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
        if self.status == ExitStatus.OK:
            return f"Passed: {self._pass()}"
        word = "Failed" if self.status == ExitStatus.FAILED else "Undecided"
        why = ", ".join(self._faults())
        return f"{word}: {why}" if why else word

    def _pass(self) -> str:
        if excused := sum(len(group.cases) for group in self.groups):
            return f"{counted(excused, 'regression')} did not gate"
        compared = sum(case.judgement.verdict in ("same", "faster") for case in self.cases)
        if not compared and self.searches:
            waived = sum(len(search.cliffs) for search in self.searches)
            found = counted(waived, "waived cliff") if waived else "no cliff"
            return f"{found} in {counted(len(self.searches), 'search')}"
        if not compared:
            return "but no case was compared with a baseline"
        return f"no regression in {counted(compared, 'case')}"

    def _faults(self) -> Iterator[str]:
        outcome = "failed" if self.status == ExitStatus.FAILED else "skipped"
        kinds = Counter(
            "regression" if findings.is_regression(case) else f"{case.judgement.verdict} case"
            for case in findings.gravest_first(self.cases)
            if case.outcome == outcome and not case.waived
        )
        searches = [one for one in self.searches if one.outcome == outcome and not one.waived]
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
        skips=list(text.skips(run.mishaps)),
        searches=run.searches,
        parts=list(text.part_lines(merged)),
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
        is_comparison=True,
        mark_unchecked=found.new.kind == "runs",
    )
