"""Runs a timed run's tests again under Nsight Compute, and adds the counters to its cases."""

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfsuite.counters import ncu
from perfsuite.counters.exchange import VARIABLE, Exchange, is_countable, labels_in
from perfsuite.counters.metrics import Readings, add_up, metrics_for
from perfsuite.errors import InputError
from perfsuite.hardware.devices import Device
from perfsuite.model.problems import id_of_test
from perfsuite.model.records import Record
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case
from perfsuite.store.runs import read_run

_IMPORT_PATH = os.pathsep.join(sys.path)  # before pytest adds to it


class Counted(NamedTuple):
    run: Run
    left_out: Mapping[str, str]  # why, by the id of each case that cannot have counters
    missed: Mapping[str, str]  # the same, for those that should have had them
    trouble: str | None


def working_ncu(folder: Path) -> Path:
    """Find Nsight Compute and try it, before any time is spent on tests."""
    program = ncu.find_ncu()
    trial = _profile_module(program, ["perfsuite.counters.trial"], folder / "trial", ())
    if trial.interrupted:
        raise KeyboardInterrupt
    if trial.trouble:
        raise InputError(trial.trouble)
    if not any(launch.readings for launch in trial.launches):
        said = f" ({trial.last_line})" if trial.last_line else ""
        raise InputError(
            f"{program} counted nothing in a trial kernel{said}: check that a GPU is visible, and "
            "that this release of Nsight Compute supports it."
        )
    return program


def count(program: Path, run: Run, arguments: Sequence[str], folder: Path) -> Counted:
    """`arguments` are pytest's. They load a plugin, which finds the run by `exchange.VARIABLE`."""
    exchange = Exchange(folder)
    exchange.write_timed(run)
    profile = _profile_module(program, ["pytest", *arguments], folder / "cases", run.devices)
    by_label: dict[str, list[Readings]] = defaultdict(list)
    for launch in profile.launches:
        for opened in labels_in(launch.ranges):
            by_label[opened].append(launch.readings)
    second = read_run(exchange.second_run) if exchange.second_run.exists() else Run(())
    problems = {problem.test: problem for problem in second.problems}
    cases, left_out, missed = list(run.cases), {}, {}
    for number, case in enumerate(run.cases):
        record = case.record
        if not is_countable(record):
            continue
        assert isinstance(record, Record)
        label, problem = exchange.label_of(number), problems.get(id_of_test(case))
        launches = by_label.get(label or "", [])
        # A report that was cut short may end in the middle of a call that did run to its end.
        cut = profile.interrupted or profile.trouble
        if record.facts.adopted:
            left_out[record.id] = "it is adopted, and only a call of perf.measure can be counted"
        elif launches and not (cut and len(launches) < record.facts.kernel_launches):
            cases[number] = _with_counters(case, record, launches)
        elif label and record.facts.kernels and not record.facts.kernel_launches:
            left_out[record.id] = "it only copies or fills, and Nsight Compute counts kernels"
        elif not label and problem and problem.outcome == "skipped":
            left_out[record.id] = problem.reason
        elif cut:
            missed[record.id] = f"Nsight Compute {'failed' if profile.trouble else 'was stopped'}"
        elif label:
            missed[record.id] = "Nsight Compute reported none of its kernels"
        elif problem:
            missed[record.id] = f"its test failed under Nsight Compute: {problem.reason}"
        elif exchange.second_run.exists() and not second.errors:
            missed[record.id] = "its test did not measure it under Nsight Compute"
        else:
            why = second.errors[0] if second.errors else profile.last_line
            missed[record.id] = f"pytest stopped under Nsight Compute: {why}"
    return Counted(replace(run, cases=tuple(cases)), left_out, missed, profile.trouble)


def _profile_module(
    program: Path, command: Sequence[str], stem: Path, devices: Sequence[Device]
) -> ncu.Profile:
    # With this process's import path and no more, so that what is counted is what was timed.
    variables = {"PYTHONPATH": _IMPORT_PATH, VARIABLE: str(stem.parent)}
    python = [sys.executable, "-P", "-m"]
    return ncu.profile(program, [*python, *command], stem, variables, metrics_for(devices))


def _with_counters(case: Case, record: Record, launches: Sequence[Readings]) -> Case:
    facts = replace(record.facts, counters=add_up(launches))
    return replace(case, record=replace(record, facts=facts))
