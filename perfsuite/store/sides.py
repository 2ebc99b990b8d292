"""Reads one side of a comparison: a file or a folder, of runs or of baselines."""

from collections.abc import Sequence
from pathlib import Path

from perfsuite.core.runs import Run
from perfsuite.core.sides import Side, side_of_baselines, side_of_runs
from perfsuite.store import baselines
from perfsuite.store.folders import files_of
from perfsuite.store.parsing import unreadable
from perfsuite.store.runs import Source, read_source_or_json


def read_side(path: Path) -> Side:
    runs: dict[Path, Run] = {}
    benchmarks: dict[Path, Run] = {}
    entries: dict[tuple[str, str], baselines.Entry] = {}
    homes: dict[tuple[str, str], Path] = {}
    baseline_files = []
    for file in files_of(path):
        found = read_source_or_json(file)
        if isinstance(found, Source):
            (benchmarks if found.from_benchmark else runs)[file] = found.run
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
        return side_of_baselines(entries)
    return side_of_runs(runs.values(), benchmarks.values())


def _check_one_kind(folder: Path, runs: Sequence[Path], baseline_files: Sequence[Path]) -> None:
    if runs and baseline_files:
        cause = f"it mixes runs, such as {runs[0]}, with baselines, such as {baseline_files[0]}"
        raise unreadable(folder, cause)
    if not runs and not baseline_files:
        raise unreadable(folder, "it holds no .json file")
