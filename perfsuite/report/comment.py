"""The Markdown report: a pull-request comment with the regressions first and the rest folded."""

from collections.abc import Collection, Iterator, Sequence

from perfsuite.compare.findings import ModuleMean, worst_first
from perfsuite.model.records import CodeRecord, Record
from perfsuite.model.runs import ExitStatus
from perfsuite.model.searches import Search
from perfsuite.model.verdicts import Case
from perfsuite.report import tables
from perfsuite.report.digest import Digest
from perfsuite.report.failures import further_causes
from perfsuite.report.groups import Group
from perfsuite.report.markdown import (
    Section,
    code,
    code_block,
    document,
    escape,
    fitting,
    table,
    written,
)
from perfsuite.report.reasons import sentence
from perfsuite.report.searches import exhibits, search_colour, search_notes, search_result
from perfsuite.report.unchecked import unchecked_modules, unchecked_remarks
from perfsuite.units import counted

_MAX_CAUSES = 6
_MAX_MODULES_UNFOLDED = 15
# What the groups of regressions share between them, and the least that one gets.
_GROUPS_BYTES, _MIN_GROUP_BYTES = 40_000, 2_000


def markdown_report(digest: Digest) -> str:
    opening = (f"## {digest.headline}", escape(digest.origin), digest.tally)
    return document("\n\n".join(filter(None, opening)), _sections(digest))


def _sections(digest: Digest) -> Iterator[Section]:
    versions = [
        (escape(name), code(", ".join(old)), code(", ".join(new)))
        for name, (old, new) in digest.versions.items()
    ]
    yield table("Versions that differ", ("", "OLD", "NEW"), versions)
    # The means lead an upgrade's report, unless they would push the regressions out of sight.
    means_lead = bool(versions) and len(digest.means) <= _MAX_MODULES_UNFOLDED
    if means_lead:
        yield _means(digest.means, folded=False)
    regressed = sum(len(group.cases) for group in digest.groups)
    yield Section(counted(regressed, "regression"), list(_regressions(digest)))
    yield Section("Tests that failed or lost cases", list(_failures(digest)))
    searches = sorted(digest.searches, key=lambda search: search_colour(search) != "red")
    yield Section("Searches for cliffs", ["\n".join(_search(one)) for one in searches])
    unjudged = [_finding(case, digest) for case in digest.unjudged]
    yield Section(f"{len(unjudged)} not judged", unjudged, folded=digest.status == ExitStatus.OK)
    urgent = [f"- {escape(line.text)}" for line in digest.remarks if line.colour]
    yield Section("Warnings", urgent)
    parts = [f"- {escape(line.text)}" for line in digest.parts]
    yield Section(counted(len(parts), "run"), parts, folded=digest.status == ExitStatus.OK)
    yield from _folded(digest, means_lead)


def _folded(digest: Digest, means_lead: bool) -> Iterator[Section]:
    changed = [_finding(case, digest) for case in digest.changed]
    yield Section(f"{len(changed)} changed", changed, folded=True)
    faster = [_finding(case, digest) for case in digest.faster]
    yield Section(f"{len(faster)} faster", faster, folded=True)
    if not means_lead:
        yield _means(digest.means, folded=True)
    gone = [f"- {code(key.id)} on {code(key.device)}" for key in digest.only_old]
    yield Section(f"{len(gone)} only in OLD", gone, folded=True)
    unchecked = unchecked_remarks(digest.cases, is_short=False) if digest.mark_unchecked else ()
    remarks = (*unchecked, *digest.remarks)
    notes = (*(line.text for line in remarks if not line.colour), *digest.skips)
    yield Section("Notes", [f"- {escape(note)}" for note in notes], folded=True)
    for kind, noun in ((Record, "timed case"), (CodeRecord, "compiled case")):
        if cases := [case for case in digest.cases if isinstance(case.record, kind)]:
            yield _cases(counted(len(cases), noun), cases, digest)


def _means(means: Sequence[ModuleMean], *, folded: bool) -> Section:
    return table(
        "Geometric mean of each module's times",
        ("module", "device", "cases", "change"),
        ((code(m.module), code(m.device), str(m.cases), tables.change(m.ratio)) for m in means),
        right=("cases", "change"),
        folded=folded,
    )


def _regressions(digest: Digest) -> Iterator[str]:
    for group in digest.groups:
        common = group.common_causes
        items = [_finding(case, digest, common) for case in group.cases]
        share = max(_GROUPS_BYTES // len(digest.groups), _MIN_GROUP_BYTES)
        head = _group_heading(group, common) if group.cause or len(digest.groups) > 1 else ""
        yield written(Section("", items, head), max(1, fitting(items, share))) + "\n"


def _group_heading(group: Group, common: Sequence[str]) -> str:
    if group.cause is None:
        return f"#### {len(group.cases)} with no cause in common\n"
    heading = f"#### {len(group.cases)} share a cause: {escape(group.cause)}\n"
    others = _few([cause for cause in common if cause != group.cause])
    return f"{heading}\nIn each: {'; '.join(others)}\n" if others else heading


def _finding(case: Case, digest: Digest, said: Collection[str] = ()) -> str:
    record = case.record
    where = f" on {code(record.device)}" if record.id in digest.ambiguous_ids else ""
    states = "".join(f" ({state})" for state in tables.states(case))
    changed = case.judgement.verdict in ("slower", "faster", "changed")
    causes = _few(further_causes(case, said)) if changed else []
    headline = f"- {code(record.id)}{where} {escape(sentence(case.judgement))}{states}"
    return "\n  - ".join((headline, *causes))


def _few(causes: Sequence[str]) -> list[str]:
    more = len(causes) - _MAX_CAUSES
    return [*map(escape, causes[:_MAX_CAUSES]), *([f"_and {more} more_"] if more > 0 else [])]


def _failures(digest: Digest) -> Iterator[str]:
    for problem, lost in digest.failures.items():
        what = "failed" if problem.outcome == "failed" else "was skipped"
        loss = f", which lost {counted(len(lost), 'case')} of OLD" if lost else ""
        yield f"- {code(problem.test)} {what}{loss}: {escape(problem.reason)}"


def _search(search: Search) -> Iterator[str]:
    where = f" on {code(search.device)}" if search.device else ""
    waived = " (waived)" if search.excused else ""
    yield f"- {code(search.test)}{where} {escape(search_result(search))}{waived}"
    for headline, details, case in exhibits(search):
        yield f"  - {escape(headline)}"
        yield from (f"    - {escape(detail)}" for detail in details)
        yield from (f"      {line}" for line in (code_block(case) if case else ()))
    yield from (f"  - {escape(note)}" for note in search_notes(search))


def _cases(title: str, cases: Sequence[Case], digest: Digest) -> Section:
    _, *figures, _ = tables.headings(cases[0])
    said_once = unchecked_modules(cases)

    def row(case: Case) -> tuple[str, ...]:
        verdict = escape(tables.labelled_verdict(case, digest.mark_unchecked, said_once))
        return (
            code(case.record.id),
            code(case.record.device),
            *(cell if cell == "-" else escape(cell) for cell in tables.figures(case)),
            verdict,
        )

    # The worst come first, since the end may be cut off.
    rows = map(row, worst_first(sorted(cases, key=lambda case: case.record.device)))
    right = set(figures) - set(tables.LEFT_ALIGNED)
    return table(title, ("case", "device", *figures, "verdict"), rows, right=right, folded=True)
