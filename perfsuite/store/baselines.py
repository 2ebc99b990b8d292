"""A folder of baselines: `<device or target>/<module>.json`, each holding one module's cases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import filelock

from perfsuite.core.baselines import Baseline, CodeBaseline, baseline_from, with_card, with_compiler
from perfsuite.core.errors import FileError
from perfsuite.core.gate import Case
from perfsuite.core.plain import Plain
from perfsuite.core.records import CodeRecord
from perfsuite.store.documents import Format, read_json, unreadable

_TIMINGS = Format("perfsuite-baselines", 1)
_CODE = Format("perfsuite-code-baselines", 1)
_LOCK_WAIT_S = 60


Entry = Baseline | CodeBaseline


class _TimingFile(Plain, frozen=True):
    cases: dict[str, Baseline]


class _CodeFile(Plain, frozen=True):
    cases: dict[str, CodeBaseline]


class BaselineFolder:
    """Reads each file once, so that a whole run is judged against one state of it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[Path, Mapping[str, Entry]] = {}

    def path(self, device: str, module: str) -> Path:
        return self.root / device / f"{module}.json"

    def modules(self, device: str) -> list[str]:
        folder = self.root / device
        paths = folder.rglob("*.json")
        return sorted(path.relative_to(folder).as_posix().removesuffix(".json") for path in paths)

    def entries(self, device: str, module: str) -> Mapping[str, Entry]:
        """Return a module's baselines by case id. Only a missing file means that there are none."""
        path = self.path(device, module)
        if path not in self._files:
            self._files[path] = _read(path, device)
        return self._files[path]

    def record(self, cases: Iterable[Case], *, shipped: bool = False) -> None:
        """Make baselines of these cases, leaving every other entry as it is."""
        by_file: dict[tuple[Path, str], list[Case]] = defaultdict(list)
        for case in cases:
            device = case.record.device
            by_file[self.path(device, case.record.module), device].append(case)
        if not by_file:
            return
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.root / ".perfsuite.lock", timeout=_LOCK_WAIT_S):
                # Read afresh, to keep what another run wrote meanwhile, and read all before
                # writing any, so that a bad file changes nothing.
                files = {key: dict(_read(*key)) for key in by_file}
                for (path, device), entries in files.items():
                    for case in by_file[path, device]:
                        entries[case.record.id] = _entry(case, entries.get(case.record.id), shipped)
                    (_CODE if _is_target(device) else _TIMINGS).write(path, {"cases": entries})
        except OSError as error:
            cause = str(error.strerror or "another update holds its lock").lower()
            raise FileError(f"Cannot write baselines in {self.root}: {cause}.") from None


def _is_target(device: str) -> bool:
    return re.fullmatch(r"sm_\d+", device) is not None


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
    if _is_target(device):
        return _CODE.decode(read_json(path), _CodeFile, path).cases
    return _TIMINGS.decode(read_json(path), _TimingFile, path).cases
