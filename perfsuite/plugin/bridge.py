"""Fills pytest-benchmark's rows with our samples, so that its files hold device times."""

from collections.abc import Generator, Iterable
from typing import Any

import pytest

from perfsuite.model.records import Record
from perfsuite.model.verdicts import Case
from perfsuite.plugin.benchmark_private import new_row, session_of
from perfsuite.plugin.options import Settings

_NEED_THE_TABLE = ("compare", "compare_fail", "histogram")
_SHAPE_THE_TABLE = tuple(
    f"--benchmark-{name}" for name in ("columns", "sort", "group-by", "name", "time-unit")
)
_Groups = list[tuple[str | None, list[dict[str, Any]]]]


def _asks_for_table(config: pytest.Config) -> bool:
    # In addopts, the table's layout is meant for the project's other benchmarks.
    shaped = any(str(word).startswith(_SHAPE_THE_TABLE) for word in config.invocation_params.args)
    return shaped or any(config.getoption(f"benchmark_{name}") for name in _NEED_THE_TABLE)


def _has_benchmark_option(config: pytest.Config) -> bool:
    arguments = (*config.invocation_params.args, *config.getini("addopts"))
    return any(str(argument).startswith("--benchmark-") for argument in arguments)


class BenchmarkBridge:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        # `perfsuite run` adds the rows only for those who ask for them.
        self._wanted = _has_benchmark_option(config) or not settings.run_command
        self._added = False

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Have --benchmark-only and --benchmark-skip count our tests as benchmarks."""
        lent: list[list[str]] = []
        if any(self._config.getoption(f"benchmark_{flag}", False) for flag in ("only", "skip")):
            for item in items:
                names = getattr(item, "fixturenames", [])
                if "perf" in names and "benchmark" not in names:
                    names.append("benchmark")
                    lent.append(names)
        try:
            return (yield)
        finally:
            for names in lent:
                names.remove("benchmark")

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_benchmark_group_stats(self) -> Generator[None, _Groups, _Groups]:
        """Keep our cases out of its table, since they are in ours. It has saved them by now."""
        groups = yield
        if not self._added or _asks_for_table(self._config):
            return groups
        theirs = (
            (name, [row for row in rows if "perfsuite" not in row["extra_info"]])
            for name, rows in groups
        )
        return [(name, rows) for name, rows in theirs if rows]

    def add_rows(self, nodeid: str, cases: Iterable[Case]) -> None:
        session = session_of(self._config)
        if session is None:
            return
        self._added = True
        rows = (
            _row(nodeid, case.record, case.judgement.verdict)
            for case in (cases if self._wanted else ())
            if isinstance(case.record, Record) and case.judgement.verdict != "invalid"
        )
        # An adopted `benchmark` fixture has made its own row.
        adopted = {row.fullname for row in session.benchmarks if "perfsuite" in row.extra_info}
        adopted |= {f"{name}::benchmark" for name in adopted}
        session.benchmarks.extend([row for row in rows if row.fullname not in adopted])


def _row(nodeid: str, record: Record, verdict: str) -> Any:
    suffix = f"::{record.name}" if record.name else ""
    ours = {
        "module": record.module,
        "test": record.test,
        "name": record.name,
        "device": record.device,
        "timer": record.method.timer,
        "verdict": verdict,
    }
    return new_row(
        seconds=(time_us / 1e6 for one in record.rounds for time_us in one.samples_us),
        iterations=1,
        options={"timer": f"perfsuite {record.method.timer}"},
        name=record.test + suffix,
        fullname=nodeid + suffix,
        group=None,
        param=record.test.partition("[")[2].removesuffix("]") or None,
        params=None,
        extra_info={"perfsuite": ours},
    )
