"""The report of `compare`, as text and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from perfsuite.compare.comparison import Comparison
from perfsuite.compare.findings import is_regression, module_means
from perfsuite.compare.pairing import models
from perfsuite.compare.sides import Key, Side, key_of
from perfsuite.model.problems import unexplained_failures
from perfsuite.model.runs import Run, TestProblem
from perfsuite.report.groups import regression_groups
from perfsuite.report.lines import Line, joined, printable
from perfsuite.report.overview import case_sections, closing_remarks
from perfsuite.report.repeats import few_of_each
from perfsuite.report.rows import as_json, problem_row, row_for
from perfsuite.report.selection import Selection, select
from perfsuite.report.tables import aligned, change
from perfsuite.report.text import (
    early_import_remarks,
    finding,
    on_several_devices,
    passing_remarks,
    shared_cause,
    shared_causes,
    similar_tests,
    skips,
    tally,
)
from perfsuite.report.unchecked import unchecked_remarks
from perfsuite.units import counted, first_few

_MAX_LISTED = 10


def comparison_json(found: Comparison) -> str:
    # A baseline does not say whether the output was checked.
    unknown = {"checked": None} if found.new.kind == "baselines" else {}
    lost = {key: problem.outcome for key, problem in found.lost.items()}
    return as_json(
        "comparison",
        {
            "versions": {name: sides._asdict() for name, sides in found.versions.items()},
            "modules": [mean._asdict() for mean in module_means(found.cases.values())],
            "shared_causes": [
                {"cause": cause, "cases": [key_of(case)._asdict() for case in cases]}
                for cause, cases in regression_groups(found.cases.values())
                if cause
            ],
            "cases": [vars(row_for(case)) | unknown for case in found.cases.values()],
            "only_old": [key._asdict() | {"test_outcome": lost.get(key)} for key in found.only_old],
            "only_new": [key._asdict() for key in found.only_new],
            "tests": list(map(problem_row, found.new.problems)),
            "warnings": list(_warnings(found)),
            "errors": found.new.errors,
            "exit_status": int(found.exit_status),
        },
    )


def comparison_text(found: Comparison, *, every_row: bool = True) -> list[Line]:
    cases, of_runs = list(found.cases.values()), found.new.kind == "runs"
    chosen = select(cases, every_row=every_row)
    unmatched = [key for key in found.only_old if key not in found.lost]
    colour = "red" if found.strict else None
    return joined(
        list(_differences(found)),
        [] if chosen.is_short else _means(found),
        *case_sections(cases, chosen, mark_unchecked=of_runs),
        *_regressions(found, chosen),
        [*_findings(found, chosen), *_failed_tests(found, every_row)],
        [Line(text, colour) for text in _only_in("OLD", unmatched, found.new, every_row)],
        [Line(text, colour) for text in _only_in("NEW", found.only_new, found.old, every_row)],
        [Line(text, "yellow") for text in other_skips(found, whole=every_row)],
        [
            *(unchecked_remarks(cases, is_short=chosen.is_short) if of_runs else ()),
            *remarks(found),
            *closing_remarks(cases, chosen),
            *([Line(tally(cases))] if cases else []),
        ],
    )


def origin(found: Comparison) -> str:
    """Say what was compared with what."""
    return "OLD is {}, and NEW is {}.".format(
        *found.names or map(_described, (found.old, found.new))
    )


def _described(side: Side) -> str:
    if side.kind == "baselines":
        return f"the baselines in {side.path}" if side.path else "a set of baselines"
    runs = counted(len(side.started), "run")
    if started := sorted(filter(None, side.started)):
        runs += f"{' from' if len(started) > 1 else ' at'} {started[0]:%Y-%m-%d %H:%M:%S} UTC"
    commits = side.commits and f"commit{'s' * (len(side.commits) > 1)} {first_few(side.commits)}"
    name, *others = (fact for fact in (commits, side.path, runs) if fact)
    return f"{name} ({', '.join(others)})" if others else name


def failures(found: Comparison) -> dict[TestProblem, list[Key]]:
    """List the tests of NEW that failed or lost cases of OLD, each with those cases."""
    run = Run(tuple(found.cases.values()), found.new.problems)
    lost: dict[TestProblem, list[Key]] = {problem: [] for problem in unexplained_failures(run)}
    for key, problem in found.lost.items():
        lost.setdefault(problem, []).append(key)
    return lost


def other_skips(found: Comparison, *, whole: bool = True) -> Iterator[str]:
    """Count the skipped tests of NEW that lost no case of OLD."""
    lost = set(found.lost.values())
    return skips((one for one in found.new.problems if one not in lost), whole=whole)


def _differences(found: Comparison) -> Iterator[Line]:
    yield Line(origin(found))
    if found.versions:
        yield Line("Versions that differ:")
    for name, (old, new) in found.versions.items():
        yield Line(f"  {name} {', '.join(old)} → {', '.join(new)}")


def _means(found: Comparison) -> list[Line]:
    rows = [
        (printable(mean.module), printable(mean.device), str(mean.cases), change(mean.ratio))
        for mean in module_means(found.cases.values())
    ]
    texts = aligned([("module", "device", "cases", "change"), *rows], ("module", "device"))
    title = Line("Geometric mean of each module's times:")
    return [title, *(Line(f"  {text}") for text in texts)] if rows else []


def _regressions(found: Comparison, chosen: Selection) -> Iterator[list[Line]]:
    ambiguous, unexplained = on_several_devices(found.cases.values()), []
    for group in regression_groups(found.cases.values()):
        cases = [case for case in group.cases if key_of(case) in chosen.explained]
        if not cases:
            unexplained.append(group)
            continue
        common, lines = group.common_causes, []
        if group.cause:
            lines = [shared_cause(group)]
            lines += [Line(f"  in each: {cause}") for cause in common if cause != group.cause]
        yield lines + [line for case in cases for line in finding(case, ambiguous, common)]
    yield list(shared_causes(unexplained))


def _findings(found: Comparison, chosen: Selection) -> Iterator[Line]:
    ambiguous = on_several_devices(found.cases.values())
    for case in (one for one in chosen.rows if key_of(one) in chosen.explained):
        code = case.judgement.code
        if case.judgement.verdict == "same" or code in ("only_in_new", "one_round"):
            continue
        if not is_regression(case):
            yield from finding(case, ambiguous)


def _failed_tests(found: Comparison, whole: bool) -> Iterator[Line]:
    lost = failures(found)
    for shown, rest in few_of_each(list(lost), lambda one: one.reason, whole=whole):
        for problem in shown:
            what = "failed" if problem.outcome == "failed" else "was skipped"
            yield Line(f"{problem.test} {what} in NEW: {problem.reason}", "red")
            keys = [f"lost: {key.id} on {key.device}" for key in lost[problem]]
            yield from map(Line, _listed(keys, whole or len(keys) <= 2 * _MAX_LISTED))
        yield from similar_tests(len(rest))


def _only_in(name: str, keys: Sequence[Key], other: Side, whole: bool) -> Iterator[str]:
    shared = {key.device for key in other.cases}
    for device, ids in _by_device(keys).items():
        yield f"Only in {name}, on {device}:"
        # All of a device that the other side lacks would bury the rest.
        yield from _listed(ids, device in shared and (whole or len(ids) <= 2 * _MAX_LISTED))


def _listed(texts: Sequence[str], whole: bool) -> Iterator[str]:
    shown = texts if whole else texts[:_MAX_LISTED]
    yield from (f"  {text}" for text in shown)
    if len(texts) > len(shown):
        yield f"  and {len(texts) - len(shown)} more"


def _by_device(keys: Sequence[Key]) -> Mapping[str, list[str]]:
    ids = defaultdict(list)
    for key in keys:
        ids[key.device].append(key.id)
    return ids


def _warnings(found: Comparison) -> Iterator[str]:
    yield from (*found.doubts, *found.notes)
    sides = zip(found.names or ("OLD", "NEW"), (found.old, found.new), strict=True)
    if lacking := [name for name, side in sides if side.lacked_gpu]:
        where = "" if len(lacking) == 2 else f" by {lacking[0]}"
        yield f"No GPU was found{where}, so only compiled code and host-timed cases were compared."
    for name, side in (("OLD", found.old), ("NEW", found.new)):
        if side.copies:
            yield f"Left out {counted(side.copies, 'file')} in {name} for repeating another's run."
        if side.superseded:
            yield (
                f"The runs in {name} differ in the method or inputs of "
                f"{counted(len(side.superseded), 'case')}, such as {side.superseded[0].id}, so "
                "only those that match the newest run were kept."
            )
        if side.interrupted:
            yield f"{name} stopped early, so some of its cases were not measured."
    if found.old.errors:
        yield f"OLD had an error, so it may lack cases: {found.old.errors[0]}"
    if found.across:
        olds = (key for keys in found.across.values() for key in keys)
        yield (
            f"Did not compare {counted(len(found.across), 'case')} timed on {models(olds)} in OLD "
            f"and on {models(found.across)} in NEW: give --across-devices to do so."
        )
    for device in sorted(_by_device(found.only_old).keys() & _by_device(found.only_new).keys()):
        yield f"On {device}, each side has cases of its own, so a rename could hide a slowdown."
    if new_gpu := sum(case.judgement.unknown_card for case in found.cases.values()):
        yield f"OLD lacks NEW's GPU for {counted(new_gpu, 'case')}, so less can be proven."
    yield from passing_remarks(found.cases.values())
    if found.one_round:
        yield (
            f"Little can be concluded from {counted(len(found.one_round), 'case')} with one round "
            "on a side: the ratio could be noise. A pytest-benchmark file is one round, since the "
            "samples of one process are correlated. Give a folder of about five files a side, each "
            "from its own pytest run."
        )


def remarks(found: Comparison) -> Iterator[Line]:
    yield from (Line(text, "yellow") for text in _warnings(found))
    yield from early_import_remarks(found.cases.values())
    yield from (Line(f"Error in NEW: {error}", "red") for error in found.new.errors)
    if found.lost:
        lost = counted(len(found.lost), "case")
        yield Line(f"Lost {lost} of OLD to tests that failed or were skipped in NEW.", "red")
    if found.strict and (found.only_old or found.only_new):
        yield Line("Under --perf-strict, a case that only one side has fails.", "red")
    if not found.compared:
        yield Line("Nothing was compared: the sides have no case in common.", "yellow")
