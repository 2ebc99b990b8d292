"""Reads one side of a comparison: a file or a folder, of runs or of baselines."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from perfsuite.compare.sides import Side, side_of_baselines, side_of_runs
from perfsuite.model.runs import Run
from perfsuite.store import baselines
from perfsuite.store.baseline_files import is_gpu_file, module_file
from perfsuite.store.compaction import Compactor
from perfsuite.store.folders import files_of
from perfsuite.store.parsing import unreadable
from perfsuite.store.runs import Source, read_source_or_json


def read_side(path: Path) -> Side:
    runs: dict[Path, Run] = {}
    benchmarks: dict[Path, Run] = {}
    entries: dict[tuple[str, str], baselines.Entry] = {}
    homes: dict[tuple[str, str], Path] = {}
    baseline_files = []
    compactor = Compactor()
    files = files_of(path)
    if files and all(map(is_gpu_file, files)):
        cause = f"it holds only added GPUs, which are read with {module_file(files[0])}"
        raise unreadable(path, cause)
    for file in filterfalse(is_gpu_file, files):
        found = read_source_or_json(file)
        if isinstance(found, Source):
            (benchmarks if found.from_benchmark else runs)[file] = compactor.compact(found.run)
        elif baselines.recognises(found):
            baseline_files.append(file)
            for (device, _, case_id), entry in baselines.placed_entries(found, file).items():
                if (home := homes.setdefault((device, case_id), file)) != file:
                    raise unreadable(path, f"both {home} and {file} hold {case_id} on {device}")
                entries[device, case_id] = entry
        else:
            raise unreadable(file, "it is not a run, baseline or pytest-benchmark file")
    _check_one_kind(path, [*runs, *benchmarks], baseline_files)
    if baseline_files:
        return replace(side_of_baselines(entries), path=str(path))
    return replace(side_of_runs(runs.values(), benchmarks.values()), path=str(path))


def _check_one_kind(folder: Path, runs: Sequence[Path], baseline_files: Sequence[Path]) -> None:
    if runs and baseline_files:
        cause = f"it mixes runs, such as {runs[0]}, with baselines, such as {baseline_files[0]}"
        raise unreadable(folder, cause)
    if not runs and not baseline_files:
        raise unreadable(folder, "it holds no .json file")
