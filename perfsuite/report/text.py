"""The report for a terminal: one row a case, then what needs attention."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from perfsuite.core.gate import Case
from perfsuite.core.runs import Run
from perfsuite.core.units import byte_size, counted, figure
from perfsuite.core.verdicts import Verdict
from perfsuite.report.failures import headline
from perfsuite.report.rows import Row, row_for

_HEADINGS = ("case", "µs", "TFLOP/s", "GB/s", "FLOP/B", "roofline", "bound", "change", "verdict")
_LEFT_ALIGNED = ("case", "bound", "verdict")
_OUTCOME_COLOURS = {"failed": "red", "skipped": "yellow"}
_MOST_LISTED = 10


class Line(NamedTuple):
    text: str = ""
    colour: str | None = None


def text_report(run: Run) -> list[Line]:
    sections = [*_tables(run), *map(list, (_findings(run), _skips(run), _conclusion(run)))]
    lines = [line for section in sections if section for line in (Line(), *section)]
    return [Line(_printable(line.text), line.colour) for line in lines[1:]]


def _printable(text: str) -> str:
    """Keep names from files and tests from sending the terminal control codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _tables(run: Run) -> Iterator[list[Line]]:
    by_device: dict[str, list[Case]] = defaultdict(list)
    for case in run.cases:
        by_device[case.record.device].append(case)
    for device, cases in by_device.items():
        versions = ", ".join(" ".join(pair) for pair in cases[0].record.versions.items())
        rows = [_HEADINGS, *(_cells(case, row_for(case)) for case in cases)]
        colours = [None, *map(_colour, cases)]
        title = Line(f"{device} ({versions})" if versions else device)
        yield [title, *map(Line, _aligned(rows), colours)]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    # Never wrapped or cut, whatever the terminal's width: a row must stay searchable in a log.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if heading in _LEFT_ALIGNED else cell.rjust(width)
            for heading, cell, width in zip(_HEADINGS, row, widths, strict=True)
        )
        yield "  ".join(cells).rstrip()


def _cells(case: Case, row: Row) -> tuple[str, ...]:
    def shown(value: float | None) -> str:
        return "-" if value is None else figure(value)

    labels = ", ".join(_labels(case, row))
    through_l2 = row.flops_per_l2_byte
    return (
        row.id,
        shown(row.time_us),
        shown(row.tflops),
        shown(row.gb_per_s),
        f"{figure(through_l2)} L2" if through_l2 else shown(row.flops_per_byte),
        "-" if row.roofline_share is None else f"{row.roofline_share:.0%}",
        row.binding_term or "-",
        "-" if row.ratio is None else f"{row.ratio - 1:+.1%}",
        f"{row.verdict} ({labels})" if labels else row.verdict,
    )


def _labels(case: Case, row: Row) -> Iterator[str]:
    method = case.record.method
    applies = {
        "recorded": case.recorded,
        "waived": case.waived,
        "not gating": _only_informs(case),
        "unchecked": not row.checked,
        f"{method.timer} timer": method.timer != "device",
        "warm": method.cache == "warm" and method.timer != "host",
        "sustained": method.sustained and method.timer != "host",
        f"spills {byte_size(row.spill_bytes or 0)}": bool(row.spill_bytes),
    }
    yield from (label for label, true in applies.items() if true)
    yield from row.notes


def _only_informs(case: Case) -> bool:
    bad = case.judgement.verdict in ("slower", "inconclusive")
    return bad and case.outcome == "passed" and not case.recorded


def _colour(case: Case) -> str | None:
    if case.waived or _only_informs(case):
        return "yellow"
    return "green" if case.judgement.verdict == "faster" else _OUTCOME_COLOURS.get(case.outcome)


def _findings(run: Run) -> Iterator[Line]:
    plain_additions = 0
    for case in run.cases:
        verdict = case.judgement.verdict
        if verdict == "same" or (verdict == "new" and case.outcome == "passed"):
            continue
        if case.judgement.reason == "has no baseline":
            plain_additions += 1  # a strict run with no baselines would repeat the whole table
            if plain_additions > _MOST_LISTED:
                continue
        yield Line(headline(case), _colour(case))
        if verdict in ("slower", "faster"):
            yield from (Line(f"  cause: {cause}") for cause in case.judgement.causes)
    judged = {
        f"{case.record.module}::{case.record.test}"
        for case in run.cases
        if case.outcome == "failed"
    }
    for mishap in run.mishaps:
        if mishap.outcome == "failed" and mishap.test not in judged:
            said = any(error in mishap.reason for error in run.errors)
            yield Line(f"{mishap.test} failed" + ("" if said else f": {mishap.reason}"), "red")


def _skips(run: Run) -> Iterator[Line]:
    reasons = Counter(mishap.reason for mishap in run.mishaps if mishap.outcome == "skipped")
    for reason, count in sorted(reasons.items()):
        yield Line(f"Skipped {counted(count, 'test')}: {reason}", "yellow")


def _advice(run: Run) -> Iterator[str]:
    def matching(*verdicts: Verdict) -> list[Case]:
        return [c for c in run.cases if c.judgement.verdict in verdicts and not c.recorded]

    compared = [case for case in run.cases if case.judgement.ratio and not case.recorded]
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
    for why, count in Counter(filter(None, (c.record.fallback for c in run.cases))).items():
        yield f"The events timer stood in for {counted(count, 'case')}, because {why}."


def _conclusion(run: Run) -> Iterator[Line]:
    yield from map(Line, _advice(run))
    yield from (Line(f"Error: {error}", "red") for error in run.errors)
    if run.interrupted:
        yield Line("The run was interrupted, so some cases were not measured.", "yellow")
    verdicts = Counter(case.judgement.verdict for case in run.cases)
    if not any(case.record.rounds for case in run.cases):
        why = ": no GPU was found" if run.lacked_gpu else ""
        yield Line(f"Nothing was timed{why}.", "yellow")
    elif run.lacked_gpu:
        yield Line("No GPU was found, so nothing was timed on one.", "yellow")
    if verdicts:
        counts = (f"{verdicts[name]} {name}" for name in get_args(Verdict) if verdicts[name])
        yield Line(f"{counted(len(run.cases), 'case')}: {', '.join(counts)}.")
    if run.strict_failure:
        yield Line(f"The run fails under --perf-strict: {run.strict_failure}.", "red")
