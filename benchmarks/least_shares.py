"""Sets the suite's least roofline shares, 10% under the slowest time on any GPU of a model.

    python -m benchmarks.least_shares

It reads the runs that `benchmarks.recorded_rounds` has kept, so have that forget a kernel that
has since changed.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.recorded_rounds import SUITE_FOLDER, RecordedRun, runs_in
from perfsuite.hardware.devices import model_key
from perfsuite.model.records import Record

SHARES = Path(__file__).parents[1] / "tests/suite/least_shares.json"
MARGIN = 0.1


def slowest_share(record: Record) -> float:
    """Return the share of the slowest round but one, which may have been a stray.

    Some kernels take one of several times, by where their tensors lie, and a time that is rare on
    one GPU is the usual one on another.
    """
    assert record.roofline
    return record.roofline.time_us / sorted(record.times_us)[-2]


def least_shares(runs: Iterable[RecordedRun]) -> dict[str, float]:
    reached: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        for case, record in run.cases.items():
            if record.roofline:
                reached[case].append(slowest_share(record))
    return {case: float(f"{min(shares) * (1 - MARGIN):.3g}") for case, shares in reached.items()}


def main() -> None:
    by_model = json.loads(SHARES.read_text("utf-8"))
    for model in by_model:
        runs = runs_in(SUITE_FOLDER / model_key(model))
        by_model[model] = least_shares(runs)
        print(f"{model}: {len(by_model[model])} shares, from {len({run.gpu for run in runs})} GPUs")
    SHARES.write_text(json.dumps(by_model, indent=2, sort_keys=True) + "\n", "utf-8")


if __name__ == "__main__":
    main()
