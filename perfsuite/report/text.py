"""The report for a terminal: one row a case, then what needs attention."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import get_args

from msgspec.structs import replace

from perfsuite.compare.merging import Merged
from perfsuite.compare.sides import key_of
from perfsuite.model.problems import unexplained_failures
from perfsuite.model.records import CodeRecord
from perfsuite.model.runs import ExitStatus, Run, TestProblem, exit_status
from perfsuite.model.verdicts import Case, Verdict
from perfsuite.report.counters import counter_sections
from perfsuite.report.failures import cause_lines, headline
from perfsuite.report.groups import Group, regression_groups
from perfsuite.report.lines import Line, colour_of, joined
from perfsuite.report.overview import case_sections, closing_remarks
from perfsuite.report.repeats import few_of_each
from perfsuite.report.searches import search_lines
from perfsuite.report.selection import Selection, select
from perfsuite.report.tables import slow_part
from perfsuite.report.unchecked import unchecked_remarks
from perfsuite.units import counted, first_few

_MAX_LISTED = 10
_ENDINGS = {
    ExitStatus.OK: ("passed", None),
    ExitStatus.FAILED: ("failed", "red"),
    ExitStatus.BAD_INPUT: ("had an error", "red"),
    ExitStatus.UNDECIDED: ("is undecided", "yellow"),
}


def text_report(run: Run, *, every_row: bool = True) -> list[Line]:
    return joined(*_sections(run, every_row))


def merged_text(merged: Merged, *, every_row: bool = True) -> list[Line]:
    parts = [*part_lines(merged), *merging_remarks(merged)]
    return joined(*_sections(merged.run, every_row), parts)


def _sections(run: Run, every_row: bool) -> Iterator[list[Line]]:
    chosen = select(run.cases, every_row=every_row)
    yield from case_sections(run.cases, chosen)
    yield from counter_sections(_with_few_counters(run, chosen))
    yield from map(search_lines, run.searches)
    yield list(shared_causes(regression_groups(run.cases))) if chosen.is_short else []
    yield [*_findings(run, chosen), *_failed_tests(run, every_row)]
    yield [Line(text, "yellow") for text in skips(run.problems, whole=every_row)]
    yield [
        *unchecked_remarks(run.cases, is_short=chosen.is_short),
        *remarks(run),
        *closing_remarks(run.cases, chosen),
        *([Line(tally(run.cases))] if run.cases else []),
    ]


def _with_few_counters(run: Run, chosen: Selection) -> Run:
    many = sum(bool(record.facts.counters) for record in run.timings) > _MAX_LISTED
    return replace(run, cases=tuple(chosen.rows)) if many else run


def shared_cause(group: Group) -> Line:
    return Line(f"{len(group.cases)} regressions share a cause: {group.cause}")


def shared_causes(groups: Iterable[Group]) -> Iterator[Line]:
    shared = sorted((one for one in groups if one.cause), key=lambda one: -len(one.cases))
    yield from map(shared_cause, shared[:_MAX_LISTED])
    if rest := shared[_MAX_LISTED:]:
        yield Line(f"  and {counted(len(rest), 'more shared cause')}")


def origin(run: Run) -> str:
    started = f"at {run.started_at:%Y-%m-%d %H:%M:%S} UTC" if run.started_at else ""
    facts = (started, run.commit and f"on commit {run.short_commit}")
    return f"Run {' '.join(filter(None, facts))}." if any(facts) else ""


def part_lines(merged: Merged) -> Iterator[Line]:
    """Say how each run of several ended, so that none can fail or come back empty unseen."""
    if len(merged.parts) == 1:
        return
    for name, run in merged.parts_by_gravity:
        models = {record.device for record in run.timings} | {s.device for s in run.searches}
        ending, colour = _ENDINGS[exit_status(run)]
        facts = [
            counted(len(run.cases), "case"),
            counted(len(run.searches), "search") if run.searches else "",
            f"timed on {' and '.join(sorted(models))}" if models else "none timed",
            "no GPU was found" if run.lacked_gpu else "",
            *omissions(run),
            "under --perf-strict" if run.strict else "",
        ]
        yield Line(f"{name} {ending}: {', '.join(filter(None, facts))}.", colour)


def omissions(run: Run) -> Iterator[str]:
    """List what keeps a run from passing, apart from its cases' outcomes."""
    if run.interrupted:
        yield "it stopped early"
    if run.skipped_cases:
        yield f"skipped {counted(len(run.skipped_cases), 'case')} with baselines"
    if run.judged_nothing:
        yield "no case was judged"


def merging_remarks(merged: Merged) -> Iterator[Line]:
    commits = sorted({run.short_commit or "" for run in merged.parts.values()} - {""})
    if len(commits) > 1:
        yield Line(f"The runs are of different commits: {first_few(commits)}.", "yellow")


def on_several_devices(cases: Iterable[Case]) -> set[str]:
    return {name for name, count in Counter(c.record.id for c in cases).items() if count > 1}


def finding(case: Case, ambiguous: Collection[str], said: Collection[str] = ()) -> Iterator[Line]:
    where = f"On {case.record.device}, " if case.record.id in ambiguous else ""
    yield Line(where + headline(case), colour_of(case))
    if case.judgement.verdict in ("slower", "faster", "changed"):
        yield from map(Line, cause_lines(case, said))


def tally(cases: Sequence[Case]) -> str:
    verdicts = Counter(case.judgement.verdict for case in cases)
    counts = (f"{verdicts[name]} {name}" for name in get_args(Verdict) if verdicts[name])
    return f"{counted(len(cases), 'case')}: {', '.join(counts)}."


def _findings(run: Run, chosen: Selection) -> Iterator[Line]:
    plain_additions, ambiguous = 0, on_several_devices(run.cases)
    for case in (one for one in chosen.rows if key_of(one) in chosen.explained):
        verdict = case.judgement.verdict
        if verdict == "same" or (verdict == "new" and case.outcome == "passed"):
            continue
        if verdict == "new" and not case.judgement.causes:
            plain_additions += 1  # a strict run with no baselines would repeat the whole table
            if plain_additions > _MAX_LISTED:
                continue
        yield from finding(case, ambiguous)


def _failed_tests(run: Run, whole: bool) -> Iterator[Line]:
    for shown, rest in few_of_each(unexplained_failures(run), lambda one: one.reason, whole=whole):
        for problem in shown:
            why = "" if problem.by_error else f": {problem.reason}"
            yield Line(f"{problem.test} failed{why}", "red")
        yield from similar_tests(len(rest))


def similar_tests(count: int) -> list[Line]:
    return [Line(f"  and {count} more tests, for similar reasons", "red")] if count else []


def skips(problems: Iterable[TestProblem], *, whole: bool = True) -> Iterator[str]:
    reasons = Counter(problem.reason for problem in problems if problem.outcome == "skipped")
    for shown, rest in few_of_each(sorted(reasons), str, whole=whole):
        yield from (f"Skipped {counted(reasons[one], 'test')}: {one}" for one in shown)
        if rest:
            yield f"  and {sum(reasons[one] for one in rest)} more tests, for similar reasons"


def passing_remarks(cases: Iterable[Case]) -> Iterator[str]:
    """Count the cases that passed although they read over their tolerance."""
    passed = [case.judgement for case in cases if not case.recorded]
    parts = Counter(slow_part(one) for one in passed if one.code == "slow_machine")
    for part, count in sorted(parts.items()):
        name = "host link" if part == "link" else part
        yield (
            f"Passed {counted(count, 'case')} that slowed only as much as the {name} has: "
            f"see the rows marked slow {part}."
        )
    if busy := sum(one.code == "busy_host" for one in passed):
        yield (
            f"Passed {counted(busy, 'case')} on the quickest rounds alone: "
            "see the rows marked busy host."
        )
    if unproven := sum(one.code == "unproven" for one in passed):
        yield (
            f"Passed {counted(unproven, 'case')} with a slowdown that is unproven: see the rows so "
            "marked. perfsuite ab can settle it, by timing both versions on one GPU."
        )


def _baseline_lacks_figures(case: Case) -> bool:
    judgement = case.judgement
    own_gpu = not (judgement.unknown_card or case.shipped_baseline)
    return own_gpu and (judgement.code, judgement.accepted_by) == ("unchanged", "new")


def not_gating(run: Run) -> int:
    """Count the cases that were compared with a baseline that could not have failed them."""
    compared = (case for case in run.cases if not case.recorded)
    return 0 if run.strict else sum(map(_has_informing_baseline, compared))


def _has_informing_baseline(case: Case) -> bool:
    portable = isinstance(case.record, CodeRecord) and not case.judgement.other_compiler
    return case.shipped_baseline and not portable


def _skipped_cases(run: Run) -> Iterator[str]:
    if ids := [one.id for one in run.skipped_cases if one.lacked_gpu]:
        yield (
            f"No GPU was found for {counted(len(ids), 'case')} with GPU baselines: "
            f'{first_few(ids)}. A job that has no GPU should select with -m "not requires_gpu".'
        )
    if ids := [one.id for one in run.skipped_cases if not one.lacked_gpu]:
        yield (
            f"Skipped {counted(len(ids), 'case')} with baselines: {first_few(ids)}. Provide what "
            "the skipped tests need, or leave them out with --ignore, -k or -m."
        )


def _advice(run: Run) -> Iterator[str]:
    def matching(*verdicts: Verdict) -> list[Case]:
        return [c for c in run.cases if c.judgement.verdict in verdicts and not c.recorded]

    compared = [case for case in run.cases if not case.recorded]
    if recorded := sum(case.recorded for case in run.cases):
        yield f"Recorded {counted(recorded, 'baseline')}."
    if run.no_baselines:
        yield "Measured only: no baseline was read."
    elif new := sum(case.body != "raised" for case in matching("new")):
        yield f"No baseline for {counted(new, 'case')}: record with --perf-update=new."
    if faster := sum(not case.shipped_baseline for case in matching("faster")):
        yield f"{counted(faster, 'case')} got faster: keep the gain with --perf-update=faster."
    if changed := len(matching("changed")):
        yield (
            f"The code of {counted(changed, 'case')} changed, and only a GPU can tell which is "
            "faster. Record it with --perf-update=new."
        )
    on_new_card = [case.judgement for case in compared if case.judgement.unknown_card]
    if on_new_card:
        advice = "Add it with --perf-update=new"
        if any(judgement.code == "unproven" for judgement in on_new_card):
            advice += ", which leaves out the unproven cases; --perf-update=slower adds those"
        yield (
            f"This GPU is new to the baselines of {counted(len(on_new_card), 'case')}, so a "
            f"small slowdown cannot be proven. {advice}."
        )
    if lacking := sum(map(_baseline_lacks_figures, compared)):
        yield (
            f"The baselines of {counted(lacking, 'case')} lack the kernels' or the host's times, "
            "which went unjudged. --perf-update=new adds them, and keeps the recorded times."
        )
    if noisy := sum(case.judgement.noisy for case in run.cases):
        yield f"Noise could hide a slowdown of {counted(noisy, 'case')}: see the rows marked noisy."
    yield from passing_remarks(run.cases)
    upgrades = Counter(
        (case.record.compiler, case.judgement.other_compiler)
        for case in compared
        if isinstance(case.record, CodeRecord) and case.judgement.other_compiler
    )
    for (compiler, nearest), count in upgrades.items():
        yield (
            f"Compared {counted(count, 'case')} with the nearest baselines, from {nearest}, since "
            f"there are none for {compiler}. Add them with --perf-update."
        )
    for why, count in Counter(filter(None, (one.fallback for one in run.timings))).items():
        yield f"The events timer stood in for {counted(count, 'case')}, because {why}."


def asked_early(packages: Sequence[str]) -> str:
    return f"{first_few(packages)} asked about the GPU at import, and the target did not answer"


def early_import_remarks(cases: Iterable[Case]) -> Iterator[Line]:
    records = [
        c.record for c in cases if isinstance(c.record, CodeRecord) and c.record.imported_early
    ]
    if packages := sorted({name for record in records for name in record.imported_early}):
        targets = sorted({record.device for record in records}, key=lambda name: (len(name), name))
        yield Line(
            f"{asked_early(packages)}, so {counted(len(records), 'case')} may hold a variant that "
            f"the target would not run. Use `perfsuite run --perf-target={','.join(targets)}`.",
            "yellow",
        )


def remarks(run: Run) -> Iterator[Line]:
    yield from map(Line, _advice(run))
    if shipped := not_gating(run):
        yield Line(
            f"Compared {counted(shipped, 'case')} with shipped baselines from another machine or "
            "compiler version, which only inform. Record your own with --perf-update=new, or gate "
            "on these with --perf-strict.",
            "yellow",
        )
    yield from early_import_remarks(run.cases)
    yield from (Line(f"Error: {error}", "red") for error in run.errors)
    if run.interrupted:
        yield Line("The run stopped early, so some cases were not measured.", "yellow")
    if not (run.searches or any(record.rounds for record in run.timings)):
        why = ": no GPU was found" if run.lacked_gpu else ""
        yield Line(f"Nothing was timed{why}.", "yellow" if why or not run.cases else None)
    elif run.lacked_gpu:
        yield Line("No GPU was found, so nothing was timed on one.", "yellow")
    yield from (Line(text, "yellow") for text in _skipped_cases(run))
    if run.cases and run.judged_nothing:
        yield Line("No case was judged against a baseline or a bound.", "yellow")
        if all(case.outcome == "passed" and case.body != "raised" for case in run.cases):
            yield Line("To measure without judging, give --perf-no-baselines.")
    if run.strict_failure:
        yield Line(f"The run fails under --perf-strict: {run.strict_failure}.", "red")
