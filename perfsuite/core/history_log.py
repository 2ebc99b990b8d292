"""What a history keeps of its runs: little enough that years of them fit in memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from perfsuite.core.gate import Case
from perfsuite.core.mishaps import own_mishaps
from perfsuite.core.records import CardState, CodeRecord, Record
from perfsuite.core.runs import Mishap, Run
from perfsuite.core.sides import Key, disturbance, is_invalid, key_of
from perfsuite.core.verdicts import Judgement

_T = TypeVar("_T")

# `latest` has not lasted long enough, and `card` came with another card: neither is certain.
Kind = Literal["step", "creep", "latest", "card"]


class Stamp(NamedTuple):
    """Which run. Stamps sort by time."""

    started: datetime
    file: str
    commit: str | None
    dirty: bool


class Night(NamedTuple):
    """One case in one run."""

    run: Stamp
    record: Record | CodeRecord  # without its rounds, and shared by the nights that are alike
    lacked_baseline: bool
    failed: bool  # the gate, with no waiver
    unjudged: str | None  # why the gate could not tell
    usable: bool
    waived: bool
    on_baseline: bool  # it matched a baseline of the user's, or became one
    baseline_us: float | None
    card: str = ""
    time_us: float = math.nan
    rounds_us: tuple[float, ...] = ()
    clock_mhz: float | None = None
    controls_us: Mapping[str, float] = MappingProxyType({})


class Change(NamedTuple):
    """A judged difference between an earlier and a later stretch of one case's nights."""

    kind: Kind
    judgement: Judgement
    good: Stamp  # the last run that is surely before it
    first: Stamp  # the likeliest first run that has it
    bad: Stamp  # the first run that surely has all of it
    state: Literal["open", "accepted", "recovered", "waived", "superseded"] = "open"
    versions: tuple[tuple[str, str, str], ...] = ()  # each name, at `good` and at `bad`


class Summary(NamedTuple):
    """What a run says apart from its cases."""

    devices: frozenset[str]
    mishaps: dict[str, Mishap]
    lacked_gpu: bool
    finished: bool  # with no error


@dataclass
class Log:
    runs: dict[Stamp, Summary] = field(default_factory=dict)
    copies: int = 0
    _stated: dict[Key, list[Night]] = field(default_factory=lambda: defaultdict(list))
    _unstated: dict[Key, list[Night]] = field(default_factory=lambda: defaultdict(list))
    _seen: set[int] = field(default_factory=set)
    _shared: dict[object, Any] = field(default_factory=dict)

    def add(self, stamp: Stamp, run: Run, *, from_benchmark: bool = False) -> None:
        nights = [(key_of(case), self._night(stamp, case)) for case in run.cases]
        content = tuple((key, night.card, night.rounds_us) for key, night in nights)
        identity = hash((stamp.started, stamp.commit, run.mishaps, content))
        if identity in self._seen:
            self.copies += 1
            return
        self._seen.add(identity)
        for key, night in nights:
            (self._unstated if from_benchmark else self._stated)[key].append(night)
        self.runs[stamp] = Summary(
            frozenset(key.device for key, _ in nights),
            {mishap.test: mishap for mishap in own_mishaps(run)},
            run.lacked_gpu or not run.cases,
            not (run.interrupted or run.errors),
        )

    def cases(self) -> Iterator[tuple[Key, list[Night]]]:
        """Yield each case's nights in order. pytest-benchmark's count until our files begin."""
        for key in sorted(self._stated.keys() | self._unstated.keys()):
            ours = self._stated.get(key, [])
            begun = min((night.run for night in ours), default=None)
            theirs = [one for one in self._unstated.get(key, []) if not begun or one.run < begun]
            yield key, sorted(theirs + ours, key=lambda night: night.run)

    def _night(self, stamp: Stamp, case: Case) -> Night:
        record, judgement = case.record, case.judgement
        usable = not (is_invalid(case) or disturbance(case))
        matched = judgement.verdict in ("same", "faster") and not case.shipped_baseline
        told = usable and judgement.verdict != "inconclusive"
        said = (
            judgement.verdict == "new" and not case.recorded,
            case.outcome == "failed" and not case.waived,
            None if told else _why_unjudged(case),
            usable,
            case.waived,
            matched or case.recorded,
        )
        if isinstance(record, CodeRecord):
            return Night(stamp, self._share(case, record), *said, None)
        time_us = record.time_us or math.nan
        # Nights are pooled, so one reading of the controls from each is enough. But a host is busy
        # in bursts, and a night that it slowed is judged alone.
        slow_host = judgement.slow_cpu or judgement.slow_link
        middle = record.rounds[len(record.rounds) // 2].state if record.rounds else CardState()
        return Night(
            stamp,
            self._share(case, replace(record, rounds=(), card="", seconds=None, notes=())),
            *said,
            time_us if case.recorded else judgement.baseline_us,
            record.card,
            time_us,
            tuple(record.times_us),
            record.clock_mhz,
            record.controls_us if slow_host else middle.controls_us,
        )

    def _share(self, case: Case, record: _T) -> _T:
        """Return this case's last record in place of an equal one."""
        key = key_of(case)
        if self._shared.get(key) != record:
            self._shared[key] = record
        shared: _T = self._shared[key]
        return shared


def _why_unjudged(case: Case) -> str:
    if case.judgement.verdict in ("invalid", "inconclusive"):
        return f"it {case.judgement.reason}"
    return f"it is invalid: {case.record.fault}" if case.record.fault else "it was disturbed"
