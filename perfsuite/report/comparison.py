"""The report of `compare`, as text and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from perfsuite.core.comparison import Comparison
from perfsuite.core.mishaps import id_of_test
from perfsuite.core.pairing import models
from perfsuite.core.sides import Key, Side
from perfsuite.core.units import counted
from perfsuite.report.failures import cause_lines, headline
from perfsuite.report.lines import Line, colour_of, joined
from perfsuite.report.rows import as_json, row_for
from perfsuite.report.tables import tables
from perfsuite.report.text import tally

_MOST_LISTED = 10


def comparison_json(found: Comparison) -> str:
    # A baseline does not say whether the output was checked.
    unknown = {"checked": None} if found.new.kind == "baselines" else {}
    lost = {key: mishap.outcome for key, mishap in found.lost.items()}
    return as_json(
        "comparison",
        {
            "versions": {name: sides._asdict() for name, sides in found.versions.items()},
            "cases": [vars(row_for(case)) | unknown for case in found.cases.values()],
            "only_old": [key._asdict() | {"test_outcome": lost.get(key)} for key in found.only_old],
            "only_new": [key._asdict() for key in found.only_new],
            "tests": msgspec.to_builtins(found.new.mishaps),
            "warnings": list(_warnings(found)),
            "errors": found.new.errors,
            "exit_status": int(found.exit_status),
        },
    )


def comparison_text(found: Comparison) -> list[Line]:
    unmatched = [key for key in found.only_old if key not in found.lost]
    colour = "red" if found.strict else None
    return joined(
        list(_versions(found)),
        *tables(list(found.cases.values()), mark_unchecked=found.new.kind == "runs"),
        list(_findings(found)),
        [Line(text, colour) for text in _only_in("OLD", unmatched, found.new)],
        [Line(text, colour) for text in _only_in("NEW", found.only_new, found.old)],
        [*(Line(text, "yellow") for text in _warnings(found)), *_conclusion(found)],
    )


def _versions(found: Comparison) -> Iterator[Line]:
    if found.names:
        yield Line("OLD is {}, and NEW is {}.".format(*found.names))
    if found.versions:
        yield Line("Versions that differ:")
    for name, (old, new) in found.versions.items():
        yield Line(f"  {name} {', '.join(old)} → {', '.join(new)}")


def _findings(found: Comparison) -> Iterator[Line]:
    additions, devices_of = set(found.only_new), Counter(key.id for key in found.cases)
    for key, case in found.cases.items():
        verdict = case.judgement.verdict
        listed_below = key in (additions if verdict == "new" else found.one_round)
        if verdict == "same" or (listed_below and verdict in ("new", "inconclusive")):
            continue
        where = f"On {key.device}, " if devices_of[key.id] > 1 else ""
        yield Line(where + headline(case), colour_of(case))
        if verdict in ("slower", "faster"):
            yield from map(Line, cause_lines(case))
    by_mishap = defaultdict(list)
    for key, mishap in found.lost.items():
        by_mishap[mishap].append(key)
    judged = {id_of_test(case) for case in found.cases.values() if case.outcome == "failed"}
    for mishap in found.new.mishaps:
        repeats_a_verdict = mishap.test in judged and mishap.reason.startswith(mishap.test)
        if mishap in by_mishap or (mishap.outcome == "failed" and not repeats_a_verdict):
            what = "failed" if mishap.outcome == "failed" else "was skipped"
            yield Line(f"{mishap.test} {what} in NEW: {mishap.reason}", "red")
            yield from (Line(f"  lost: {key.id} on {key.device}") for key in by_mishap[mishap])


def _only_in(name: str, keys: Sequence[Key], other: Side) -> Iterator[str]:
    shared = {key.device for key in other.cases}
    for device, ids in _by_device(keys).items():
        yield f"Only in {name}, on {device}:"
        # All of a device that the other side lacks would bury the rest.
        shown = ids if device in shared else ids[:_MOST_LISTED]
        yield from (f"  {case_id}" for case_id in shown)
        if len(ids) > len(shown):
            yield f"  and {len(ids) - len(shown)} more"


def _by_device(keys: Sequence[Key]) -> Mapping[str, list[str]]:
    ids = defaultdict(list)
    for key in keys:
        ids[key.device].append(key.id)
    return ids


def _warnings(found: Comparison) -> Iterator[str]:
    yield from (*found.doubts, *found.notes)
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
    if widened := sum(case.judgement.unknown_card for case in found.cases.values()):
        yield f"OLD lacks NEW's card for {counted(widened, 'case')}, so the tolerance is wider."
    if found.one_round:
        yield (
            f"Little can be concluded from {counted(len(found.one_round), 'case')} with one round "
            "on a side: the ratio could be noise. A pytest-benchmark file is one round, since the "
            "samples of one process share its luck. Give a folder of about five files a side, each "
            "from its own pytest run."
        )


def _conclusion(found: Comparison) -> Iterator[Line]:
    yield from (Line(f"Error in NEW: {error}", "red") for error in found.new.errors)
    if found.cases:
        yield Line(tally(list(found.cases.values())))
    if found.lost:
        lost = counted(len(found.lost), "case")
        yield Line(f"Lost {lost} of OLD to tests that failed or were skipped in NEW.", "red")
    if found.strict and (found.only_old or found.only_new):
        yield Line("Under --perf-strict, a case that only one side has fails.", "red")
    if not found.compared:
        yield Line("Nothing was compared: the sides have no case in common.", "yellow")
