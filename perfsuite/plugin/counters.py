"""The plugin that `perfsuite counters` adds to its second pytest, under Nsight Compute.

No time taken there is worth anything, and the timer's profiler cannot attach. So `perf.measure`
makes its call for the counters, and answers with what the first pytest measured. A test's own
branches and asserts then go as they did.
"""

from collections.abc import Generator
from typing import Any

import pytest

from perfsuite.counters.exchange import Exchange, is_countable, new_label
from perfsuite.model.problems import id_of_test
from perfsuite.model.records import Record
from perfsuite.plugin import markers
from perfsuite.plugin.cliffs.request import SearchRequest
from perfsuite.plugin.perf_fixture import Perf
from perfsuite.plugin.project import Project, name_in_module
from perfsuite.timing.request import Request

# The first pytest has written the user's files, and has chosen the tests.
_SWITCHED_OFF: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "benchmark_json", "benchmark_save", "benchmark_autosave")),
    **{"perf_html": None, "perf_update": [], "maxfail": 0, "lf": False, "stepwise": False},
    "perf_no_baselines": True,
}


class _FirstRun:
    NAME = "perfsuite-first-run"

    def __init__(self, config: pytest.Config) -> None:
        self.exchange, self.project = Exchange.from_variable(), Project(config)
        cases = self.exchange.read_timed().cases
        self.timings = {
            (record.module, record.test, record.name): (number, record)
            for number, case in enumerate(cases)
            if isinstance(record := case.record, Record)
        }
        self._tests = {
            id_of_test(cases[number])
            for number, record in self.timings.values()
            if is_countable(record) and not record.facts.adopted
        }

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self.project.test_id(item) in self._tests]
        for item in filter(markers.needs_several_cards, items):
            why = "it uses several GPUs, whose kernels would wait for each other if replayed"
            item.add_marker(pytest.mark.skip(why))


class _Counting:
    """Stands in for a test's judge."""

    def __init__(self, item: pytest.Item, first: _FirstRun) -> None:
        self.module, self.test = first.project.module(item.path), name_in_module(item)
        self._first = first

    def measure(self, request: Request) -> Record:
        from perfsuite.counters.call import profile_call

        found = self._first.timings.get((self.module, self.test, request.name))
        if found is None:
            pytest.fail(f"it measured a case named {request.name!r} only now", pytrace=False)
        number, record = found
        if is_countable(record):
            label = new_label()
            profile_call(request, label)
            self._first.exchange.mark_whole(number, label)
        return record

    def baseline_kernels_us(self, record: Record) -> dict[str, float]:
        return {}

    def claim_speedup(self, fast: Record, slow: Record, factor: float) -> None:
        """The first pytest has judged it."""

    def search(self, request: SearchRequest) -> None:
        """A search leaves no case to count."""


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    run_file = {"perf_json": str(Exchange.from_variable().second_run)}
    for name, value in (_SWITCHED_OFF | run_file).items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_FirstRun(config), _FirstRun.NAME)


@pytest.fixture
def perf(request: pytest.FixtureRequest) -> Perf:
    first: Any = request.config.pluginmanager.get_plugin(_FirstRun.NAME)
    return Perf(_Counting(request.node, first))
