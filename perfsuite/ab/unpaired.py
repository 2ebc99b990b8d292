"""Finds the cases that only one side has, and behind which a slowdown could hide."""

import glob
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from perfsuite.compare.comparison import Comparison
from perfsuite.compare.pairs import judge_pair
from perfsuite.compare.sides import Key, Side
from perfsuite.judge.gate import Policy
from perfsuite.model.problems import id_of_test
from perfsuite.model.records import Record
from perfsuite.model.verdicts import PASSING
from perfsuite.units import first_few


def doubts(found: Comparison, old_name: str, policy: Policy) -> list[str]:
    return [*_unmeasured(found, old_name), *_renamed(found, old_name, policy)]


def vanished(found: Comparison, changed: Sequence[Path]) -> Iterator[str]:
    """A benchmark may catch its kernel's error, or find the kernel missing, and carry on."""
    tests = {id_of_test(found.cases[key]) for key in found.only_new}
    gone = []
    for key in (key for key in found.only_old if key not in found.lost):
        case = found.old.cases[key][-1]
        is_edited = any(name.match(f"{glob.escape(case.record.module)}.py") for name in changed)
        is_adopted = isinstance(case.record, Record) and case.record.facts.adopted
        if is_adopted and not is_edited and id_of_test(case) not in tests:
            gone.append(key.id)
    if gone and not found.new.interrupted:
        yield f"{first_few(gone)} is no longer timed, though its benchmark's file is unchanged."


def _unmeasured(found: Comparison, old_name: str) -> Iterator[str]:
    """A case is no mere addition if the other side has its test and did not get it run."""
    failed = {
        problem.test: problem for problem in found.old.problems if problem.outcome == "failed"
    }
    tests = dict.fromkeys(id_of_test(found.cases[key]) for key in found.only_new)
    if broken := [test for test in tests if test in failed]:
        why = failed[broken[0]].reason
        yield f"{first_few(broken)} failed in {old_name}, which left nothing to compare with: {why}"
    if tests and (found.old.errors or found.old.interrupted):
        what = "had an error" if found.old.errors else "stopped early"
        yield f"{old_name} {what}, so the cases that it lacks may not be new."


def _renamed(found: Comparison, old_name: str, policy: Policy) -> Iterator[str]:
    """A case may go, or come. If both happen, the one must be shown to be no slower."""
    gone = [key for key in found.only_old if key not in found.lost]
    added = []
    for key in (key for key in found.only_new if not found.cases[key].waived):
        alike = [one for one in gone if _manner(found.old, one) == _manner(found.new, key)]
        was = max(alike, key=lambda one: _similarity(one, key), default=None)
        case = was and judge_pair(found.old.cases[was], found.new.cases[key], policy)
        if was and case and case.judgement.verdict in PASSING:
            gone.remove(was)
        else:
            added.append(key)
    devices = {key.device for key in gone} & {key.device for key in added}
    if devices:
        went, came = ([key.id for key in keys if key.device in devices] for keys in (gone, added))
        yield (
            f"{first_few(came)} may have replaced {first_few(went)} of {old_name}, and could not "
            "be shown to be as fast: rename in a change of its own, or mark the new test xfail."
        )


def _manner(side: Side, key: Key) -> object:
    record = side.cases[key][-1].record
    return key.device, record.inputs, record.method if isinstance(record, Record) else None


def _similarity(one: Key, other: Key) -> float:
    return SequenceMatcher(None, one.id, other.id, autojunk=False).ratio()
