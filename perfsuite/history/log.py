"""What a history keeps of its runs: little enough that years of them fit in memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from perfsuite.compare.sides import Key, disturbance, is_invalid, key_of
from perfsuite.model.breakdown import has_kernel_rounds, kernel_times_us
from perfsuite.model.problems import own_problems
from perfsuite.model.records import CodeRecord, GpuState, Record, Round
from perfsuite.model.runs import Run, TestProblem
from perfsuite.model.steps import Origin
from perfsuite.model.verdicts import PASSING, Case, Judgement

_T = TypeVar("_T")

# `latest` has too few runs to be a change point, and `card` came with other GPUs.
Kind = Literal["step", "creep", "latest", "card"]
State = Literal["open", "accepted", "recovered", "waived", "superseded"]


class RunId(NamedTuple):
    """Which run. Run ids sort by time."""

    started: datetime
    file: str
    commit: str | None
    dirty: bool

    @property
    def day(self) -> date:
        return self.started.date()


class Lapse(NamedTuple):
    """Why a run did not judge a case."""

    code: Literal[
        "inconclusive", "invalid", "disturbed", "skipped", "failed", "other_model", "absent"
    ]
    subject: str = ""  # the fault, the disturbance, the test's own reason or the other model
    judgement: Judgement | None = None  # the gate's, if it was inconclusive or invalid


class DataPoint(NamedTuple):
    """One case in one run."""

    run: RunId
    record: Record | CodeRecord  # without its rounds, and shared by the runs that are alike
    lacked_baseline: bool
    failed: bool  # the gate, with no waiver
    lapse: Lapse | None
    gated: bool  # it had a baseline of the user's, or became one
    usable: bool
    waived: bool
    on_baseline: bool  # it matched a baseline of the user's, or became one
    baseline_us: float | None = None
    card: str = ""
    time_us: float = math.nan
    packed_rounds: bytes = b""
    packed_origins: bytes = b""
    kernels_us: Mapping[str, float] = MappingProxyType({})  # where the call has several
    host_us: float | None = None

    @property
    def timing(self) -> Record:
        assert isinstance(self.record, Record)
        return self.record

    def unpacked(self) -> Record:
        """Return the record as it was measured, with all that the judge reads of its rounds."""
        rounds = tuple(
            Round(time_us, (), None, GpuState(mhz, controls_us=controls_us), tuple(each), *of_host)
            for time_us, mhz, controls_us, each, *of_host in msgspec.msgpack.decode(
                self.packed_rounds
            )
        )
        record = replace(self.timing, card=self.card, rounds=rounds)
        if not self.packed_origins:
            return record
        origins = msgspec.msgpack.decode(self.packed_origins, type=tuple[Origin, ...])
        return replace(record, facts=replace(record.facts, origins=origins))


class Change(NamedTuple):
    """The judge's answer on some earlier runs of one case and some later ones."""

    kind: Kind
    judgement: Judgement
    good: RunId  # the last run that is surely before it
    first: RunId  # the likeliest first run that has it
    bad: RunId  # the first run that surely has all of it
    old: tuple[RunId, ...]  # the runs that were judged
    new: tuple[RunId, ...]
    state: State = "open"
    versions: tuple[tuple[str, str, str], ...] = ()  # each name, at `good` and at `bad`

    @property
    def is_slowdown(self) -> bool:
        """Tell whether the later runs are slower, and are enough to be a change point."""
        return self.judgement.verdict == "slower" and self.kind != "latest"


class Summary(NamedTuple):
    """What a run says apart from its measurements."""

    cases: frozenset[Key]
    devices: frozenset[str]
    timed: bool  # it has a timing
    problems: dict[str, TestProblem]
    lacked_gpu: bool
    finished: bool  # with no error
    no_baselines: bool  # it was meant to measure without any


@dataclass
class Log:
    runs: dict[RunId, Summary] = field(default_factory=dict)
    copies: int = 0
    newest: dict[Key, tuple[RunId, Case]] = field(default_factory=dict)  # whole, for its page
    _stated: dict[Key, list[DataPoint]] = field(default_factory=lambda: defaultdict(list))
    _unstated: dict[Key, list[DataPoint]] = field(default_factory=lambda: defaultdict(list))
    _seen: set[int] = field(default_factory=set)
    _shared: dict[object, Any] = field(default_factory=dict)

    def add(self, run_id: RunId, run: Run, *, from_benchmark: bool = False) -> None:
        points = [(key_of(case), self._point(run_id, case)) for case in run.cases]
        # The same rounds are one measurement, whatever was added to their file or made of them.
        content = [(key, one.card, one.packed_rounds or one.record) for key, one in points]
        whole = (run_id.started, run_id.commit, run.problems, run.errors, run.interrupted, content)
        fields = msgspec.to_builtins(whole, order="sorted", str_keys=True, builtin_types=[bytes])
        identity = hash(msgspec.msgpack.encode(fields))
        if identity in self._seen:
            self.copies += 1
            return
        self._seen.add(identity)
        for case in run.cases:
            self._keep_if_newest(run_id, case, from_benchmark)
        for key, point in points:
            (self._unstated if from_benchmark else self._stated)[key].append(point)
        keys = frozenset(key for key, _ in points)
        self.runs[run_id] = Summary(
            self._shared.setdefault(keys, keys),
            frozenset(key.device for key in keys),
            bool(run.timings),
            {problem.test: problem for problem in own_problems(run)},
            run.lacked_gpu or not run.cases,
            not (run.interrupted or run.errors),
            run.no_baselines,
        )

    def cases(self) -> Iterator[tuple[Key, list[DataPoint]]]:
        """Yield each case's points in order. pytest-benchmark's count until our files begin."""
        for key in sorted(self._stated.keys() | self._unstated.keys()):
            ours = self._stated.get(key, [])
            begun = min((point.run for point in ours), default=None)
            theirs = [one for one in self._unstated.get(key, []) if not begun or one.run < begun]
            yield key, sorted(theirs + ours, key=lambda point: point.run)

    def _keep_if_newest(self, run_id: RunId, case: Case, from_benchmark: bool) -> None:
        key = key_of(case)
        later = key not in self.newest or run_id > self.newest[key][0]
        # As in `cases`, pytest-benchmark's give way to ours.
        stated = key in self._stated
        if (later and not stated) if from_benchmark else (later or not stated):
            self.newest[key] = run_id, case

    def _point(self, run_id: RunId, case: Case) -> DataPoint:
        record, judgement, lapse = case.record, case.judgement, _lapse(case)
        own_baseline = judgement.verdict != "new" and not case.shipped_baseline
        gate = (
            judgement.verdict == "new" and not case.recorded,
            case.outcome == "failed" and not case.excused,
            lapse,
            case.recorded or own_baseline,
            not lapse or lapse.code == "inconclusive",
            case.waived,
            case.recorded or (own_baseline and judgement.verdict in PASSING),
        )
        if isinstance(record, CodeRecord) or (time_us := record.time_us) is None:
            return DataPoint(run_id, self._share(case, record), *gate)
        rounds = [
            (
                one.time_us,
                one.state.clock_mhz,
                one.state.controls_us,
                one.kernels_us,
                one.host_us,
                one.cpu_control_us,
            )
            for one in record.rounds
        ]
        # Origins hold times, so no two runs could share them.
        origins, facts = record.facts.origins, replace(record.facts, origins=())
        several = len(facts.kernel_names) > 1 and has_kernel_rounds(record)
        kernels_us = kernel_times_us([record]) if several else {}
        return DataPoint(
            run_id,
            self._share(
                case, replace(record, rounds=(), card="", seconds=None, notes=(), facts=facts)
            ),
            *gate,
            time_us if case.recorded else judgement.baseline_us,
            self._shared.setdefault(record.card, record.card),
            time_us,
            msgspec.msgpack.encode(rounds, order="deterministic"),
            msgspec.msgpack.encode(origins) if origins else b"",
            {self._shared.setdefault(name, name): us for name, us in kernels_us.items()},
            record.host_us if record.host_rounds_us else None,
        )

    def _share(self, case: Case, record: _T) -> _T:
        """Return this case's last record in place of an equal one."""
        key = key_of(case)
        if self._shared.get(key) != record:
            self._shared[key] = record
        shared: _T = self._shared[key]
        return shared


def _lapse(case: Case) -> Lapse | None:
    judgement = case.judgement
    if judgement.verdict == "invalid":
        return Lapse("invalid", judgement=judgement)
    if is_invalid(case):
        return Lapse("invalid", case.record.fault or "")
    if why := disturbance(case):
        return Lapse("disturbed", why)
    if judgement.verdict == "inconclusive":
        return Lapse("inconclusive", judgement=replace(judgement, baseline_rounds_us=()))
    return None
