"""Times `perfsuite compare`, start-up included, on runs of 1,250, 2,500 and 5,000 cases.

    python -m benchmarks.compare_speed

The cases are copies of the timed ones in examples/runs/h100.json, with every sample and kernel.
Each copy's rounds are jittered, and one case in 50 is 10% slower in NEW.
"""

import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from perfsuite.model.records import Record
from perfsuite.model.runs import ExitStatus, Run
from perfsuite.store.runs import read_run, write_run

EXAMPLE = Path(__file__).parents[1] / "examples/runs/h100.json"
SIZES = (1250, 2500, 5000)
REPEATS = 3


def replicated(run: Run, size: int, slowdown: float) -> Run:
    draw = random.Random(slowdown)
    timed = [case for case in run.cases if isinstance(case.record, Record)]
    cases = []
    for index, case in zip(range(size), cycle(timed)):
        factor = slowdown if index % 50 == 0 else 1
        rounds = tuple(
            replace(one, time_us=round(one.time_us * factor * draw.lognormvariate(0, 0.001), 3))
            for one in case.record.rounds
        )
        record = replace(case.record, module=f"copy{index}/{case.record.module}", rounds=rounds)
        cases.append(replace(case, record=record))
    return replace(run, cases=tuple(cases))


def seconds(*arguments: object) -> float:
    command = [sys.executable, "-m", "perfsuite", "compare", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True)
    elapsed = time.perf_counter() - start
    if done.returncode != ExitStatus.FAILED or done.stderr:
        sys.exit(f"compare should find slowdowns, and exited {done.returncode}: {done.stderr!r}")
    return elapsed


def main() -> None:
    example = read_run(EXAMPLE)
    print(f"cases  MB a side  text, s  json, s  (the median of {REPEATS})")
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old.json"), Path(folder, "new.json")
        for size in SIZES:
            write_run(old, replicated(example, size, 1))
            write_run(new, replicated(example, size, 1.1))
            text, json = (
                median(seconds(old, new, "--format", form) for _ in range(REPEATS))
                for form in ("text", "json")
            )
            print(f"{size:5}  {new.stat().st_size / 1e6:9.1f}  {text:7.2f}  {json:7.2f}")


if __name__ == "__main__":
    main()
