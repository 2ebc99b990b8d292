"""Joins repeated runs of one card into one run file, from which `perfsuite accept` can record.

python -m benchmarks.pool_runs POOLED RUN RUN [RUN ...]

Two runs have about as many rounds as `--perf-update` takes, and cost no further time on the card.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from perfsuite.core.runs import Run
from perfsuite.core.sides import side_of_runs
from perfsuite.store.runs import read_own_run, write_run


def pool(runs: Sequence[Run]) -> Run:
    side = side_of_runs(runs)
    cases = tuple(case for repeats in side.cases.values() for case in repeats)
    return replace(runs[-1], cases=cases, errors=side.errors, interrupted=side.interrupted)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    write_run(Path(sys.argv[1]), pool([read_own_run(Path(name)) for name in sys.argv[2:]]))
