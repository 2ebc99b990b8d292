"""Measures two sides in turn, until the judge has settled every case."""

import dataclasses
from collections.abc import Collection, Sequence

from perfsuite.ab import provenance, unpaired
from perfsuite.ab.standby import Turn
from perfsuite.ab.variant import Variant
from perfsuite.compare.comparison import Comparison, compare
from perfsuite.compare.sides import side_of_runs
from perfsuite.judge.gate import Policy
from perfsuite.judge.sampling import needs_more_processes
from perfsuite.model.problems import id_of_test
from perfsuite.model.reasons import SLOWER_TIMES
from perfsuite.model.records import Record
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case
from perfsuite.units import counted, parse_tolerance

# The rounds of one process share its bias, such as an autotuner's choice, which only more
# processes can show.
PAIRS_TO_CONFIRM, MAX_PAIRS = 3, 5


def interleave(
    old: Variant,
    new: Variant,
    policy: Policy,
    tests: Collection[str] | None = None,
    pairs_to_confirm: int = PAIRS_TO_CONFIRM,
    *,
    first_pair_done: bool = False,
) -> Comparison:
    """Add pairs of processes: one of `tests`, or of all, and then more of the cases in doubt."""
    standby = new.workspace.standby
    with standby.in_use():
        for pair in range(MAX_PAIRS):
            # Most changes are settled by the first pair, which therefore waits for no other.
            coming = [Turn(side, in_worker=tests is None) for side in (old, new)]
            standby.expect(coming * (MAX_PAIRS - pair if pair else 1))
            for side in () if first_pair_done and pair == 0 else (old, new):
                what = "" if tests is None else f", {counted(len(tests), 'test')}"
                side.workspace.say(f"Measuring {side.name} (process {len(side.runs) + 1}{what})")
                side.measure(tests)
            policy = with_settings(policy, new)
            found = judged(old.runs, new.runs, policy)
            tests = {
                id_of_test(case)
                for key, case in found.cases.items()
                if key not in found.only_new
                and (in_doubt(case) or _is_unconfirmed(case, pairs_to_confirm))
            }
            if not tests or found.new.errors:
                break
    names = (old.name, new.name)
    return dataclasses.replace(found, names=names, doubts=doubts(found, old, new, policy))


def doubts(found: Comparison, old: Variant, new: Variant, policy: Policy) -> tuple[str, ...]:
    changed = provenance.changed_files(old, new) if found.only_old and old.copy != new.copy else []
    return (
        *provenance.doubts(old, new),
        *unpaired.doubts(found, old.name, policy),
        *unpaired.vanished(found, changed),
    )


def judged(old: Sequence[Run], new: Sequence[Run], policy: Policy) -> Comparison:
    return compare(side_of_runs(old), side_of_runs(new), policy)


def with_settings(policy: Policy, side: Variant) -> Policy:
    if policy.tolerance is None and side.seen.tolerance:
        return dataclasses.replace(policy, tolerance=parse_tolerance(side.seen.tolerance))
    return policy


def in_doubt(case: Case) -> bool:
    """Tell whether another pair of processes could change a verdict."""
    judgement = case.judgement
    if not isinstance(case.record, Record) or judgement.verdict in ("new", "invalid"):
        return False
    if judgement.verdict == "inconclusive":
        return judgement.code not in ("coarser_output", "plainer_inputs")
    return needs_more_processes(judgement)


def _is_unconfirmed(case: Case, pairs: int) -> bool:
    figures = case.judgement.arithmetic
    if figures is None or case.judgement.code not in SLOWER_TIMES:
        return False
    return min(figures.difference.old.processes, figures.difference.new.processes) < pairs
