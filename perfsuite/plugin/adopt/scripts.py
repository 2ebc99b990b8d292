"""A benchmark script as one pytest test."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from perfsuite.errors import InputError
from perfsuite.hardware.devices import Device
from perfsuite.model.records import Record
from perfsuite.plugin import targets
from perfsuite.plugin.adopt.cases import AdoptedCases
from perfsuite.plugin.adopt.protocol import ScriptEnd, ScriptOrders
from perfsuite.plugin.adopt.script_runner import ScriptRunner
from perfsuite.plugin.judging import TestJudge
from perfsuite.plugin.project import SCRIPT_TEST
from perfsuite.plugin.xdist import faults, workers
from perfsuite.plugin.xdist.gpu_locks import GpuLocks
from perfsuite.units import counted

_TIMERS = "do_bench, do_bench_cudagraph or torch.utils.benchmark.Timer"


@dataclass(frozen=True)
class ScriptSettings:
    root: Path
    arguments: list[str]
    import_path: list[str]
    judge_for: Callable[[pytest.Item], TestJudge]


class ScriptFile(pytest.File):
    def __init__(self, *, settings: ScriptSettings, runs: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._settings, self._runs = settings, runs

    def collect(self) -> Iterator[pytest.Item]:
        yield Script.from_parent(self, name=SCRIPT_TEST, settings=self._settings, runs=self._runs)


class Script(pytest.Item):
    def __init__(self, *, settings: ScriptSettings, runs: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._settings, self._runs = settings, runs
        self.selects: Callable[[str], bool] | None = None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name

    def runtest(self) -> None:
        if not self._runs:
            pytest.skip(
                f"not run, since it was not seen to call {_TIMERS}: name the file to run it"
            )
        targets.session_of(self.config).skip_if_standing_in()
        judge = self._settings.judge_for(self)
        judge.chose_sweep = bool(self._settings.arguments)
        cases = AdoptedCases(judge, self.selects)
        try:
            end = self._run(judge, cases)
        finally:
            cases.hand_over()
        if end.bad_input:
            raise InputError(end.bad_input)
        if end.failure:
            pytest.fail(f"The script {end.failure}", pytrace=False)
        if end.skip is not None:
            pytest.skip(end.skip)
        if cases.asked and not cases.selected:
            pytest.skip(f"-k selects none of its {counted(cases.asked, 'case')}")
        if not cases.measured:
            why = cases.first_reason or f"its own process called none of {_TIMERS}"
            pytest.fail(f"The script timed nothing: {why}.", pytrace=False)

    def _run(self, judge: TestJudge, cases: AdoptedCases) -> ScriptEnd:
        def keep(record: Record, device: Device) -> None:
            cases.keep(record)
            judge.devices.update(filter(None, [device]))

        answers: dict[str, Callable[..., object]] = {
            "begin": cases.begin,
            "choices": judge.choices,
            "needs_more": judge.needs_more_rounds,
            "keep": keep,
            "give_up": cases.give_up,
        }
        settings, config = self._settings, self.config
        _release_gpu_memory()
        with tempfile.NamedTemporaryFile(prefix="perfsuite-") as crash_log:
            orders = ScriptOrders(
                str(self.path),
                settings.arguments,
                str(settings.root),
                judge.module,
                judge.test,
                crash_log.name,
                getattr(config.option, "perf_script_observer", None),
                workers.is_alone(config),
            )
            with faults.unwatched(config):
                return ScriptRunner(orders, answers, faults.hang_seconds(config)).run(
                    config.invocation_params.dir, settings.import_path, self._environment()
                )

    def _environment(self) -> dict[str, str]:
        variables = {"MPLBACKEND": "Agg"}  # or `show_plots=True` would wait for its window to close
        variables |= {
            name: one for name, one in os.environ.items() if not name.startswith("PYTEST_")
        }
        variables["PYTHONUNBUFFERED"] = "1"  # a crash then loses none of its output
        locks = self.config.pluginmanager.get_plugin(GpuLocks.NAME)
        if locks and locks.own_gpu:
            variables["CUDA_VISIBLE_DEVICES"] = locks.own_gpu
        return variables


def _release_gpu_memory() -> None:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    with suppress(RuntimeError):  # after a fault, which its test has reported
        if cuda and cuda.is_initialized():
            cuda.empty_cache()
