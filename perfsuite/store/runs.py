"""Run files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfsuite.compare.merging import Merged, merge
from perfsuite.model.runs import Run
from perfsuite.store import pytest_benchmark
from perfsuite.store.compaction import Compactor
from perfsuite.store.folders import files_of
from perfsuite.store.formats import RUN
from perfsuite.store.parsing import read_json, unreadable
from perfsuite.store.writing import write_text


class Source(NamedTuple):
    run: Run
    from_benchmark: bool = False


def read_run(path: Path) -> Run:
    """Read a run file, ours or pytest-benchmark's."""
    return read_source(path).run


def read_source(path: Path) -> Source:
    found = read_source_or_json(path)
    if not isinstance(found, Source):
        raise unreadable(path, "it is not a run or pytest-benchmark file")
    return found


def read_source_or_json(path: Path) -> Source | object:
    document: object = read_json(path)
    if RUN.recognises(document):
        return Source(RUN.decode(document, Run, path))
    if pytest_benchmark.recognises(document):
        return Source(pytest_benchmark.to_run(document, path), from_benchmark=True)
    return document


def read_merged(paths: Sequence[Path]) -> Merged:
    """Read run files, and every one in the folders among `paths`, as one."""
    ours: dict[str, Run] = {}
    benchmarks: dict[str, Run] = {}
    compactor = Compactor()
    for path in paths:
        files = files_of(path)
        if not files:
            raise unreadable(path, "it holds no .json file")
        for file in files:
            run, from_benchmark = read_source(file)
            (benchmarks if from_benchmark else ours)[str(file)] = compactor.compact(run)
    return merge(ours, benchmarks)


def read_own_run(path: Path) -> Run:
    """Read a run file that baselines may be changed by."""
    document = read_json(path)
    if pytest_benchmark.recognises(document):
        cause = "it is pytest-benchmark's, and only a file from --perf-json can change baselines"
        raise unreadable(path, cause)
    return RUN.decode(document, Run, path)


def write_run(path: Path, run: Run) -> None:
    write_text(path, RUN.encode(run))
