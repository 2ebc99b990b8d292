"""The folder through which `perfsuite counters` and its pytest under Nsight Compute talk."""

import os
import re
import uuid
from pathlib import Path

from perfsuite.model.records import Record
from perfsuite.model.runs import Run
from perfsuite.store.runs import read_run, write_run

VARIABLE = "PERFSUITE_INTERNAL_COUNTERS"
_LABEL = re.compile(r"perfsuite_[0-9a-f]{32}")


def is_countable(record: object) -> bool:
    """Tell whether a record is of a call that did work on the GPU."""
    if not isinstance(record, Record) or not record.rounds:
        return False
    # Without the profiler's records, only the timer shows that it did.
    return bool(record.facts.launches) or record.method.timer != "host"


def new_label() -> str:
    """Name one call. A case's id will not do: a test may be rerun, and an id may hold any text."""
    return f"perfsuite_{uuid.uuid4().hex}"


def labels_in(text: str) -> list[str]:
    return _LABEL.findall(text)


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._timed = folder / "timed.json"
        self.second_run = folder / "second.json"  # says why a test did not reach its cases

    @classmethod
    def from_variable(cls) -> "Exchange":
        return cls(Path(os.environ[VARIABLE]))

    def write_timed(self, run: Run) -> None:
        write_run(self._timed, run)

    def read_timed(self) -> Run:
        return read_run(self._timed)

    def mark_whole(self, case_number: int, label: str) -> None:
        """Note that a call ran to its end. The kernels of one that did not are never added up."""
        (self.folder / f"{case_number}.label").write_text(label, "ascii")

    def label_of(self, case_number: int) -> str | None:
        path = self.folder / f"{case_number}.label"
        return path.read_text("ascii") if path.exists() else None
