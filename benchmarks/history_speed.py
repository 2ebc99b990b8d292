"""Times `perfsuite history`, start-up included, on a year of nightly runs of 300 timed cases.

    python -m benchmarks.history_speed [FOLDER]

The cases are copies of the timed ones in examples/runs/h100.json, with every sample and kernel.
Each night's times are jittered, on one of four GPUs. One case in 10 has a step, and one in 10 a
creep. Give a folder to keep the runs.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

from benchmarks.compare_speed import EXAMPLE, replicated
from benchmarks.history_detection import FIRST_NIGHT, creep, step, unchanged
from perfsuite.model.runs import ExitStatus
from perfsuite.report.formats import FORMATS
from perfsuite.store.runs import read_run, write_run

NIGHTS, CASES = 365, 300


def write_year(folder: Path) -> None:
    run, draw = replicated(read_run(EXAMPLE), CASES, 1), random.Random(0)
    plants = [step(200), creep(300), *[unchanged] * 8]
    for night in range(NIGHTS):
        card, cases = draw.randrange(4), []
        for index, case in enumerate(run.cases):
            scale = plants[index % 10](night) * (1 + card / 200) * draw.lognormvariate(0, 0.004)
            rounds = tuple(
                replace(one, time_us=round(one.time_us * scale, 3)) for one in case.record.rounds
            )
            record = replace(case.record, card=f"card{card}", rounds=rounds)
            cases.append(replace(case, record=record))
        started = (FIRST_NIGHT + timedelta(days=night)).isoformat()
        tonight = replace(run, cases=tuple(cases), started=started, commit=draw.randbytes(20).hex())
        write_run(folder / f"{started[:10]}.json", tonight)


def main(folder: Path) -> None:
    if not any(folder.glob("*.json")):
        write_year(folder)
    print(f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f} MB of runs")
    print("format    seconds  of CPU  peak MB  report MB")
    for form in FORMATS:
        command = [sys.executable, "-m", "perfsuite", "history", folder, "--format", form]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            report = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        elapsed, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        if os.waitstatus_to_exitcode(status) != ExitStatus.FAILED or not report:
            sys.exit("history should have found the slowdowns.")
        peak_mb, report_mb = usage.ru_maxrss * 1024 / 1e6, len(report) / 1e6
        print(f"{form:8} {elapsed:8.1f} {cpu:7.1f} {peak_mb:8.0f} {report_mb:10.1f}")
    slower = sum(case["verdict"] == "slower" for case in json.loads(report)["cases"])
    print(f"{slower} cases are slower, of {CASES // 5} planted")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
