"""Sets the suite's least roofline shares, for the GPU of a run, 10% under what it measured.

    python -m benchmarks.least_shares RUN

A share that is set only ever rises. To lower one, delete it first, and say why in the commit.
"""

import json
import sys
from pathlib import Path

from perfsuite.model.records import Record
from perfsuite.store.runs import read_run

SHARES = Path(__file__).parents[1] / "tests/suite/least_shares.json"
MARGIN = 0.1


def main(run_file: str) -> None:
    run = read_run(Path(run_file))
    (device,) = run.devices
    by_card = json.loads(SHARES.read_text("utf-8"))
    shares = by_card.setdefault(device.name, {})
    for case in run.cases:
        record = case.record
        timed = isinstance(record, Record) and record.roofline_share
        if timed and case.judgement.verdict not in ("invalid", "inconclusive"):
            least = float(f"{record.roofline_share * (1 - MARGIN):.3g}")
            shares[record.id] = max(least, shares.get(record.id, 0))
    SHARES.write_text(json.dumps(by_card, indent=2, sort_keys=True) + "\n", "utf-8")
    print(f"{len(shares)} shares for the {device.name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
