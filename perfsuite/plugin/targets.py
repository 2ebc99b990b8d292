"""--perf-target: has the process answer as one GPU, and runs only what belongs to that."""

import argparse
import os
from collections.abc import Generator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest

from perfsuite.codegen import queries
from perfsuite.errors import InputError
from perfsuite.hardware.targets import TARGETS
from perfsuite.plugin import markers, options
from perfsuite.plugin.named_targets import named_targets
from perfsuite.plugin.project import is_shipped

_NAME = "perfsuite-target"


class TargetSession:
    """The session's target, if it has one. If not, it watches for libraries that needed one."""

    def __init__(self, config: pytest.Config, choice: options.TargetChoice) -> None:
        self._config, self.choice = config, choice
        self.target = choice.names[0] if len(choice.names) == 1 else None
        self.latest_other: str | None = None  # while the test is busy with another target's code
        self.has_own_case = self.left_out = False  # of the running test
        self._gpu_is_required = False
        self._until_collected = ExitStack()
        config.add_cleanup(self._until_collected.close)
        config.add_cleanup(queries.AT_IMPORT.clear)

    def start(self, *, run_command: bool) -> None:
        # With several, this process only starts the others, but it loads conftests as well.
        if not (self.target or (self.choice.names and run_command)):
            self._until_collected.enter_context(queries.watching())
            return
        stack = ExitStack()
        self._config.add_cleanup(stack.close)
        # Or a real GPU would answer whatever the stand-in does not.
        stack.enter_context(patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""))
        from perfsuite.codegen.stand_in import whole_process_as

        stack.enter_context(whole_process_as(TARGETS[self.choice.names[0]], self._on_gpu_use))

    def imported_for_another_gpu(self, target: str, test_file: Path) -> tuple[str, ...]:
        """List the packages whose variant may not be the one that `target` would run."""
        from perfsuite.gpu.query import current_device

        def is_another_test(file: str) -> bool:
            patterns = self._config.getini("python_files")
            return Path(file) != test_file and any(map(Path(file).match, patterns))

        # The shipped suite asks only to size the cases that it times.
        found = () if is_shipped(test_file) else tuple(queries.AT_IMPORT)
        return tuple(
            sorted(
                {
                    query.package
                    for query in found
                    if not is_another_test(query.file)
                    and (query.capability or current_device().capability)
                    != TARGETS[target].capability
                }
            )
        )

    def check_single(self) -> None:
        if len(self.choice.names) > 1:
            raise InputError(options.ONE_TARGET_A_PROCESS)

    def skip_if_standing_in(self) -> None:
        if self.target:
            remedy = "drop --perf-target" if self.choice.by_option else "give --perf-target=none"
            pytest.skip(f"cannot run on a GPU that only stands in for {self.target}: {remedy}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.target and (others := list(filter(self._belongs_elsewhere, items))):
            self._config.hook.pytest_deselected(items=others)
            items[:] = [item for item in items if not self._belongs_elsewhere(item)]

    def pytest_collection_finish(self) -> None:
        self._until_collected.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._gpu_is_required = not _uses(item, "codegen")
        watched = (
            not self.target and _uses(item, "codegen") and not _uses(item, "perf", "benchmark")
        )
        try:
            with queries.watching() if watched else nullcontext():
                return (yield)
        finally:
            self._gpu_is_required = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.latest_other, self.has_own_case, self.left_out = None, False, False
        if _needs_real_hardware(item):
            self.skip_if_standing_in()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object]
    ) -> Generator[None, object, object]:
        # pytest would keep a wider fixture's skip for the tests that compile, too.
        required = self._gpu_is_required and fixturedef.scope == "function"
        with patch.object(self, "_gpu_is_required", required):
            return (yield)

    # Innermost, so that the cases are judged by the outcome that this leaves.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
        except InputError:
            raise
        except (Exception, pytest.fail.Exception):
            # Libraries have chosen this target's variants, so another's assertions may not hold.
            if self.latest_other is None:
                raise
        else:
            if self.latest_other is None or self.has_own_case:
                return
        self.left_out = not self.has_own_case
        pytest.skip(f"it checks code for {self.latest_other}, and the target is {self.target}")

    def _belongs_elsewhere(self, item: pytest.Item) -> bool:
        # Under the ini setting they are skipped, lest a run pass without a word about them.
        if self.choice.by_option and _needs_real_hardware(item):
            return True
        named = named_targets(item) if _uses(item, "codegen") else set()
        return bool(named) and self.target not in named

    def _on_gpu_use(self) -> None:
        """A test of results would pass on meta tensors, whatever its kernels compute."""
        if self._gpu_is_required:
            self.skip_if_standing_in()


def start(config: pytest.Config, given: argparse.Namespace) -> None:
    """`given` holds the options as far as pytest has read them."""
    if config.pluginmanager.has_plugin(_NAME):
        return
    try:
        session = TargetSession(config, options.read_targets(config, given))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(session, _NAME)
    session.start(run_command=getattr(given, "perf_internal_run", False))


def session_of(config: pytest.Config) -> TargetSession:
    session = config.pluginmanager.get_plugin(_NAME)
    assert isinstance(session, TargetSession)
    return session


def _needs_real_hardware(item: pytest.Item) -> bool:
    # One that also compiles runs as far as its first `perf.measure`.
    only_times = markers.is_timed(item) and not _uses(item, "codegen")
    return only_times or _uses(item, "benchmark") or markers.needs_gpu(item)


def _uses(item: pytest.Item, *fixtures: str) -> bool:
    return any(name in fixtures for name in getattr(item, "fixturenames", ()))
