"""The baselines as one run sees them: the project's own, then those that ship."""

from collections.abc import Collection, Iterator
from pathlib import Path

from perfsuite.core.records import Subject
from perfsuite.plugin.inventory import Inventory
from perfsuite.plugin.options import Settings
from perfsuite.plugin.project import Project, is_shipped, shipped_baselines_folder
from perfsuite.store.baselines import BaselineFolder, Entry


class Ledger:
    def __init__(self, project: Project, settings: Settings) -> None:
        self.project = project
        self.policy = settings.policy
        self.inventory = Inventory(project)
        self._own = BaselineFolder(settings.baselines)
        self._shipped = (
            None if settings.baselines_chosen else BaselineFolder(shipped_baselines_folder())
        )
        self._gone: dict[str, list[str]] = {}

    def baseline(self, record: Subject, test_file: Path) -> Entry | None:
        found = self._own.entries(record.device, record.module).get(record.id)
        if found is None and self._shipped and is_shipped(test_file):
            return self._shipped.entries(record.device, record.module).get(record.id)
        return found

    def orphans(self, record: Subject, measured: Collection[str] | None) -> list[str]:
        """List this device's entries that nothing measures any more.

        `measured` is every case of the record's own test, or None if that test ended early.
        """
        if record.device not in self._gone:
            self._gone[record.device] = [
                case_id
                for module in self._own.modules(record.device)
                for case_id in self._gating(record.device, module)
                if self.inventory.is_gone(module, case_id)
            ]
        test = f"{record.module}::{record.test}::"
        renamed = [
            case_id
            for case_id in self._gating(record.device, record.module)
            if measured is not None and f"{case_id}::".startswith(test) and case_id not in measured
        ]
        return renamed + self._gone[record.device]

    def _gating(self, device: str, module: str) -> Iterator[str]:
        entries = self._own.entries(device, module)
        return (case_id for case_id, entry in entries.items() if not entry.shipped)
