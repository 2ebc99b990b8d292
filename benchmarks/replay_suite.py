"""Replays runs of the whole suite against the shipped baselines, as `replay.py` does its rounds.

python -m benchmarks.replay_suite [--against RUN] RUN [RUN ...]

With --against, that run's cases are the baselines, as for a team that has recorded one card.
Every timed case counts toward a false alarm, with its own timer, tolerance and least share.
"""

import argparse
import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.replay import REPLAYS, caught_share, failing_share, measure
from perfsuite.core import gate
from perfsuite.core.baselines import baseline_from
from perfsuite.core.runs import Run
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import read_run

SHIPPED = BaselineFolder(Path(__file__).parents[1] / "baselines")


def replays(
    runs: Sequence[Run], count: int, slowdown: float = 0, against: Run | None = None
) -> Iterator[list[gate.Case]]:
    """A slowdown is planted only where the tolerance is the device timer's default."""
    draw, policy = random.Random(0), gate.Policy(strict=True)
    own = against and {record.id: baseline_from(record) for record in against.timings}
    for run in itertools.islice(itertools.cycle(runs), count):
        cases = []
        for source in run.timings:
            if slowdown and (source.tolerance or source.method.timer != "device"):
                continue
            baseline = (own or SHIPPED.entries(source.device, source.module)).get(source.id)
            record = measure(source, 1 + slowdown, baseline, policy, draw)
            cases.append(gate.decide(record, baseline, policy))
        yield cases


def main(runs: Sequence[Run], against: Run | None) -> None:
    unchanged = replays(runs, REPLAYS, against=against)
    failures = [[case for case in run if case.outcome == "failed"] for run in unchanged]
    print(f"Unchanged runs that fail, of {REPLAYS}: {failing_share(iter(failures)):.1%}")
    for name, count in Counter(case.record.id for run in failures for case in run).most_common():
        print(f"  {count} {name}")
    for slowdown in (0.03, 0.05):
        caught = caught_share(replays(runs, REPLAYS // 20, slowdown, against))
        print(f"Cases caught at {slowdown:.0%}: {caught:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--against", type=Path)
    asked = parser.parse_args()
    main([read_run(path) for path in asked.runs], asked.against and read_run(asked.against))
