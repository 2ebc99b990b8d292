"""Reads pytest-benchmark's JSON as a run."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from perfsuite.hardware.devices import model_key
from perfsuite.model.reasons import Reason
from perfsuite.model.records import Method, Record, Round, TimerName
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.store.documents import convert


class _Stats(msgspec.Struct):
    median: Annotated[float, msgspec.Meta(gt=0, le=1e6)]  # seconds


class _Ours(msgspec.Struct):
    """What our plugin leaves in the rows that it fills."""

    module: str
    test: str
    name: str | None
    device: str
    timer: TimerName


class _Extra(msgspec.Struct):
    perfsuite: _Ours | None = None


class _Benchmark(msgspec.Struct):
    fullname: str
    stats: _Stats
    extra_info: _Extra = msgspec.field(default_factory=_Extra)


class _Cpu(msgspec.Struct):
    brand_raw: str = ""
    model: int | str | None = None


class _Machine(msgspec.Struct):
    cpu: _Cpu = msgspec.field(default_factory=_Cpu)
    python_version: str = ""


class _Commit(msgspec.Struct):
    id: str | None = None
    dirty: bool = False


class _File(msgspec.Struct):
    machine_info: _Machine
    benchmarks: list[_Benchmark]
    datetime: str | None = None
    commit_info: _Commit | None = None


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and {"benchmarks", "machine_info"} <= document.keys()


def to_run(document: Any, path: Path) -> Run:
    file = convert(document, _File, path)
    cases = (_case(row, file.machine_info) for row in file.benchmarks)
    commit = file.commit_info
    if commit is None or commit.id in ("unversioned", "unknown"):
        commit = _Commit()
    return Run(tuple(cases), started=file.datetime, commit=commit.id, dirty=commit.dirty)


def _case(row: _Benchmark, machine: _Machine) -> Case:
    # As the host timer names it, so that a test which moves to `perf` can be compared.
    cpu = model_key(f"{machine.cpu.brand_raw.partition('@')[0]} {machine.cpu.model or ''}")
    module, _, test = row.fullname.partition("::")
    origin = row.extra_info.perfsuite or _Ours(module.removesuffix(".py"), test, None, cpu, "host")
    record = Record(
        module=origin.module,
        test=origin.test,
        name=origin.name,
        device=origin.device,
        card="unknown",
        method=Method(origin.timer, "warm", sustained=True, move=False),
        inputs="",
        versions={"python": machine.python_version} if machine.python_version else {},
        # Samples from one process are not independent evidence, so the whole file is one round.
        rounds=(Round(row.stats.median * 1e6),),
    )
    return Case(record, Judgement("new", (Reason("no_baseline"),)), "passed")
