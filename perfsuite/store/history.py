"""Reads a folder of runs one file at a time, keeping only what a history needs."""

from datetime import UTC, date, datetime
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from perfsuite.core.history_log import Log, Stamp
from perfsuite.core.runs import Run
from perfsuite.store import pytest_benchmark
from perfsuite.store.documents import convert
from perfsuite.store.folders import json_files
from perfsuite.store.parsing import parse_json, read_as_utf8, unreadable
from perfsuite.store.runs import RUN


class _Commit(Struct):
    """pytest-benchmark's `commit_info`."""

    id: str | None = None
    dirty: bool = False


def read_log(folder: Path, since: date | None = None) -> Log:
    log, files = Log(), json_files(folder)
    if not files:
        raise unreadable(folder, "it holds no .json file")
    for file in files:
        run, from_benchmark = _read(file)
        stamp = Stamp(
            _started(run, file), file.relative_to(folder).as_posix(), run.commit, run.dirty
        )
        if not since or stamp.started.date() >= since:
            log.add(stamp, run, from_benchmark=from_benchmark)
    if not log.runs:
        raise unreadable(folder, f"it holds no run from {since} or later")
    return log


def _read(file: Path) -> tuple[Run, bool]:
    data = read_as_utf8(file)
    if run := RUN.decode_as_written(data, Run):
        return run, False
    document = parse_json(data, file)
    if pytest_benchmark.recognises(document):
        commit = convert(document.get("commit_info", {}), _Commit, file, within="commit_info")
        run = pytest_benchmark.to_run(document, file)
        known = commit.id not in ("unversioned", "unknown")
        return replace(run, commit=commit.id if known else None, dirty=commit.dirty), True
    if not RUN.recognises(document):
        raise unreadable(file, "it is not a run or pytest-benchmark file")
    return RUN.decode(document, Run, file), False


def _started(run: Run, file: Path) -> datetime:
    try:
        started = datetime.fromisoformat(run.started or "")
        # Older releases of pytest-benchmark write UTC without saying so.
        return started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise unreadable(
            file, "it does not say when it ran, so it has no place in a history"
        ) from None
