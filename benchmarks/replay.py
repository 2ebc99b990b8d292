"""False alarms and caught slowdowns, by replaying recorded rounds through the gate.

python -m benchmarks.replay

One run stands as the baseline and another as the check, so whatever differs between two processes
or cards is kept. Rounds are drawn with replacement, for as long as the gate asks for more. A
slowdown is planted by scaling them. The runs that the rule was tuned on are left out.
"""

import functools
import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from benchmarks.recorded_rounds import FOLDER, load
from perfsuite.core import gate
from perfsuite.core.baselines import Baseline, baseline_from
from perfsuite.core.records import Record
from perfsuite.core.verdicts import MOST_ROUNDS, ROUNDS_A_LOOK

Cases = dict[str, Record]

TUNED_UNTIL = "20261225111200"  # the rule's constants were chosen on the runs before this time
REPLAYS = 1200
SHORTEST_US = 20
# Each slowdown, and the tolerance that it is looked for with.
PLANTED = [(0.01, 0.005), (0.02, 0.01), (0.03, 0.02), (0.05, 0.02)]
RECORDING = gate.Policy(update=frozenset({"new"}))


def pairs(device: Path, *, same_card: bool) -> list[tuple[Cases, Cases]]:
    """Pair each held-out run with baselines. On its own card, those are held out too."""
    runs = {path: load(path) for path in sorted(device.glob("*/*.jsonl"))}
    held_out = [path for path in runs if path.stem >= TUNED_UNTIL]
    return [
        (runs[old], runs[new])
        for old, new in itertools.product(held_out if same_card else runs, held_out)
        if old != new and (old.parent == new.parent) == same_card
    ]


def measure(
    source: Record, scale: float, old: Baseline | None, policy: gate.Policy, draw: random.Random
) -> Record:
    record = replace(source, rounds=())
    while len(record.rounds) < MOST_ROUNDS:
        drawn = draw.choices(source.rounds, k=ROUNDS_A_LOOK)
        scaled = (replace(one, time_us=one.time_us * scale) for one in drawn)
        record = replace(record, rounds=(*record.rounds, *scaled))
        if not gate.needs_more_rounds(record, old, policy):
            break
    return record


def replays(
    chosen: Sequence[tuple[Cases, Cases]],
    count: int,
    slowdown: float = 0,
    tolerance: float | None = 0.02,
    recording: gate.Policy = RECORDING,
) -> Iterator[list[gate.Case]]:
    """Yield whole strict runs, against baselines whose rounds were taken under `recording`."""
    draw, policy = random.Random(0), gate.Policy(tolerance, strict=True)
    for old, new in itertools.islice(itertools.cycle(chosen), count):
        cases = []
        for name in sorted(old.keys() & new.keys()):
            baseline = baseline_from(measure(old[name], 1, None, recording, draw))
            record = measure(new[name], 1 + slowdown, baseline, policy, draw)
            cases.append(gate.decide(record, baseline, policy))
        yield cases


def failing_share(runs: Iterator[list[gate.Case]]) -> float:
    failed = [any(case.outcome == "failed" for case in run) for run in runs]
    return sum(failed) / len(failed)


def caught_share(runs: Iterator[list[gate.Case]]) -> float:
    cases = [case for run in runs for case in run if case.record.time_us > SHORTEST_US]
    return sum(case.judgement.verdict == "slower" for case in cases) / len(cases)


def report(device: Path) -> None:
    same, other = (pairs(device, same_card=same_card) for same_card in (True, False))
    print(f"\n{device.name}: {len(same)} pairs of runs on one card, {len(other)} across cards")
    print(f"Strict runs that fail on another card: {failing_share(replays(other, REPLAYS)):.1%}")
    accepted = failing_share(replays(same, REPLAYS, recording=gate.Policy()))
    print(f"On the same card, with an ordinary run accepted as the baseline: {accepted:.1%}\n")
    print("| Slowdown | Tolerance | Cases caught | Unchanged runs that fail |\n|---|---|---|---|")

    @functools.cache
    def failing(tolerance: float) -> float:
        # A tight tolerance takes every round, and fails too often to need many replays.
        count = REPLAYS if tolerance >= 0.02 else REPLAYS // 10
        return failing_share(replays(same, count, 0, tolerance))

    for slowdown, tolerance in PLANTED:
        caught = caught_share(replays(same, REPLAYS // 20, slowdown, tolerance))
        print(f"| {slowdown:.0%} | {tolerance:.1%} | {caught:.1%} | {failing(tolerance):.1%} |")


if __name__ == "__main__":
    for folder in sorted(FOLDER.iterdir()):
        report(folder)
