"""Run files."""

from pathlib import Path

from perfsuite.core.runs import Run
from perfsuite.store import pytest_benchmark
from perfsuite.store.documents import Format, read_json

_FORMAT = Format("perfsuite-run", 1)


def read_run(path: Path) -> Run:
    """Read a run file, ours or pytest-benchmark's."""
    document = read_json(path)
    if pytest_benchmark.recognises(document):
        return pytest_benchmark.to_run(document, path)
    return _FORMAT.decode(document, Run, path)


def write_run(path: Path, run: Run) -> None:
    _FORMAT.write(path, run)
