"""Sets the suite's least roofline shares, 10% under the slowest run on any GPU of a model.

    python -m benchmarks.least_shares

It reads the runs that `benchmarks.recorded_rounds` has kept, so delete those of a kernel that has
since become faster. A case that is in none keeps its share.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.recorded_rounds import SUITE_FOLDER, RecordedRun, runs_in
from perfsuite.hardware.devices import model_key

SHARES = Path(__file__).parents[1] / "tests/suite/least_shares.json"
MARGIN = 0.1


def least_shares(runs: Iterable[RecordedRun]) -> dict[str, float]:
    reached: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        for case, record in run.cases.items():
            if record.roofline_share:
                reached[case].append(record.roofline_share)
    return {case: float(f"{min(shares) * (1 - MARGIN):.3g}") for case, shares in reached.items()}


def main() -> None:
    by_model = json.loads(SHARES.read_text("utf-8"))
    for model, shares in by_model.items():
        runs = runs_in(SUITE_FOLDER / model_key(model))
        shares |= (found := least_shares(runs))
        print(f"{model}: {len(found)} shares, from {len({run.gpu for run in runs})} GPUs")
    SHARES.write_text(json.dumps(by_model, indent=2, sort_keys=True) + "\n", "utf-8")


if __name__ == "__main__":
    main()
