"""Measures two sides in turn, until core's rule has settled every case."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from perfsuite.core.comparison import Comparison, compare
from perfsuite.core.gate import Case, Policy
from perfsuite.core.mishaps import id_of_test
from perfsuite.core.records import Record
from perfsuite.core.runs import Run
from perfsuite.core.sides import Key, disturbance, is_invalid, key_of, side_of_runs
from perfsuite.core.units import counted, parse_tolerance
from perfsuite.trials import gaps, provenance
from perfsuite.trials.contenders import Contender

# The rounds of one process share its luck, such as an autotuner's choice. So a slowdown must
# show in this many pairs of processes, and in all but one if it takes the most.
PAIRS_TO_CONFIRM, MOST_PAIRS = 3, 5


def duel(
    old: Contender,
    new: Contender,
    policy: Policy,
    tests: Collection[str] | None = None,
    pairs_to_confirm: int = PAIRS_TO_CONFIRM,
) -> Comparison:
    """Add pairs of processes: one of `tests`, or of all, and then more of the cases in doubt."""
    for pair in range(1, MOST_PAIRS + 1):
        for side in (old, new):
            what = "" if tests is None else f", {counted(len(tests), 'test')}"
            side.bench.say(f"Measuring {side.name} (process {len(side.runs) + 1}{what})")
            side.measure(tests)
        policy = with_settings(policy, new)
        found = judged(old.runs, new.runs, policy)
        unconfirmed = {
            key
            for key, case in found.cases.items()
            if not _borne_out(case, old.runs, new.runs, pairs_to_confirm, pair == MOST_PAIRS)
        }
        tests = {
            id_of_test(case)
            for key, case in found.cases.items()
            if key in unconfirmed or (key not in found.only_new and in_doubt(case))
        }
        if not tests or found.new.errors:
            break
    cases = {
        key: _unconfirmed(case, policy) if key in unconfirmed else case
        for key, case in found.cases.items()
    }
    doubts = (*provenance.doubts(old, new), *gaps.doubts(found, old.name, policy))
    return dataclasses.replace(found, cases=cases, names=(old.name, new.name), doubts=doubts)


def judged(old: Sequence[Run], new: Sequence[Run], policy: Policy) -> Comparison:
    found = compare(side_of_runs(_best_timed(old)), side_of_runs(_best_timed(new)), policy)
    # A trace that the old side lost is no change of method, and another process may get it.
    lost = {
        key: _inconclusive(case, f"the events timer had to stand in for OLD, because {why}", policy)
        for key, case in found.cases.items()
        if case.judgement.verdict == "new" and key not in found.only_new
        if (why := _fallback(found.old.cases[key][0]))
    }
    return dataclasses.replace(found, cases={**found.cases, **lost})


def _best_timed(runs: Sequence[Run]) -> list[Run]:
    """Drop what the events timer stood in for, where another process did without it."""
    traced = {key_of(case) for run in runs for case in run.cases if not _fallback(case)}

    def counts(case: Case) -> bool:
        return not _fallback(case) or is_invalid(case) or key_of(case) not in traced

    return [replace(run, cases=tuple(filter(counts, run.cases))) for run in runs]


def _fallback(case: Case) -> str | None:
    return case.record.fallback if isinstance(case.record, Record) else None


def with_settings(policy: Policy, side: Contender) -> Policy:
    if policy.tolerance is None and side.seen.tolerance:
        return dataclasses.replace(policy, tolerance=parse_tolerance(side.seen.tolerance))
    return policy


def in_doubt(case: Case) -> bool:
    """Tell whether another pair of processes could change a verdict."""
    judgement = case.judgement
    if not isinstance(case.record, Record) or judgement.verdict in ("new", "invalid"):
        return False
    return judgement.verdict == "inconclusive" or not judgement.settled


def _borne_out(case: Case, old: Sequence[Run], new: Sequence[Run], least: int, last: bool) -> bool:
    """Tell whether the processes agree, each by itself, if their pooled rounds are slower."""
    ratio, tolerance = case.judgement.ratio, case.judgement.tolerance
    if case.judgement.verdict != "slower" or not ratio or not tolerance or ratio <= 1 + tolerance:
        return True
    # From the latest back, since only those were taken side by side.
    pairs = list(
        zip(_times(old[::-1], key_of(case)), _times(new[::-1], key_of(case)), strict=False)
    )
    agreeing = sum(after > before * (1 + tolerance / 2) for before, after in pairs)
    return agreeing >= max(least, len(pairs) - 1 if last else len(pairs))


def _times(runs: Sequence[Run], key: Key) -> Iterator[float]:
    for case in (case for run in _best_timed(runs) for case in run.cases if key_of(case) == key):
        if isinstance(case.record, Record) and case.record.time_us and not disturbance(case):
            yield case.record.time_us


def _unconfirmed(case: Case, policy: Policy) -> Case:
    why = f"it {case.judgement.reason}, but too few processes bear that out"
    return _inconclusive(case, why, policy)


def _inconclusive(case: Case, why: str, policy: Policy) -> Case:
    reason = f"is inconclusive: {why}"
    judgement = replace(case.judgement, verdict="inconclusive", reason=reason, accepted_by=None)
    return replace(case, judgement=judgement, outcome="failed" if policy.strict else "skipped")
