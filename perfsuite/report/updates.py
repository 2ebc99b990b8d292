"""What `accept` and `prune` did to the baselines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from perfsuite.judge.acceptance import Acceptance
from perfsuite.model.problems import id_of_test
from perfsuite.model.verdicts import Case
from perfsuite.report.failures import cause_lines, headline
from perfsuite.report.lines import Line, colour_of, joined
from perfsuite.report.reasons import sentence
from perfsuite.store.places import Place
from perfsuite.units import counted


def acceptance_text(acceptance: Acceptance, folder: Path) -> list[Line]:
    return joined(
        [line for case in acceptance.recorded for line in _recorded(case)],
        list(_refusals(acceptance)),
        list(_conclusion(acceptance, folder)),
    )


def pruning_text(
    orphans: Sequence[Place], total: int, folder: Path, *, dry_run: bool
) -> list[Line]:
    verb = "Would remove" if dry_run else "Removed"
    if orphans:
        summary = f"{verb} {len(orphans)} of {counted(total, 'baseline')} in {folder}"
    else:
        summary = f"Nothing to remove from {counted(total, 'baseline')} in {folder}"
    return joined([Line(f"{verb} {one.id} on {one.device}") for one in orphans], [Line(summary)])


def _recorded(case: Case) -> Iterator[Line]:
    record, judgement = case.record, case.judgement
    why = sentence(judgement)
    if judgement.code == "no_baseline":
        why = "is new"
    elif judgement.code == "unproven":
        why += "; this GPU joins its baseline"
    elif judgement.verdict == "same" and case.shipped_baseline:
        why = "is unchanged, and replaces a shipped baseline"
    elif judgement.verdict == "same" and judgement.code == "code_unchanged":
        why = "is unchanged, with a compiler or facts that its baseline lacked"
    elif judgement.verdict == "same":
        why = "is unchanged, on a GPU that its baseline lacked"
    yield Line(f"Recorded {record.id} on {record.device}, which {why}")
    if judgement.noisy:
        yield Line("  noisy: its rounds vary enough to hide a small slowdown", "yellow")
    if judgement.verdict in ("slower", "faster", "changed"):
        yield from map(Line, cause_lines(case))


def _refusals(acceptance: Acceptance) -> Iterator[Line]:
    refused = acceptance.refused
    failures = {one.test: one.reason for one in acceptance.run.problems if one.outcome == "failed"}
    for case in refused:
        if case.outcome == "passed":
            why = f" ({failures[id_of_test(case)]})" if id_of_test(case) in failures else ""
            yield Line(f"Refused: {case.record.id} is from a test that raised{why}", "red")
            continue
        kind = case.judgement.accepted_by
        remedy = f"; --perf-update={kind} records it" if kind and case.body != "raised" else ""
        yield Line(f"Refused: {headline(case)}{remedy}", colour_of(case))
    for case in acceptance.run.cases:
        if case.judgement.accepted_by and case.judgement.code == "unproven" and not case.recorded:
            yield Line(f"Left alone: {headline(case)}; --perf-update=slower records it", "yellow")
    said = {id_of_test(case) for case in refused if case.body == "raised"}
    for test, reason in failures.items():
        if test not in said:
            yield Line(f"{test} failed: {reason}", "red")


def _conclusion(acceptance: Acceptance, folder: Path) -> Iterator[Line]:
    run, recorded, refused = acceptance.run, len(acceptance.recorded), len(acceptance.refused)
    if run.interrupted:
        yield Line("The run stopped early, so some cases were not measured.", "yellow")
    if not run.cases:
        yield Line("The run has no cases, so nothing was recorded.", "yellow")
        return
    if any(case.judgement.verdict == "new" for case in acceptance.recorded):
        yield Line("A renamed case is new, whatever its time: perfsuite prune removes old names.")
    counts = f"{recorded} recorded, {refused} refused, {len(run.cases) - recorded - refused} left"
    yield Line(f"{counted(len(run.cases), 'case')}: {counts} alone.")
    yield Line(f"The baselines are in {folder}" if recorded else "No baseline was changed.")
