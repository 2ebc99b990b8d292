"""Reads a folder of runs one file at a time, keeping only what a history needs."""

from datetime import UTC, date, datetime
from pathlib import Path

from perfsuite.core.history_log import Log, Stamp
from perfsuite.core.runs import Run
from perfsuite.store.folders import json_files
from perfsuite.store.parsing import unreadable
from perfsuite.store.runs import read_source


def read_log(folder: Path, since: date | None = None) -> Log:
    log, files = Log(), json_files(folder)
    if not files:
        raise unreadable(folder, "it holds no .json file")
    for file in files:
        run, from_benchmark = read_source(file)
        stamp = Stamp(
            _started(run, file), file.relative_to(folder).as_posix(), run.commit, run.dirty
        )
        if not since or stamp.started.date() >= since:
            log.add(stamp, run, from_benchmark=from_benchmark)
    if not log.runs:
        raise unreadable(folder, f"it holds no run from {since} or later")
    return log


def _started(run: Run, file: Path) -> datetime:
    try:
        started = datetime.fromisoformat(run.started or "")
        # Older releases of pytest-benchmark write UTC without saying so.
        return started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise unreadable(
            file, "it does not say when it ran, so it has no place in a history"
        ) from None
