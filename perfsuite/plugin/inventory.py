"""Which tests exist, so that a baseline whose test is gone can be told from one not run today."""

import itertools
import re
from collections.abc import Generator
from pathlib import Path

import pytest

from perfsuite.plugin.project import Project, name_in_module


class Inventory:
    def __init__(self, project: Project) -> None:
        self._project = project
        # For each collected file: the members of the module ("") and of each collected class.
        self._members: dict[Path, dict[str, set[str]]] = {}

    # Innermost, to see every member before --lf, -k or a node id drops any.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and isinstance(collector, pytest.Module | pytest.Class):
            scopes = self._members.setdefault(collector.path, {})
            scopes[name_in_module(collector)] = set(map(name_in_module, report.result))
        return report

    def is_gone(self, module: str, case_id: str) -> bool:
        """Tell whether no test could measure this case any more. When in doubt, it is not gone."""
        collected = [path for path in self._members if self._project.module(path) == module]
        within = case_id.removeprefix(f"{module}::")
        return all(self._lacks(path, within) for path in collected or self._project.sources(module))

    def _lacks(self, path: Path, case: str) -> bool:
        scopes = self._members.get(path)
        if scopes is None:
            # Not collected in this run, and importing it could do anything.
            source = path.read_text("utf-8", "replace")
            name = re.split(r"::|\[", case)[0]
            return "import *" not in source and not re.search(rf"\b{re.escape(name)}\b", source)
        prefixes = list(itertools.accumulate(case.split("::"), "{}::{}".format))
        scope = ""
        while scope in scopes:
            member = next((prefix for prefix in prefixes if prefix in scopes[scope]), None)
            if member is None:
                return True
            scope = member
        return False
