"""Runs the suite's timed cases strictly, again and again, and counts the runs that fail.

python -m benchmarks.live_runs COUNT FOLDER [PYTEST ARGUMENTS]

The run files go into FOLDER, and every one that is there is counted.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from perfsuite.core.runs import exit_status
from perfsuite.store.runs import read_run

SHORT_US = 1000


def main(count: int, folder: Path, arguments: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for _ in range(count):
        run_file = folder / time.strftime("%Y%m%d%H%M%S.json", time.gmtime())
        strict = ["run", "-q", "-m", "requires_gpu", "--perf-strict", f"--perf-json={run_file}"]
        command = [sys.executable, "-m", "perfsuite", *strict, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if not run_file.exists():
            sys.exit(done.stdout + done.stderr)
    runs = {path.name: read_run(path) for path in sorted(folder.glob("*.json"))}
    for name, run in runs.items():
        unknown = sum(case.judgement.unknown_card for case in run.cases)
        print(f"{name}: exit {exit_status(run):d}, {len(run.cases)} cases, {unknown} on a new card")
        for case in run.cases:
            if case.judgement.verdict != "same":
                print(f"  {case.record.id} {case.judgement.reason}")
    records = [case.record for run in runs.values() for case in run.cases]
    seconds = [one.seconds for one in records if one.time_us and one.time_us < SHORT_US]
    print(f"{sum(bool(exit_status(run)) for run in runs.values())} of {len(runs)} runs failed")
    print(f"The median case under 1 ms took {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
