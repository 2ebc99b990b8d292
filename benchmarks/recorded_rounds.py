"""What the replay needs of real runs of unchanged code: a file for each run, a line for each case.

python -m benchmarks.recorded_rounds RUN...
python -m benchmarks.recorded_rounds --forget 2026-12-30 CASE...

The first adds run files from --perf-json, and changes no file that is there. The second drops
cases whose kernel changed on that day from the whole-suite runs of earlier days.
"""

import sys
from collections.abc import Collection
from datetime import date
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from perfsuite.hardware.devices import first_model
from perfsuite.hardware.roofline import Bound
from perfsuite.model.records import GpuState, Method, Record, Round, TimerName
from perfsuite.store.runs import read_run

_DATA = Path(__file__).parents[1] / "tests/data"
FOLDER = _DATA / "rounds"  # runs of a third of the suite, with extra rounds and no rooflines
SUITE_FOLDER = _DATA / "suite_rounds"  # runs of all of it
# The H200s that were recorded after the last change to the judge.
LATER_H200S = frozenset({"f180606c62e3", "588d11326b41"})
METHOD = Method("device", "cold", sustained=False, move=True)


class Line(msgspec.Struct, array_like=True):
    """One case of one run."""

    case: str
    times_us: list[float]
    clocks_mhz: list[float | None]  # one a round, or one for all
    controls_us: dict[str, float]
    roofline: tuple[float, str] | None = None
    min_share: float | None = None
    tolerance: float | None = None
    link_shares: dict[str, float] = {}
    timer: TimerName = "device"
    cpu: str = ""  # its model, for the host timer
    cpu_controls_us: list[float] = []  # of each round, likewise


class RecordedRun(NamedTuple):
    gpu: str
    started: str
    cases: dict[str, Record]


def path_of(record: Record, started: str) -> Path:
    return SUITE_FOLDER / first_model(record.device) / record.card / f"{started}.jsonl"


def keep(record: Record, started: str) -> None:
    if record.card == "cpu" or not record.rounds or record.disturbance or record.fallback:
        return
    line = Line(
        record.id,
        record.times_us,
        [record.clock_mhz],
        record.controls_us,
        record.roofline and (float(f"{record.roofline.time_us:.6g}"), record.roofline.term),
        record.min_share,
        record.tolerance,
        record.link_shares,
        record.method.timer,
        record.device.partition("+")[2],
        [us for one in record.rounds if (us := one.state.controls_us.get("CPU"))],
    )
    path = path_of(record, started)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as lines:
        lines.write(msgspec.json.encode(line) + b"\n")


def load(path: Path) -> dict[str, Record]:
    model, gpu = path.parts[-3:-1]

    def record(line: Line) -> Record:
        controls = cycle([{"CPU": us} for us in line.cpu_controls_us] or [{}])
        states = (
            GpuState(clock, controls_us=line.controls_us | next(controls))
            for clock in cycle(line.clocks_mhz)
        )
        return Record(
            module=line.case,
            test="",
            name=None,
            device=f"{model}+{line.cpu}" if line.cpu else model,
            card=gpu,
            method=replace(METHOD, timer=line.timer),
            inputs="",
            rounds=tuple(Round(time_us, state=next(states)) for time_us in line.times_us),
            roofline=line.roofline and Bound(*line.roofline),
            min_share=line.min_share,
            tolerance=line.tolerance,
            link_shares=line.link_shares,
        )

    lines = msgspec.json.Decoder(Line).decode_lines(path.read_bytes())
    return {line.case: record(line) for line in lines}


def runs_in(folder: Path) -> list[RecordedRun]:
    """Return the runs on one model of GPU, oldest first."""
    paths = sorted(folder.glob("*/*.jsonl"), key=lambda path: path.stem)
    return [RecordedRun(path.parent.name, path.stem, load(path)) for path in paths]


def add(run_file: Path) -> None:
    run = read_run(run_file)
    started = f"{run.started_at:%Y%m%d%H%M%S}"
    if any(path_of(record, started).exists() for record in run.timings):
        sys.exit(f"{run_file} has been added before.")
    for record in run.timings:
        keep(record, started)


def forget(changed_on: date, cases: Collection[str]) -> None:
    decoder = msgspec.json.Decoder(Line)
    earlier = (one for one in SUITE_FOLDER.glob("*/*/*.jsonl") if one.stem < f"{changed_on:%Y%m%d}")
    files = {path: path.read_bytes().splitlines(True) for path in earlier}
    known = {decoder.decode(line).case for lines in files.values() for line in lines}
    if unknown := set(cases) - known:
        sys.exit(f"No earlier run has {min(unknown)}.")
    for path, lines in files.items():
        path.write_bytes(b"".join(one for one in lines if decoder.decode(one).case not in cases))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--forget"]:
        day, *changed = sys.argv[2:] or sys.exit(__doc__)
        forget(date.fromisoformat(day), changed)
    else:
        for name in sys.argv[1:] or sys.exit(__doc__):
            add(Path(name))
