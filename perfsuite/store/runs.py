"""Run files."""

from pathlib import Path

from perfsuite.core.runs import Run
from perfsuite.store import pytest_benchmark
from perfsuite.store.documents import Format
from perfsuite.store.parsing import read_json, unreadable
from perfsuite.store.writing import write_text

RUN = Format("perfsuite-run", 1)


def read_run(path: Path) -> Run:
    """Read a run file, ours or pytest-benchmark's."""
    document = read_json(path)
    if pytest_benchmark.recognises(document):
        return pytest_benchmark.to_run(document, path)
    return RUN.decode(document, Run, path)


def read_own_run(path: Path) -> Run:
    """Read a run file that baselines may be changed by."""
    document = read_json(path)
    if pytest_benchmark.recognises(document):
        cause = "it is pytest-benchmark's, and only a file from --perf-json can change baselines"
        raise unreadable(path, cause)
    return RUN.decode(document, Run, path)


def write_run(path: Path, run: Run) -> None:
    write_text(path, RUN.encode(run))
