"""Runs beside each test: gives it the outcome of its verdicts, and reports to the controller."""

from collections.abc import Generator
from dataclasses import dataclass, field

import pytest

from perfsuite.errors import InputError
from perfsuite.plugin import markers, pytest_private, targets
from perfsuite.plugin.baseline_lookup import BaselineLookup
from perfsuite.plugin.judging import TestJudge, is_skip
from perfsuite.plugin.message import Message, SkippedBy, attach


@dataclass
class _Try:
    """One run of a test, of which pytest-rerunfailures may make several."""

    judge: TestJudge | None = None
    lacked_gpu: bool = False
    hook_skipped: bool = False
    in_body: bool = False
    in_subtests: list[BaseException] = field(default_factory=list)


_TRY = pytest.StashKey[_Try]()
_AUTHOR_SKIPPED = pytest.StashKey[bool]()


class Outcomes:
    def __init__(self, lookup: BaselineLookup) -> None:
        self._lookup = lookup
        self._users: dict[str, list[str]] = {}  # the judged tests of each live fixture, by name

    def judge_for(self, item: pytest.Item) -> TestJudge:
        state = item.stash[_TRY]
        state.judge = state.judge or TestJudge(item, self._lookup)
        return state.judge

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        item.stash[_AUTHOR_SKIPPED] = item.get_closest_marker("skip") is not None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        self._users[fixturedef.argname] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        earlier = item.stash.get(_TRY, _Try()).judge
        state = item.stash[_TRY] = _Try(hook_skipped=item.get_closest_marker("skip") is not None)
        if earlier and earlier.found_invalid:
            self.judge_for(item).keep_invalid(earlier)
        try:
            state.lacked_gpu = markers.skip_unless_supported(item)
            return (yield)
        except InputError as error:
            raise _one_sentence(error) from error

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        # The outcome is set here because one raised in a fixture's teardown would count twice.
        state, raised = item.stash[_TRY], None
        state.in_body = True
        try:
            yield
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            raised = error
        finally:
            state.in_body = False
        outcome = self._conclude(item, state.judge, raised) if state.judge else raised
        if isinstance(outcome, InputError):
            raise _one_sentence(outcome) from outcome
        if outcome is not None:
            raise outcome

    def _conclude(
        self, item: pytest.Item, judge: TestJudge, raised: BaseException | None
    ) -> BaseException | None:
        for name in getattr(item, "fixturenames", ()):
            self._users.setdefault(name, []).append(item.nodeid)
        held = pytest_private.unittest_errors(item)
        if raised is None and held:
            raised = held.pop(0).value
        others = [*item.stash[_TRY].in_subtests, *(one.value for one in held)]
        try:
            return judge.conclude(raised, others)
        except InputError as error:
            return error

    # Outermost, to see the report as xfail has left it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        state = item.stash.get(_TRY, _Try())
        judge, raised = state.judge, call.excinfo.value if call.excinfo else None
        if state.in_body and raised is not None:  # a subtest's report
            state.in_subtests.append(raised)
        error = _bad_input(raised, in_subtest=state.in_body)
        concluded = judge if judge and judge.concluded and call.when == "call" else None
        if concluded and concluded.found_invalid and hasattr(report, "wasxfail"):
            report.outcome = "failed"  # xfail waives only speed
            del report.wasxfail
        if error and report.failed:
            report.longrepr = error  # without the chain of exceptions that led here
        fixtures = getattr(item, "fixturenames", ())
        ours = judge is not None or markers.is_timed(item) or "codegen" in fixtures
        sharing = self._sharing(raised) if raised and call.when == "teardown" else ()
        if ours or error or sharing or markers.needs_gpu(item):
            by_us = bool(judge and raised is not None and raised is judge.failure)
            searches = tuple(concluded.searches) if concluded else ()
            # What a search finds holds against any baselines, as a test's own error does.
            by_search = by_us and any(search.outcome == "failed" for search in searches)
            by_verdict = by_us and not by_search
            message = Message(
                test=self._lookup.project.test_id(item),
                uses_fixture=ours,
                times=markers.is_timed(item),
                cases=tuple(concluded.cases) if concluded else (),
                unmeasured=concluded.unmeasured if concluded else {},
                searches=searches,
                devices=tuple(concluded.devices) if concluded else (),
                lacked_gpu=state.lacked_gpu or bool(judge and judge.lacked_gpu),
                error=error,
                by_verdict=by_verdict,
                by_search=by_search,
                raised=raised is not None and not by_verdict and not is_skip(raised),
                skipped_by=_skipped_by(item, state),
                sharing_fixture=sharing,
            )
            attach(report, message)
        return report

    def _sharing(self, error: BaseException) -> tuple[str, ...]:
        names = pytest_private.failed_fixtures(error)
        return tuple(nodeid for name in names for nodeid in self._users.get(name, ()))


def _bad_input(raised: BaseException | None, *, in_subtest: bool) -> str | None:
    cause = raised if in_subtest or raised is None else raised.__cause__
    return str(cause) if isinstance(cause, InputError) else None


def _skipped_by(item: pytest.Item, state: _Try) -> SkippedBy:
    if item.stash.get(_AUTHOR_SKIPPED, False) or (state.judge and state.judge.selected_nothing):
        return "author"
    if targets.session_of(item.config).left_out:
        return "target"
    return "hook" if state.hook_skipped else "condition"


def _one_sentence(error: InputError) -> BaseException:
    return pytest.fail.Exception(str(error), pytrace=False)
