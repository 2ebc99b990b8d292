"""Reads a folder of runs one file at a time, keeping only what a history needs."""

from datetime import date
from pathlib import Path

from perfsuite.history.log import Log, RunId
from perfsuite.store.folders import json_files
from perfsuite.store.parsing import unreadable
from perfsuite.store.runs import read_source


def read_log(folder: Path, since: date | None = None) -> Log:
    log, files = Log(), json_files(folder)
    if not files:
        raise unreadable(folder, "it holds no .json file")
    for file in files:
        run, from_benchmark = read_source(file)
        if not (started := run.started_at):
            raise unreadable(file, "it does not say when it ran, so it has no place in a history")
        run_id = RunId(started, file.relative_to(folder).as_posix(), run.commit, run.dirty)
        if not since or run_id.day >= since:
            log.add(run_id, run, from_benchmark=from_benchmark)
    if not log.runs:
        raise unreadable(folder, f"it holds no run from {since} or later")
    return log
