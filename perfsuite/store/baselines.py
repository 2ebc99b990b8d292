"""A folder of baselines: `<device>/<module>.json`, each holding one module's cases."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import filelock

from perfsuite.core.baselines import Baseline, baseline_from, with_card
from perfsuite.core.errors import FileError
from perfsuite.core.gate import Case
from perfsuite.core.plain import Plain
from perfsuite.store.documents import Format, read_json, unreadable

_FORMAT = Format("perfsuite-baselines", 1)
_LOCK_WAIT_S = 60


class _BaselineFile(Plain, frozen=True):
    cases: dict[str, Baseline]


class BaselineFolder:
    """Reads each file once, so that a whole run is judged against one state of it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[Path, dict[str, Baseline]] = {}

    def path(self, device: str, module: str) -> Path:
        return self.root / device / f"{module}.json"

    def modules(self, device: str) -> list[str]:
        folder = self.root / device
        paths = folder.rglob("*.json")
        return sorted(path.relative_to(folder).as_posix().removesuffix(".json") for path in paths)

    def entries(self, device: str, module: str) -> dict[str, Baseline]:
        """Return a module's baselines by case id. Only a missing file means that there are none."""
        path = self.path(device, module)
        if path not in self._files:
            self._files[path] = _read(path)
        return self._files[path]

    def record(self, cases: Iterable[Case], *, shipped: bool = False) -> None:
        """Make baselines of these cases, leaving every other entry as it is."""
        by_file: dict[Path, list[Case]] = defaultdict(list)
        for case in cases:
            by_file[self.path(case.record.device, case.record.module)].append(case)
        if not by_file:
            return
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.root / ".perfsuite.lock", timeout=_LOCK_WAIT_S):
                # Read afresh, to keep what another run wrote meanwhile, and read all before
                # writing any, so that a bad file changes nothing.
                files = {path: _read(path) for path in by_file}
                for path, entries in files.items():
                    for case in by_file[path]:
                        entries[case.record.id] = _entry(case, entries.get(case.record.id), shipped)
                    _FORMAT.write(path, _BaselineFile(entries))
        except OSError as error:
            cause = str(error.strerror or "another update holds its lock").lower()
            raise FileError(f"Cannot write baselines in {self.root}: {cause}.") from None


def _entry(case: Case, old: Baseline | None, shipped: bool) -> Baseline:
    new = baseline_from(case.record, shipped=shipped)
    # Accepting a change retires the other cards, whose times are those of the old code.
    return new if case.judgement.verdict in ("faster", "slower") else with_card(old, new)


def _read(path: Path) -> dict[str, Baseline]:
    try:
        path.lstat()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise unreadable(path, str(error.strerror).lower()) from None
    return _FORMAT.decode(read_json(path), _BaselineFile, path).cases
