"""Run files."""

from collections.abc import Sequence
from pathlib import Path

from perfsuite.core.merging import Merged, merge
from perfsuite.core.runs import Run
from perfsuite.store import pytest_benchmark
from perfsuite.store.documents import Format
from perfsuite.store.folders import files_of
from perfsuite.store.parsing import parse_json, read_as_utf8, read_json, unreadable
from perfsuite.store.writing import write_text

RUN = Format("perfsuite-run", 1)


def read_run(path: Path) -> Run:
    """Read a run file, ours or pytest-benchmark's."""
    return _read(path)[0]


def read_merged(paths: Sequence[Path]) -> Merged:
    """Read run files, and every one in the folders among `paths`, as one."""
    ours: dict[str, Run] = {}
    benchmarks: dict[str, Run] = {}
    for path in paths:
        files = files_of(path)
        if not files:
            raise unreadable(path, "it holds no .json file")
        for file in files:
            run, is_ours = _read(file)
            (ours if is_ours else benchmarks)[str(file)] = run
    return merge(ours, benchmarks)


def _read(path: Path) -> tuple[Run, bool]:
    data = read_as_utf8(path)
    if run := RUN.decode_as_written(data, Run):
        return run, True
    document = parse_json(data, path)
    if pytest_benchmark.recognises(document):
        return pytest_benchmark.to_run(document, path), False
    return RUN.decode(document, Run, path), True


def read_own_run(path: Path) -> Run:
    """Read a run file that baselines may be changed by."""
    document = read_json(path)
    if pytest_benchmark.recognises(document):
        cause = "it is pytest-benchmark's, and only a file from --perf-json can change baselines"
        raise unreadable(path, cause)
    return RUN.decode(document, Run, path)


def write_run(path: Path, run: Run) -> None:
    write_text(path, RUN.encode(run))
