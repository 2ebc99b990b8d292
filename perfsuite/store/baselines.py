"""A folder of baselines: `<device or target>/<module>.json`, each holding one module's cases."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from perfsuite.core.baselines import Baseline, CodeBaseline, baseline_from, with_card, with_compiler
from perfsuite.core.gate import Case
from perfsuite.core.plain import Plain
from perfsuite.core.records import CodeRecord
from perfsuite.store.documents import Format, convert
from perfsuite.store.folders import json_files
from perfsuite.store.parsing import read_json, unreadable
from perfsuite.store.places import Place, is_target, module_of, out_of_place
from perfsuite.store.writing import remove_drafts, replace_files, write_failure

_TIMINGS = Format("perfsuite-baselines", 1)
_CODE = Format("perfsuite-code-baselines", 1)
_LOCK_WAIT_S = 60


Entry = Baseline | CodeBaseline


class _File(Plain, frozen=True):
    cases: dict[str, Any]


class BaselineFolder:
    """Reads each file once, so that a whole run is judged against one state of it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[Path, Mapping[str, Entry]] = {}

    def path(self, device: str, module: str) -> Path:
        return self.root / device / f"{module}.json"

    def modules(self, device: str) -> list[str]:
        folder = self.root / device
        paths = json_files(folder) if folder.is_dir() else []
        return sorted(path.relative_to(folder).as_posix().removesuffix(".json") for path in paths)

    def entries(self, device: str, module: str) -> Mapping[str, Entry]:
        """Return a module's baselines by case id. Only a missing file means that there are none."""
        path = self.path(device, module)
        if path not in self._files:
            self._files[path] = _read(path, device)
        return self._files[path]

    def places(self) -> list[Place]:
        """List every entry, on every device and target."""
        devices = sorted(path.name for path in self.root.glob("[!.]*") if path.is_dir())
        found = [
            Place(device, module, case_id)
            for device in devices
            for module in self.modules(device)
            for case_id in sorted(self.entries(device, module))
        ]
        for device, module, case_id in found:
            if module_of(case_id) != module:
                raise out_of_place(self.path(device, module), case_id)
        return found

    def record(self, cases: Iterable[Case], *, shipped: bool = False) -> None:
        """Make baselines of these cases, leaving every other entry as it is."""
        by_place = [(Place(c.record.device, c.record.module, c.record.id), c) for c in cases]
        with self._editing(place for place, _ in by_place) as files:
            for (device, module, case_id), case in by_place:
                entries = files[device, module]
                entries[case_id] = _entry(case, entries.get(case_id), shipped)

    def remove(self, places: Iterable[Place]) -> None:
        """Remove these entries, and the files and folders that they leave empty."""
        places = list(places)
        with self._editing(places) as files:
            for device, module, case_id in places:
                files[device, module].pop(case_id, None)

    @contextmanager
    def _editing(
        self, places: Iterable[Place]
    ) -> Iterator[dict[tuple[str, str], dict[str, Entry]]]:
        """Lend the entries of the files of `places`, and then write those that changed."""
        paths = {(device, module): self.path(device, module) for device, module, _ in places}
        if not paths:
            yield {}
            return
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.root / ".perfsuite.lock", timeout=_LOCK_WAIT_S):
                # Read afresh, to keep what another run wrote meanwhile, and read all before
                # writing any, so that a bad file changes nothing.
                before = {key: _read(path, key[0]) for key, path in paths.items()}
                after = {key: dict(entries) for key, entries in before.items()}
                yield after
                for folder in {path.parent for path in paths.values()}:
                    remove_drafts(folder)
                self._write({key: after[key] for key in paths if after[key] != before[key]})
        except OSError as error:
            cause = error.strerror or "another update holds its lock"
            raise write_failure(f"baselines in {self.root}", cause) from None

    def _write(self, files: Mapping[tuple[str, str], Mapping[str, Entry]]) -> None:
        replace_files(
            {
                self.path(device, module): _format(device).encode({"cases": entries})
                for (device, module), entries in files.items()
                if entries
            }
        )
        for path in (self.path(*key) for key, entries in files.items() if not entries):
            path.unlink()
            with suppress(OSError):  # raised by the first folder that holds something else
                for folder in path.relative_to(self.root).parents[:-1]:
                    (self.root / folder).rmdir()


def recognises(document: Any) -> bool:
    return _TIMINGS.recognises(document) or _CODE.recognises(document)


def placed_entries(document: Any, path: Path) -> dict[Place, Entry]:
    """Return the entries of a file that was found by itself. Only its path names its device."""
    placed = {}
    parts = (path.parent.resolve() / path.name.removesuffix(".json")).parts[1:]
    for case_id, entry in _decode(document, path, _CODE.recognises(document)).items():
        module = module_of(case_id)
        depth = module.count("/") + 1
        device = parts[-depth - 1] if depth < len(parts) else ""
        in_place = device and "/".join(parts[-depth:]) == module
        if not in_place or is_target(device) != isinstance(entry, CodeBaseline):
            raise out_of_place(path, case_id)
        placed[Place(device, module, case_id)] = entry
    return placed


def _format(device: str) -> Format:
    return _CODE if is_target(device) else _TIMINGS


def _entry(case: Case, old: Entry | None, shipped: bool) -> Entry:
    if isinstance(case.record, CodeRecord):
        assert not isinstance(old, Baseline)
        return with_compiler(old, case.record, shipped=shipped)
    assert not isinstance(old, CodeBaseline)
    new = baseline_from(case.record, shipped=shipped)
    # Accepting a change retires the other cards, whose times are those of the old code.
    return new if case.judgement.verdict in ("faster", "slower") else with_card(old, new)


def _read(path: Path, device: str) -> Mapping[str, Entry]:
    try:
        path.lstat()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None
    return _decode(read_json(path), path, is_target(device))


def _decode(document: Any, path: Path, compiled: bool) -> dict[str, Entry]:
    cases = (_CODE if compiled else _TIMINGS).decode(document, _File, path).cases
    schema: type[Entry] = CodeBaseline if compiled else Baseline
    return {key: convert(fields, schema, path, within=key) for key, fields in cases.items()}
