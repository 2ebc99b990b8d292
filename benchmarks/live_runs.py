"""Runs the suite's timed cases strictly, again and again, and counts the runs that fail.

python -m benchmarks.live_runs COUNT FOLDER [PYTEST ARGUMENTS]

Each run leaves a log and a run file in FOLDER, and every run that is there is counted, so a series
can be made in parts. Every third one takes the tests backwards.
"""

import statistics
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from perfsuite.model.runs import Run, exit_status
from perfsuite.report.reasons import sentence
from perfsuite.store.runs import read_run

SHORT_US = 1000


def run_files(folder: Path) -> list[Path]:
    """Return the file of each run that began, whether or not it lived to write it."""
    begun = [*folder.glob("*.log"), *folder.glob("*.json")]
    return sorted({path.with_suffix(".json") for path in begun})


def run_once(folder: Path, arguments: list[str]) -> Path:
    backwards = len(run_files(folder)) % 3 == 2
    run_file = folder / f"{datetime.now(UTC):%Y%m%d%H%M%S%f}{'-backwards' * backwards}.json"
    command = [sys.executable, "-m", "perfsuite", "run", "-q", "-m", "requires_gpu"]
    command += ["--perf-strict", f"--perf-json={run_file}", *arguments]
    if backwards:
        command += ["-p", "benchmarks.backwards"]
    with run_file.with_suffix(".log").open("x") as log:
        subprocess.run(command, stdout=log, stderr=subprocess.STDOUT)
    return run_file


def show(run_file: Path) -> Run | None:
    if not run_file.exists():
        print(f"{run_file.name}: never written, see {run_file.with_suffix('.log')}", flush=True)
        return None
    run = read_run(run_file)
    unknown = sum(case.judgement.unknown_card for case in run.cases)
    summary = f"exit {exit_status(run):d}, {len(run.cases)} cases, {unknown} on a new card"
    odd = [case for case in run.cases if case.judgement.verdict != "same"]
    reasons = [f"{case.record.id} {sentence(case.judgement)}" for case in odd]
    print(f"{run_file.name}: {summary}", *reasons, sep="\n  ", flush=True)
    return run


def main(count: int, folder: Path, arguments: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    begun = [show(run_file) for run_file in run_files(folder)]
    for _ in range(count):
        begun.append(show(run_once(folder, arguments)))
        if begun[-1] is None:
            break
    runs = [run for run in begun if run is not None]
    failed, lost = sum(bool(exit_status(run)) for run in runs), len(begun) - len(runs)
    print(f"Of {len(begun)} runs, {failed} failed and {lost} left no result")
    timed = [record for run in runs for record in run.timings]
    if seconds := [one.seconds for one in timed if one.time_us and one.time_us < SHORT_US]:
        print(f"The median case under 1 ms took {statistics.median(seconds):.2f} s")
    return int(bool(failed or lost or not runs))


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    sys.exit(main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
