"""A folder of baselines: `<device or target>/<module>.json`, each holding one module's cases."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from perfsuite.errors import WriteError
from perfsuite.model.baselines import (
    Baseline,
    CodeBaseline,
    baseline_from,
    with_card,
    with_compiler,
)
from perfsuite.model.records import CodeRecord
from perfsuite.model.verdicts import Case
from perfsuite.store.baseline_files import Entry as Entry
from perfsuite.store.baseline_files import ModuleFiles, decode_cases, is_gpu_file, module_file
from perfsuite.store.documents import Format
from perfsuite.store.folders import json_files
from perfsuite.store.formats import CODE, TIMINGS
from perfsuite.store.places import Place, is_target, module_of, out_of_place
from perfsuite.store.writing import remove_drafts, replace_files

_LOCK_WAIT_S = 60


class BaselineFolder:
    """Reads each file once, so that a whole run is judged against one state of it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[Path, Mapping[str, Entry]] = {}

    def path(self, device: str, module: str) -> Path:
        return self.root / device / f"{module}.json"

    def modules(self, device: str) -> list[str]:
        return self._modules_of(
            device, (path for path in self.files(device) if not is_gpu_file(path))
        )

    def devices(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("[!.]*") if path.is_dir())

    def files(self, device: str) -> list[Path]:
        folder = self.root / device
        return json_files(folder) if folder.is_dir() else []

    def entries(self, device: str, module: str) -> Mapping[str, Entry]:
        """Return a module's baselines by case id. Only a missing file means that there are none."""
        path = self.path(device, module)
        if path not in self._files:
            self._files[path] = self._read(device, module).entries()
        return self._files[path]

    def places(self) -> list[Place]:
        """List every entry, on every device and target."""
        found = [
            Place(device, module, case_id)
            for device in self.devices()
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
        with self._editing(place[:2] for place, _ in by_place) as modules:
            for (device, module, case_id), case in by_place:
                files = modules[device, module]
                files.set(case_id, _entry(case, files.get(case_id), shipped))

    def remove(self, places: Iterable[Place]) -> None:
        """Remove these entries, and the files and folders that they leave empty."""
        places = list(places)
        with self._editing(place[:2] for place in places) as modules:
            for device, module, case_id in places:
                modules[device, module].remove(case_id)

    def remove_superseded(self, *, dry_run: bool = False) -> int:
        """Remove the added GPUs' observations that no longer count, and return their number."""
        counts = {
            (device, module): len(self._read(device, module).superseded())
            for device in self.devices()
            for module in self._modules_of(device, filter(is_gpu_file, self.files(device)))
        }
        with self._editing(
            key for key, count in counts.items() if count and not dry_run
        ) as modules:
            for files in modules.values():
                files.remove_superseded()
        return sum(counts.values())

    @contextmanager
    def changing(self) -> Iterator[dict[Path, str | None]]:
        """Hold the lock, and then write the texts that were put in the mapping. None deletes."""
        texts: dict[Path, str | None] = {}
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.root / ".perfsuite.lock", timeout=_LOCK_WAIT_S):
                yield texts
                self._write(texts)
        except OSError as error:
            cause = error.strerror or "another update holds its lock"
            raise WriteError.of(f"baselines in {self.root}", cause) from None

    @contextmanager
    def _editing(
        self, keys: Iterable[tuple[str, str]]
    ) -> Iterator[dict[tuple[str, str], ModuleFiles]]:
        """Lend the files of these devices and modules, and then write those that changed."""
        if not (distinct := dict.fromkeys(keys)):
            yield {}
            return
        with self.changing() as texts:
            # Read afresh, to keep what another run wrote meanwhile, and read all before writing
            # any, so that a bad file changes nothing.
            modules = {key: self._read(*key) for key in distinct}
            yield modules
            for files in modules.values():
                texts |= files.changes()
            for folder in {path.parent for path in (*texts, *(self.path(*key) for key in modules))}:
                remove_drafts(folder)

    def _read(self, device: str, module: str) -> ModuleFiles:
        return ModuleFiles(self.path(device, module), format_of(device))

    def _modules_of(self, device: str, files: Iterable[Path]) -> list[str]:
        names = {module_file(path).relative_to(self.root / device).as_posix() for path in files}
        return sorted(name.removesuffix(".json") for name in names)

    def _write(self, texts: Mapping[Path, str | None]) -> None:
        replace_files({path: text for path, text in texts.items() if text is not None})
        for path in (path for path, text in texts.items() if text is None):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # raised by the first folder that holds something else
                for folder in path.relative_to(self.root).parents[:-1]:
                    (self.root / folder).rmdir()


def recognises(document: Any) -> bool:
    return TIMINGS.recognises(document) or CODE.recognises(document)


def placed_entries(document: Any, path: Path) -> dict[Place, Entry]:
    """Return the entries of a file that was found by itself. Only its path names its device."""
    placed = {}
    parts = (path.parent.resolve() / path.name.removesuffix(".json")).parts[1:]
    form = CODE if CODE.recognises(document) else TIMINGS
    files = ModuleFiles(path, form, decode_cases(document, form, path))
    for case_id, entry in files.entries().items():
        module = module_of(case_id)
        depth = module.count("/") + 1
        device = parts[-depth - 1] if depth < len(parts) else ""
        in_place = device and "/".join(parts[-depth:]) == module
        if not in_place or is_target(device) != isinstance(entry, CodeBaseline):
            raise out_of_place(path, case_id)
        placed[Place(device, module, case_id)] = entry
    return placed


def format_of(device: str) -> Format:
    return CODE if is_target(device) else TIMINGS


def _entry(case: Case, old: Entry | None, shipped: bool) -> Entry:
    if isinstance(case.record, CodeRecord):
        assert not isinstance(old, Baseline)
        return with_compiler(old, case.record, shipped=shipped)
    assert not isinstance(old, CodeBaseline)
    new = baseline_from(case.record, shipped=shipped)
    # Accepting a change retires the other GPUs, whose times are those of the old code.
    return with_card(old, new) if case.judgement.verdict in ("same", "new") else new
