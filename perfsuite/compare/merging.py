"""Joins the runs of several GPUs or machines, each with the verdicts that it reached."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfsuite.compare.findings import gravity
from perfsuite.compare.sides import Key, key_of
from perfsuite.model.records import Record
from perfsuite.model.runs import ExitStatus, Run, TestProblem, exit_status, oldest_first
from perfsuite.model.verdicts import Case
from perfsuite.units import first_few

_STATUSES = (ExitStatus.BAD_INPUT, ExitStatus.FAILED, ExitStatus.UNDECIDED, ExitStatus.OK)


class Merged(NamedTuple):
    run: Run
    parts: Mapping[str, Run]  # by file

    @property
    def parts_by_gravity(self) -> list[tuple[str, Run]]:
        return sorted(self.parts.items(), key=lambda part: _STATUSES.index(exit_status(part[1])))

    @property
    def exit_status(self) -> ExitStatus:
        """The worst of the parts': one job's cases must not cover for a job that has none."""
        return exit_status(self.parts_by_gravity[0][1])


def merge(runs: Mapping[str, Run], benchmarks: Mapping[str, Run] | None = None) -> Merged:
    """`benchmarks` are from pytest-benchmark's files, whose rows may repeat a run's own cases."""
    parts: dict[str, Run] = {}
    stated = {key_of(case) for run in runs.values() for case in run.cases}
    for name, run in runs.items():
        if run not in parts.values():
            parts[name] = run
    for name, run in (benchmarks or {}).items():
        cases = tuple(case for case in run.cases if key_of(case) not in stated)
        rest = replace(run, cases=cases, no_baselines=True)
        if (rest.cases or not runs) and rest not in parts.values():
            parts[name] = rest
    if len(parts) == 1:
        return Merged(next(iter(parts.values())), parts)
    repeats: dict[Key, list[tuple[str, Case]]] = defaultdict(list)
    for name, run in sorted(parts.items(), key=lambda part: oldest_first(part[1]), reverse=True):
        for case in run.cases:
            repeats[key_of(case)].append((name, case))
    with_shipped = [run for run in parts.values() if any(c.shipped_baseline for c in run.cases)]
    whole = Run(
        cases=tuple(_worst(repeats[key]) for key in sorted(repeats, key=lambda key: key.device)),
        searches=tuple(search for run in parts.values() for search in run.searches),
        problems=_problems(parts),
        errors=tuple(f"In {name}: {error}" for name, run in parts.items() for error in run.errors),
        devices=tuple(dict.fromkeys(device for run in parts.values() for device in run.devices)),
        # Each part's status has its own strictness. This says whether shipped baselines gated.
        strict=bool(with_shipped) and all(run.strict for run in with_shipped),
        interrupted=any(run.interrupted for run in parts.values()),
        skipped_cases=tuple({one: None for run in parts.values() for one in run.skipped_cases}),
        no_baselines=all(run.no_baselines for run in parts.values()),
    )
    return Merged(whole, parts)


def _worst(repeats: Sequence[tuple[str, Case]]) -> Case:
    """Choose among one case's repeats on one device, which come newest first."""
    name, case = min(repeats, key=lambda repeat: gravity(repeat[1]))
    if len({gravity(other) for _, other in repeats}) > 1:
        note = f"the worst of {len(repeats)} runs, from {name}"
    elif len(repeats) > 1 and isinstance(case.record, Record):
        note = f"the newest of {len(repeats)} runs, from {name}"
    else:
        return case
    return replace(case, record=replace(case.record, notes=(*case.record.notes, note)))


def _problems(parts: Mapping[str, Run]) -> tuple[TestProblem, ...]:
    files = defaultdict(list)
    for name, run in parts.items():
        for problem in run.problems:
            files[problem].append(name)
    return tuple(
        replace(problem, reason=f"{problem.reason} (in {first_few(names)})")
        for problem, names in files.items()
    )
