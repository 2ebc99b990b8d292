"""Where pytest enters. Each hook hands over to the module whose job it is."""

from collections.abc import Generator

import pytest

from perfsuite.errors import InputError
from perfsuite.plugin import markers, options, target_processes, targets
from perfsuite.plugin.baseline_lookup import BaselineLookup
from perfsuite.plugin.bridge import BenchmarkBridge
from perfsuite.plugin.codegen_fixture import Codegen
from perfsuite.plugin.controller import Controller
from perfsuite.plugin.message import Message, attach
from perfsuite.plugin.outcomes import Outcomes
from perfsuite.plugin.overlap import Overlap
from perfsuite.plugin.perf_fixture import Perf
from perfsuite.plugin.project import Project, suite_folder
from perfsuite.plugin.tuning import Tuning
from perfsuite.plugin.xdist import workers
from perfsuite.plugin.xdist.benchmark_relay import BenchmarkRelay
from perfsuite.plugin.xdist.crashes import CrashReporter
from perfsuite.plugin.xdist.faults import FaultGuard
from perfsuite.plugin.xdist.gpu_locks import GpuLocks
from perfsuite.plugin.xdist.worker_relay import WorkerRelay

_BASELINES = pytest.StashKey[BaselineLookup]()
_OUTCOMES = pytest.StashKey[Outcomes]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    workers.prepare_coverage(early_config)
    if getattr(early_config.known_args_namespace, "perf_internal_run", False):
        early_config.pluginmanager.register(Overlap(early_config), Overlap.NAME)
    targets.start(early_config, early_config.known_args_namespace)
    if options.adopts(early_config, early_config.known_args_namespace):
        from perfsuite.plugin.adopt import interception

        interception.install()  # before a conftest can take a timer
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    workers.choose_workers(config)  # before xdist reads its options
    return (yield)


@pytest.hookimpl(specname="pytest_cmdline_main", tryfirst=True)
def pytest_cmdline_main_for_targets(config: pytest.Config) -> int | None:
    targets.start(config, config.option)  # late, if it was a conftest that loaded this plugin
    names = targets.session_of(config).choice.names
    if len(names) > 1 and options.is_run_command(config) and not config.option.help:
        return target_processes.run_each(config, names)
    if (part := config.option.perf_internal_part) and getattr(config.option, "xmlpath", None):
        config.option.xmlpath = str(part.with_suffix(".xml"))
    return None


def pytest_configure(config: pytest.Config) -> None:
    targets.start(config, config.option)
    markers.register(config)
    project = Project(config)
    try:
        settings = options.read_settings(config, project.root)
        lookup = config.stash[_BASELINES] = BaselineLookup(project, settings)
        # Otherwise it waits for the first case, so that a project's other tests still run.
        if settings.run_command or config.getoption("perf_baselines"):
            lookup.check_folder()
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if options.runs_shipped_suite(config):
        config.args = [str(suite_folder())]
    outcomes = config.stash[_OUTCOMES] = Outcomes(lookup)
    bridge = BenchmarkBridge(config, settings)
    config.pluginmanager.register(outcomes, "perfsuite-outcomes")
    config.pluginmanager.register(lookup.inventory, "perfsuite-inventory")
    config.pluginmanager.register(bridge, "perfsuite-bridge")
    if workers.is_alone(config):
        config.pluginmanager.register(Tuning())
    if options.adopts(config, config.option):
        from perfsuite.plugin.adopt.hooks import Adopt

        config.pluginmanager.register(Adopt(config, lookup, outcomes.judge_for), Adopt.NAME)
    if not workers.is_worker(config):  # xdist's workers report, and the controller writes
        controller = Controller(config, settings, lookup, bridge)
        config.pluginmanager.register(controller, Controller.NAME)
    if workers.is_worker(config) or getattr(config.option, "tx", None):
        _join_xdist(config, settings)
    if settings.run_command and hasattr(config.option, "benchmark_disable"):
        config.pluginmanager.register(BenchmarkRelay(config))


def _join_xdist(config: pytest.Config, settings: options.Settings) -> None:
    register = config.pluginmanager.register
    if workers.is_compiler(config):
        from perfsuite.plugin.xdist.compiler_worker import CompilerWorker

        register(CompilerWorker(config))
    elif workers.compiles_first(config):
        from perfsuite.plugin.xdist.compile_first import CompileFirst

        register(CompileFirst(config))
    if workers.is_worker(config):
        register(GpuLocks(config), GpuLocks.NAME)
        if settings.run_command:
            register(FaultGuard(config), FaultGuard.NAME)
            register(WorkerRelay(config))
    else:
        register(worker_setup := workers.WorkerSetup())
        if settings.run_command:
            register(CrashReporter(config, worker_setup))


@pytest.fixture
def perf(request: pytest.FixtureRequest) -> Perf:
    """Time calls with `perf.measure(fn, *args)`. Each is judged against its baseline."""
    return Perf(request.config.stash[_OUTCOMES].judge_for(request.node))


@pytest.fixture
def codegen(request: pytest.FixtureRequest) -> Codegen:
    """Compile with `codegen.compile(fn, *args, target=)`. Each is judged against its baseline."""
    judge = request.config.stash[_OUTCOMES].judge_for(request.node)
    session = targets.session_of(request.config)
    return Codegen(judge, session, request.path, workers.launched_later(request.config))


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
        project = collector.config.stash[_BASELINES].project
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
