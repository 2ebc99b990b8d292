"""The rounds of real runs of unchanged code, and nothing else of them: a line for each case."""

from pathlib import Path

import msgspec

from perfsuite.core.records import CardState, Method, Record, Round

FOLDER = Path(__file__).parents[1] / "tests/harness/rounds"
METHOD = Method("device", "cold", sustained=False, move=True)


class Line(msgspec.Struct, array_like=True):
    """One case of one run."""

    case: str
    times_us: list[float]
    clocks_mhz: list[float | None]
    controls_us: dict[str, float]


def keep(record: Record, run: str) -> None:
    if record.method != METHOD or not record.rounds or record.disturbance:
        return
    clocks = [one.state.clock_mhz for one in record.rounds]
    path = FOLDER / record.device / record.card / f"{run}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as lines:
        line = Line(record.id, record.times_us, clocks, record.controls_us)
        lines.write(msgspec.json.encode(line) + b"\n")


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
