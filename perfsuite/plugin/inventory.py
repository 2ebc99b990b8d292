"""Which tests exist, so that a baseline whose test is gone can be told from one not run today."""

import ast
import re
from collections.abc import Generator
from pathlib import Path

import pytest

from perfsuite.model.problems import possible_tests
from perfsuite.plugin.project import Project, is_of_a_script, name_in_module


class Inventory:
    def __init__(self, project: Project) -> None:
        self._project = project
        # For each collected file: the members of the module ("") and of each collected class.
        self._members: dict[Path, dict[str, set[str]]] = {}
        self._paths: dict[str, set[Path]] = {}  # the collected files, by module
        # Tests whose parameters came to nothing here, as they may on a machine with no GPU.
        self._unparametrised: set[tuple[Path, str]] = set()

    # Innermost, to see every member before --lf, -k or a node id drops any.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and isinstance(collector, pytest.Module | pytest.Class):
            scopes = self._members.setdefault(collector.path, {})
            scopes[name_in_module(collector)] = set(map(name_in_module, report.result))
            self._paths.setdefault(self._project.module(collector.path), set()).add(collector.path)
            self._unparametrised.update(
                (collector.path, name_in_module(node).partition("[")[0])
                for node in report.result
                if _has_no_parameters(node)
            )
        return report

    def is_gone(self, module: str, case_id: str) -> bool:
        """Tell whether no test could measure this case any more. When in doubt, it is not gone."""
        paths = self._paths.get(module) or self._project.sources(module)
        if is_of_a_script(case_id):  # only running it would tell more
            return not paths
        within = case_id.removeprefix(f"{module}::")
        return all(self._lacks(path, within) for path in paths)

    def _lacks(self, path: Path, case: str) -> bool:
        scopes = self._members.get(path)
        if scopes is None:
            # Not collected in this run, and importing it could do anything.
            source = path.read_text("utf-8", "replace")
            name = _first_name(case)
            return "import *" not in source and not re.search(rf"\b{re.escape(name)}\b", source)
        prefixes = list(possible_tests(case))
        if (path, case.partition("[")[0]) in self._unparametrised:
            return False
        scope = ""
        while scope in scopes:
            member = next((prefix for prefix in prefixes if prefix in scopes[scope]), None)
            if member is None:
                name = _first_name(case.removeprefix(f"{scope}::"))
                here = {_first_name(other.removeprefix(f"{scope}::")) for other in scopes[scope]}
                return name in here or not _is_conditional(path, name)
            scope = member
        return False


def _first_name(case: str) -> str:
    return re.split(r"::|\[", case)[0]


def _has_no_parameters(node: pytest.Item | pytest.Collector) -> bool:
    reasons = (str(mark.kwargs.get("reason")) for mark in node.own_markers)
    return any(reason.startswith("got empty parameter set") for reason in reasons)


def _is_conditional(path: Path, name: str) -> bool:
    """Tell whether a test or class is defined under an `if` or `try`, so perhaps only elsewhere."""
    return any(
        isinstance(inner, ast.FunctionDef | ast.ClassDef) and inner.name == name
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.If | ast.Try)
        for inner in ast.walk(node)
    )
