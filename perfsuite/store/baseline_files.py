"""The files of one module's baselines: `<module>.json`, and `<module>.gpus/<gpu>.json`."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from perfsuite.model.baselines import Baseline, CodeBaseline
from perfsuite.schema import Plain
from perfsuite.store.documents import Format, convert
from perfsuite.store.entries import AddedGpu, counting, counts, split
from perfsuite.store.folders import json_files
from perfsuite.store.formats import ADDED_GPU, CODE, TIMINGS
from perfsuite.store.parsing import read_json, unreadable

Entry = Baseline | CodeBaseline

_SCHEMAS: dict[str, Any] = {
    TIMINGS.name: Baseline,
    CODE.name: CodeBaseline,
    ADDED_GPU.name: AddedGpu,
}
_GPU_ID = re.compile(r"[0-9a-f]{12}")


class _File(Plain, frozen=True):
    cases: dict[str, Any]


class ModuleFiles:
    """One module's entries on one device, read at one time and changed in memory."""

    def __init__(self, path: Path, form: Format, stored: dict[str, Entry] | None = None) -> None:
        """`stored` is the content of the module's own file, where that has been read already."""
        self._path, self._form = path, form
        self._stored: dict[str, Entry] = read_cases(path, form) if stored is None else dict(stored)
        folder = path.with_suffix(".gpus")
        gpu_files = filter(is_gpu_file, json_files(folder) if folder.is_dir() else ())
        self._added: dict[Path, dict[str, AddedGpu]] = defaultdict(
            dict, {file: read_cases(file, ADDED_GPU) for file in gpu_files}
        )
        self._as_read = self._contents()

    def entries(self) -> dict[str, Entry]:
        return {case_id: self._entry(case_id) for case_id in self._stored}

    def get(self, case_id: str) -> Entry | None:
        return self._entry(case_id) if case_id in self._stored else None

    def set(self, case_id: str, entry: Entry) -> None:
        if entry == self.get(case_id):
            return
        stored = self._stored.get(case_id)
        self.remove(case_id)
        if isinstance(entry, Baseline):
            assert not isinstance(stored, CodeBaseline)
            entry, added = split(entry, stored)
            for one in added:
                self._added[self._gpu_file(one.card)][case_id] = one
        self._stored[case_id] = entry

    def remove(self, case_id: str) -> None:
        self._stored.pop(case_id, None)
        for cases in self._added.values():
            cases.pop(case_id, None)

    def superseded(self) -> list[tuple[Path, str]]:
        """List the GPUs' entries that a merge has left behind an accepted change or a removal."""
        return [
            (file, case_id)
            for file, cases in self._added.items()
            for case_id, one in cases.items()
            if not counts(one, self._stored.get(case_id))
        ]

    def remove_superseded(self) -> None:
        for file, case_id in self.superseded():
            del self._added[file][case_id]

    def changes(self) -> dict[Path, str | None]:
        """Return the new text of each file that has changed, or None for one that is now empty."""
        return {
            file: encode_cases(cases, self._form if file == self._path else ADDED_GPU)
            for file, cases in self._contents().items()
            if cases != self._as_read.get(file, {})
        }

    def _contents(self) -> dict[Path, dict[str, Any]]:
        added = {file: dict(cases) for file, cases in self._added.items()}
        return {self._path: dict(self._stored), **added}

    def _entry(self, case_id: str) -> Entry:
        stored = self._stored[case_id]
        if isinstance(stored, CodeBaseline):
            return stored
        return counting(
            stored, (cases[case_id] for cases in self._added.values() if case_id in cases)
        )

    def _gpu_file(self, card: str) -> Path:
        # A run file may come from anywhere, so only an id such as perfsuite makes becomes a name.
        name = card if _GPU_ID.fullmatch(card) else hashlib.sha256(ascii(card).encode()).hexdigest()
        return self._path.with_suffix(".gpus") / f"{name[:12]}.json"


def is_gpu_file(path: Path) -> bool:
    return path.parent.suffix == ".gpus" and _GPU_ID.fullmatch(path.stem) is not None


def module_file(path: Path) -> Path:
    """Return the module's own file, given any file of its baselines."""
    return path.parent.with_suffix(".json") if is_gpu_file(path) else path


def read_cases(path: Path, form: Format) -> dict[str, Any]:
    """Return a file's entries as they are stored. Only a missing file means that it has none."""
    try:
        path.lstat()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None
    return decode_cases(read_json(path), form, path)


def decode_cases(document: Any, form: Format, path: Path) -> dict[str, Any]:
    cases, schema = form.decode(document, _File, path).cases, _SCHEMAS[form.name]
    return {key: convert(fields, schema, path, within=key) for key, fields in cases.items()}


def encode_cases(cases: dict[str, Any], form: Format) -> str | None:
    return form.encode({"cases": cases}) if cases else None
