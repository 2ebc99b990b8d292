"""Where pytest enters. Each hook hands over to the module whose job it is."""

from collections.abc import Generator

import pytest

from perfsuite.core.errors import InputError
from perfsuite.plugin import markers, options, workers
from perfsuite.plugin.benchmark_relay import BenchmarkRelay
from perfsuite.plugin.bridge import BenchmarkBridge
from perfsuite.plugin.card_turns import CardTurns
from perfsuite.plugin.codegen_fixture import Codegen
from perfsuite.plugin.controller import Controller
from perfsuite.plugin.crashes import CrashReporter
from perfsuite.plugin.faults import FaultGuard
from perfsuite.plugin.judging import TestJudge
from perfsuite.plugin.ledger import Ledger
from perfsuite.plugin.message import Message, attach
from perfsuite.plugin.perf_fixture import Perf
from perfsuite.plugin.project import Project, suite_folder
from perfsuite.plugin.worker_relay import WorkerRelay

_LEDGER = pytest.StashKey[Ledger]()
_JUDGE = pytest.StashKey[TestJudge | None]()
_LACKED_GPU = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    workers.choose_workers(config)  # before xdist reads its options
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    markers.register(config)
    project = Project(config)
    try:
        settings = options.read_settings(config, project.root)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if options.runs_shipped_suite(config):
        config.args = [str(suite_folder())]
    ledger = config.stash[_LEDGER] = Ledger(project, settings)
    bridge = BenchmarkBridge(config, settings)
    config.pluginmanager.register(ledger.inventory, "perfsuite-inventory")
    config.pluginmanager.register(bridge, "perfsuite-bridge")
    if not workers.is_worker(config):  # xdist's workers report, and the controller writes
        controller = Controller(config, settings, project, bridge)
        config.pluginmanager.register(controller, Controller.NAME)
    if workers.is_worker(config) or getattr(config.option, "tx", None):
        _join_xdist(config, settings)
    if settings.run_command and hasattr(config.option, "benchmark_disable"):
        config.pluginmanager.register(BenchmarkRelay(config))


def _join_xdist(config: pytest.Config, settings: options.Settings) -> None:
    register = config.pluginmanager.register
    if workers.is_worker(config):
        register(CardTurns(config), CardTurns.NAME)
        if settings.run_command:
            register(FaultGuard(config), FaultGuard.NAME)
            register(WorkerRelay(config))
    else:
        register(crew := workers.Crew())
        if settings.run_command:
            register(CrashReporter(config, crew))


@pytest.fixture
def perf(request: pytest.FixtureRequest) -> Perf:
    """Time calls with `perf.measure(fn, *args)`. Each is judged against its baseline."""
    return Perf(_judge_for(request.node))


@pytest.fixture
def codegen(request: pytest.FixtureRequest) -> Codegen:
    """Compile with `codegen.compile(fn, *args, target=)`. Each is judged against its baseline."""
    return Codegen(_judge_for(request.node))


def _judge_for(item: pytest.Item) -> TestJudge:
    if item.stash.get(_JUDGE, None) is None:
        item.stash[_JUDGE] = TestJudge(item, item.config.stash[_LEDGER])
    judge = item.stash[_JUDGE]
    assert judge is not None
    return judge


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    item.stash[_JUDGE] = None  # a rerun starts afresh
    try:
        item.stash[_LACKED_GPU] = markers.skip_unless_supported(item)
        return (yield)
    except InputError as error:
        raise _one_sentence(error) from error


@pytest.hookimpl(tryfirst=True)
def pytest_exception_interact(
    call: pytest.CallInfo[object], report: pytest.CollectReport | pytest.TestReport
) -> None:
    # Such as a bad Work at module level, which needs no traceback either.
    error = call.excinfo.value if call.excinfo else None
    if isinstance(report, pytest.CollectReport) and isinstance(error, InputError):
        report.longrepr = str(error)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.skipped:  # as by `importorskip`, which an upgrade can set off
        project = collector.config.stash[_LEDGER].project
        is_folder = isinstance(collector, pytest.Directory)
        name = project.module(collector.path) if is_folder else project.test_id(collector)
        attach(report, Message(name))
        if options.is_run_command(collector.config) and isinstance(report.longrepr, tuple):
            # xdist drops a skip that reads like another, as when modules share a helper that skips.
            path, _, reason = report.longrepr
            if path != str(collector.path):
                report.longrepr = (str(collector.path), 1, reason)
    return report


def pytest_itemcollected(item: pytest.Item) -> None:
    markers.add_feature_markers(item)


@pytest.hookimpl(trylast=True)  # after -k and -m have chosen
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    markers.leave_out_searches(config, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    # The outcome is set here because one raised in a fixture's teardown would count twice.
    raised = None
    try:
        yield
    except (KeyboardInterrupt, pytest.exit.Exception):
        raise
    except BaseException as error:
        raised = error
    judge = item.stash.get(_JUDGE, None)
    try:
        outcome = judge.conclude(raised) if judge else raised
    except InputError as error:
        outcome = error
    if isinstance(outcome, InputError):
        raise _one_sentence(outcome) from outcome
    if outcome is not None:
        raise outcome


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    judge = item.stash.get(_JUDGE, None)
    cause = call.excinfo.value.__cause__ if call.excinfo else None
    error = str(cause) if isinstance(cause, InputError) else None
    if error and report.failed:
        report.longrepr = error  # without the chain of exceptions that led here
    ours = judge is not None or not {"perf", "codegen"}.isdisjoint(
        getattr(item, "fixturenames", ())
    )
    if ours or error or item.get_closest_marker(markers.REQUIRES_GPU):
        concluded = judge is not None and call.when == "call"
        message = Message(
            test=item.config.stash[_LEDGER].project.test_id(item),
            uses_fixture=ours,
            cases=tuple(judge.cases) if judge and concluded else (),
            searches=tuple(judge.searches) if judge and concluded else (),
            devices=tuple(judge.devices) if judge and concluded else (),
            lacked_gpu=item.stash.get(_LACKED_GPU, False) or bool(judge and judge.lacked_gpu),
            error=error,
            by_verdict=bool(judge and call.excinfo and call.excinfo.value is judge.failure),
        )
        attach(report, message)
    return report


def _one_sentence(error: InputError) -> BaseException:
    return pytest.fail.Exception(str(error), pytrace=False)
