"""The baselines as one run sees them: the project's own, then those that ship."""

import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from perfsuite.errors import FileError
from perfsuite.model.baselines import is_adopted
from perfsuite.model.problems import possible_tests
from perfsuite.model.records import Subject
from perfsuite.plugin.inventory import Inventory
from perfsuite.plugin.misplaced import MisplacedBaselines
from perfsuite.plugin.options import Settings
from perfsuite.plugin.project import Project, is_shipped, shipped_baselines_folder
from perfsuite.store.baselines import BaselineFolder, Entry
from perfsuite.store.places import Place, is_target


class BaselineLookup:
    def __init__(self, project: Project, settings: Settings) -> None:
        self.project = project
        self.policy = settings.policy
        self.inventory = Inventory(project)
        self._own = BaselineFolder(settings.baselines)
        self._shipped = (
            None if settings.baselines_chosen else BaselineFolder(shipped_baselines_folder())
        )
        self._chosen = settings.baselines_chosen
        self._recording = "new" in self.policy.update
        self._misplaced = MisplacedBaselines(project.root, self._own.root, self._recording)
        self._gone: dict[str, list[str]] = {}

    def check_folder(self) -> None:
        """Refuse a missing folder that the user must have meant to exist."""
        folder = self._own.root
        if self.policy.no_baselines or self._recording or folder.exists():
            return
        _refuse_dangling_link(folder)
        if self._chosen:
            raise FileError(
                f"There is no folder of baselines at {folder}: correct the path, record with "
                "--perf-update=new, or measure without any by --perf-no-baselines."
            )

    def baseline(self, record: Subject, test_file: Path) -> Entry | None:
        if self.policy.no_baselines:
            return None
        if found := self._own.entries(record.device, record.module).get(record.id):
            return found
        self.check_folder()
        _refuse_dangling_link(self._own.path(record.device, record.module))
        if self._shipped and is_shipped(test_file):
            return self._shipped.entries(record.device, record.module).get(record.id)
        if not self._chosen:
            self._misplaced.refuse(record, test_file)
        return None

    def other_models(self, record: Subject) -> list[str]:
        """List the other models, or targets, for which the user has recorded this case."""
        return [
            device
            for device in self._devices
            if device != record.device
            and is_target(device) == is_target(record.device)
            and record.id in self._gating(device, record.module)
        ]

    def entries_within(self, scope: str) -> Iterator[tuple[Place, Entry]]:
        """List the user's entries of a test, a module or a folder, on every device."""
        if self.policy.no_baselines:
            return
        module = scope.partition("::")[0]
        for device in self._devices:
            inside = [] if "::" in scope else BaselineFolder(self._own.root / device).modules(scope)
            for name in (module, *(f"{scope}/{name}" for name in inside)):
                for case_id, entry in self._own.entries(device, name).items():
                    if not entry.shipped and scope in possible_tests(case_id):
                        yield Place(device, name, case_id), entry

    def adopted_within(self, test: str) -> list[Place]:
        return [place for place, entry in self.entries_within(test) if is_adopted(entry)]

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

    @functools.cached_property
    def _devices(self) -> list[str]:
        return self._own.devices()

    def _gating(self, device: str, module: str) -> Iterator[str]:
        entries = self._own.entries(device, module)
        return (case_id for case_id, entry in entries.items() if not entry.shipped)


def _refuse_dangling_link(path: Path) -> None:
    for link in (path, *path.parents):
        if link.is_symlink() and not link.exists():
            raise FileError(
                f"Cannot read the baselines: {link} is a link to {os.readlink(link)}, which does "
                "not exist."
            )
