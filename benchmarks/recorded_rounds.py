"""Keeps the rounds of real runs of unchanged code, and nothing else of them, for replaying.

python -m benchmarks.recorded_rounds RUN...
"""

import sys
from pathlib import Path

import msgspec

from perfsuite.core.records import CardState, Method, Record, Round
from perfsuite.store.runs import read_run

FOLDER = Path(__file__).parents[1] / "tests/harness/rounds"
METHOD = Method("device", "cold", sustained=False, move=True)


class Line(msgspec.Struct, array_like=True):
    """One case of one run."""

    case: str
    times_us: list[float]
    clocks_mhz: list[float | None]
    controls_us: dict[str, float]


def keep(run_file: str) -> None:
    run = read_run(Path(run_file))
    timed = [case.record for case in run.cases if isinstance(case.record, Record)]
    quiet = [one for one in timed if one.method == METHOD and one.rounds and not one.disturbance]
    ((device, card),) = {(one.device, one.card) for one in quiet}
    lines = (
        Line(one.id, one.times_us, [r.state.clock_mhz for r in one.rounds], one.controls_us)
        for one in quiet
    )
    path = FOLDER / device / card / f"{''.join(filter(str.isdigit, run.started or ''))[:14]}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines(lines))
    print(f"{len(quiet)} cases in {path}")


def load(path: Path) -> dict[str, Record]:
    def record(line: Line) -> Record:
        states = (CardState(clock, controls_us=line.controls_us) for clock in line.clocks_mhz)
        return Record(
            module=line.case,
            test="",
            name=None,
            device=path.parent.parent.name,
            card=path.parent.name,
            method=METHOD,
            inputs="",
            rounds=tuple(
                Round(time_us, state=state)
                for time_us, state in zip(line.times_us, states, strict=True)
            ),
        )

    lines = msgspec.json.Decoder(Line).decode_lines(path.read_bytes())
    return {line.case: record(line) for line in lines}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        keep(name)
