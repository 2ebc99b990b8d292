"""The report for a terminal: one row a case, then what needs attention."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import get_args

from perfsuite.core.gate import Case
from perfsuite.core.merging import Merged
from perfsuite.core.mishaps import unexplained_failures
from perfsuite.core.records import CodeRecord
from perfsuite.core.runs import ExitStatus, Mishap, Run, exit_status
from perfsuite.core.units import counted, first_few
from perfsuite.core.verdicts import Verdict
from perfsuite.report.counters import counter_sections
from perfsuite.report.failures import cause_lines, headline
from perfsuite.report.lines import Line, colour_of, joined
from perfsuite.report.searches import search_lines
from perfsuite.report.tables import tables

_MOST_LISTED = 10
_ENDINGS = {
    ExitStatus.OK: ("passed", None),
    ExitStatus.FAILED: ("failed", "red"),
    ExitStatus.BAD_INPUT: ("had an error", "red"),
    ExitStatus.UNDECIDED: ("is undecided", "yellow"),
}


def text_report(run: Run) -> list[Line]:
    return joined(*_sections(run))


def merged_text(merged: Merged) -> list[Line]:
    return joined(*_sections(merged.run), [*part_lines(merged), *merging_remarks(merged)])


def _sections(run: Run) -> Iterator[list[Line]]:
    yield from tables(run.cases)
    yield from counter_sections(run)
    yield from map(search_lines, run.searches)
    yield list(_findings(run))
    yield [Line(text, "yellow") for text in skips(run.mishaps)]
    yield [*remarks(run), *([Line(tally(run.cases))] if run.cases else [])]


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
            "it stopped early" if run.interrupted else "",
            "under --perf-strict" if run.strict else "",
        ]
        yield Line(f"{name} {ending}: {', '.join(filter(None, facts))}.", colour)


def merging_remarks(merged: Merged) -> Iterator[Line]:
    commits = sorted({run.short_commit or "" for run in merged.parts.values()} - {""})
    if len(commits) > 1:
        yield Line(f"The runs are of different commits: {first_few(commits)}.", "yellow")


def on_several_devices(cases: Iterable[Case]) -> set[str]:
    return {name for name, count in Counter(c.record.id for c in cases).items() if count > 1}


def finding(case: Case, ambiguous: Collection[str], said: Collection[str] = ()) -> Iterator[Line]:
    where = f"On {case.record.device}, " if case.record.id in ambiguous else ""
    yield Line(where + headline(case), colour_of(case))
    if case.judgement.verdict in ("slower", "faster"):
        yield from map(Line, cause_lines(case, said))


def tally(cases: Sequence[Case]) -> str:
    verdicts = Counter(case.judgement.verdict for case in cases)
    counts = (f"{verdicts[name]} {name}" for name in get_args(Verdict) if verdicts[name])
    return f"{counted(len(cases), 'case')}: {', '.join(counts)}."


def _findings(run: Run) -> Iterator[Line]:
    plain_additions, ambiguous = 0, on_several_devices(run.cases)
    for case in run.cases:
        verdict = case.judgement.verdict
        if verdict == "same" or (verdict == "new" and case.outcome == "passed"):
            continue
        if case.judgement.reason == "has no baseline":
            plain_additions += 1  # a strict run with no baselines would repeat the whole table
            if plain_additions > _MOST_LISTED:
                continue
        yield from finding(case, ambiguous)
    for mishap in unexplained_failures(run):
        said = any(error in mishap.reason for error in run.errors)
        yield Line(f"{mishap.test} failed" + ("" if said else f": {mishap.reason}"), "red")


def skips(mishaps: Iterable[Mishap]) -> Iterator[str]:
    reasons = Counter(mishap.reason for mishap in mishaps if mishap.outcome == "skipped")
    for reason, count in sorted(reasons.items()):
        yield f"Skipped {counted(count, 'test')}: {reason}"


def slow_host_remarks(cases: Iterable[Case]) -> Iterator[str]:
    passed = [case.judgement for case in cases if case.judgement.verdict == "same"]
    for part, mark, count in (
        ("CPU", "slow CPU", sum(one.slow_cpu for one in passed)),
        ("host link", "slow link", sum(one.slow_link for one in passed)),
    ):
        if count:
            yield (
                f"Passed {counted(count, 'case')} that slowed only as much as the {part} has: "
                f"see the rows marked {mark}."
            )


def _advice(run: Run) -> Iterator[str]:
    def matching(*verdicts: Verdict) -> list[Case]:
        return [c for c in run.cases if c.judgement.verdict in verdicts and not c.recorded]

    compared = [case for case in run.cases if not case.recorded]
    if recorded := sum(case.recorded for case in run.cases):
        yield f"Recorded {counted(recorded, 'baseline')}."
    if new := len(matching("new")):
        yield f"No baseline for {counted(new, 'case')}: record with --perf-update=new."
    if faster := sum(not case.shipped_baseline for case in matching("faster")):
        yield f"{counted(faster, 'case')} got faster: keep the gain with --perf-update=faster."
    if not run.strict and (shipped := sum(case.shipped_baseline for case in compared)):
        yield (
            f"Compared {counted(shipped, 'case')} with shipped baselines from another machine, "
            "which only inform. Record your own with --perf-update=new, or gate on these with "
            "--perf-strict."
        )
    if widened := sum(case.judgement.unknown_card for case in compared):
        yield (
            f"This card is new to the baselines of {counted(widened, 'case')}, so the tolerance "
            "is wider. Add it with --perf-update=new."
        )
    if noisy := sum(case.judgement.noisy for case in run.cases):
        yield f"Noise widens the tolerance of {counted(noisy, 'case')}: see the rows marked noisy."
    yield from slow_host_remarks(run.cases)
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


def remarks(run: Run) -> Iterator[Line]:
    yield from map(Line, _advice(run))
    yield from (Line(f"Error: {error}", "red") for error in run.errors)
    if run.interrupted:
        yield Line("The run stopped early, so some cases were not measured.", "yellow")
    if not (run.searches or any(record.rounds for record in run.timings)):
        why = ": no GPU was found" if run.lacked_gpu else ""
        yield Line(f"Nothing was timed{why}.", "yellow" if why or not run.cases else None)
    elif run.lacked_gpu:
        yield Line("No GPU was found, so nothing was timed on one.", "yellow")
    if run.strict_failure:
        yield Line(f"The run fails under --perf-strict: {run.strict_failure}.", "red")
