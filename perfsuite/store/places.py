"""Where in a folder of baselines an entry belongs."""

import re
from pathlib import Path
from typing import NamedTuple

from perfsuite.errors import FileError
from perfsuite.model.records import CodeRecord, Record
from perfsuite.store.parsing import unreadable

_MAX_NAME_BYTES = 255 - len(".json")
_UNFIT_IN_A_NAME = re.compile(r"[\x00-\x1f\ud800-\udfff/\\]|::|^[A-Za-z]:")


class Place(NamedTuple):
    """Where an entry is kept."""

    device: str
    module: str
    id: str


def why_unfit(record: Record | CodeRecord) -> str | None:
    """Say why a record that came from a file has no place in a folder of baselines."""
    for label, value, names in (
        ("device", record.device, [record.device]),
        ("module", record.module, record.module.split("/")),
    ):
        if not all(map(_is_plain_name, names)):
            return f"its {label}, {value!r}, names no place inside the baselines folder"
    if isinstance(record, Record) and is_target(record.device):
        return f"it is a timing, and {record.device} is a compile target"
    if isinstance(record, CodeRecord) and not is_target(record.device):
        return f"it is compiled code, and {record.device} is not a compile target"
    return None


def module_of(case_id: str) -> str:
    return case_id.partition("::")[0]


def out_of_place(path: Path, case_id: str) -> FileError:
    home = f"<baselines>/<device or target>/{module_of(case_id)}.json"
    return unreadable(path, f"it holds {case_id}, so it must be at {home}")


def _is_plain_name(name: str) -> bool:
    if name in ("", ".", "..") or _UNFIT_IN_A_NAME.search(name):
        return False
    return len(name.encode()) <= _MAX_NAME_BYTES


def is_target(device: str) -> bool:
    return re.fullmatch(r"sm_\d+", device) is not None
