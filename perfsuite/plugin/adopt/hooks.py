"""The plugin that --perf-adopt adds. Without that option, none of this is loaded."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from perfsuite.errors import FileError
from perfsuite.model.records import Record
from perfsuite.plugin import benchmark_private, markers, options, pytest_private
from perfsuite.plugin.adopt import discovery, interception, selection
from perfsuite.plugin.adopt.benchmark_fixture import adopt_fixture
from perfsuite.plugin.adopt.cases import AdoptedCases
from perfsuite.plugin.adopt.protocol import CaseName
from perfsuite.plugin.adopt.scripts import Script, ScriptFile, ScriptSettings
from perfsuite.plugin.adopt.seeding import seed_generators
from perfsuite.plugin.adopt.sources import Sources
from perfsuite.plugin.baseline_lookup import BaselineLookup
from perfsuite.plugin.judging import TestJudge
from perfsuite.plugin.project import SCRIPT_TEST, is_shipped, name_in_module
from perfsuite.timing.request import Request

_SHOWN_LINES = 20


class _CasesOfTest:
    """Makes a judge only for a test that times something, so that the others stay as they are."""

    def __init__(self, item: pytest.Item, module: str, judge: Callable[[], TestJudge]) -> None:
        self.module, self.test, self._judge = module, name_in_module(item), judge
        self.cases: AdoptedCases | None = None

    def begin(self, name: CaseName) -> tuple[bool, str | None]:
        self.cases = self.cases or AdoptedCases(self._judge())
        return self.cases.begin(name)

    def measure(self, request: Request) -> Record:
        __tracebackhide__ = True
        assert self.cases
        return self.cases.measure(request)

    def give_up(self, why: str) -> None:
        assert self.cases
        self.cases.give_up(why)


class Adopt:
    NAME = "perfsuite-adopt"

    def __init__(
        self,
        config: pytest.Config,
        lookup: BaselineLookup,
        judge_for: Callable[[pytest.Item], TestJudge],
    ) -> None:
        self._config, self._lookup, self._judge_for = config, lookup, judge_for
        project = self._project = lookup.project
        self._sources = Sources(project.root)
        import_path = [*map(os.path.abspath, sys.path), str(project.root)]
        self._settings = ScriptSettings(
            project.root, options.script_arguments(config), import_path, judge_for
        )
        self._timers_of = functools.cache(
            lambda source, test: discovery.test_timers(source, [test])
        )
        self._running: _CasesOfTest | None = None
        self._until_concluded = ExitStack()
        interception.install()

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, Sequence[pytest.Collector], Sequence[pytest.Collector]]:
        collectors = yield
        named = parent.session.isinitpath(file_path)
        # A project's plain `pytest` is for its unit tests, even with the ini setting.
        asked_for = options.is_run_command(self._config) or options.names_paths(self._config)
        is_python = file_path.suffix == ".py" and file_path.name not in discovery.NEVER_SCRIPTS
        if not (asked_for and is_python) or is_shipped(file_path):
            return collectors
        source = self._sources[file_path]
        is_module = any(isinstance(one, pytest.Module) for one in collectors)
        is_test_name = functools.partial(pytest_private.is_test_name, self._config)
        tests = discovery.tests_in(source, is_test_name) if is_module else []
        runs = bool(discovery.script_timers(source, tests))
        if named:
            # Its tests may be imported or generated.
            runs |= not tests and not pytest_private.is_test_file(self._config, file_path)
        elif runs and not is_module:
            runs = not discovery.is_helper(source, self._sources)
        elif source.is_broken and not is_module:
            runs = True  # so that it fails, and says why
        runs = runs or self._is_on_record(f"{self._project.module(file_path)}::{SCRIPT_TEST}")
        if not runs and (is_module or not source.has_main_guard):
            return collectors
        script = ScriptFile.from_parent(parent, path=file_path, settings=self._settings, runs=runs)
        return [*(collectors if tests else ()), script]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        scripts = [item for item in items if isinstance(item, Script)]
        if self._settings.arguments and not scripts:
            raise pytest.UsageError("--perf-script-args was given, and no script was found.")
        for item in items:
            if self.may_time(item):
                markers.count_as_timed(item)
        if scripts and (expression := self._config.getoption("keyword").strip()):
            for script in scripts:
                script.selects = selection.selector(script, expression)
            selection.admit(scripts, items, expression)
        return (yield)

    # Innermost, so that the test's judge can be made, and a fixture's timings are the test's.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if not isinstance(item, Script) and not is_shipped(item.path):
            judge = functools.partial(self._judge_for, item)
            self._running = _CasesOfTest(item, self._project.module(item.path), judge)
            if self.may_time(item):
                seed_generators()
            code = getattr(inspect.unwrap(getattr(item, "obj", object)), "__code__", None)
            self._until_concluded.enter_context(interception.adopting(self._running, code))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        value = yield
        if self._running and benchmark_private.is_fixture(value) and self._times_benchmarks():
            has_others = {"perf", "codegen"} & set(request.node.fixturenames)
            adopt_fixture(value, "benchmark" if has_others else None)
        return value

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self._running and self._running.cases:
                self._running.cases.hand_over()
            elif self._running and self._is_on_record(self._project.test_id(item)):
                self._judge_for(item).note_vanished()
            self.pytest_runtest_teardown()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A script's tables would bury the verdict above them.
        if isinstance(item, Script) and report.failed and not options.is_verbose(self._config):
            report.sections = [(title, _last_lines(text)) for title, text in report.sections]
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._running = None
        self._until_concluded.close()

    def _is_on_record(self, test: str) -> bool:
        with suppress(FileError):  # which the first case to need that file reports
            return bool(self._lookup.adopted_within(test))
        return True

    def _times_benchmarks(self) -> bool:
        option = self._config.option
        return bool(option.benchmark_enable or not option.benchmark_disable)

    def may_time(self, item: pytest.Item) -> bool:
        """`ab` asks this too."""
        if isinstance(item, Script) or "benchmark" in getattr(item, "fixturenames", ()):
            return True
        name = name_in_module(item).partition("::")[0].partition("[")[0]
        return item.path.suffix == ".py" and bool(self._timers_of(self._sources[item.path], name))


def _last_lines(text: str) -> str:
    lines = text.splitlines(keepends=True)
    hidden = len(lines) - _SHOWN_LINES
    return f"({hidden} more lines with -v)\n{''.join(lines[hidden:])}" if hidden > 1 else text
