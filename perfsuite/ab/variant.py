"""One side: a copy of the code and an interpreter, and the fresh processes that measure them."""

import json
import os
import sys
import tempfile
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from perfsuite.ab import checkouts, redirect
from perfsuite.ab.arguments import for_copy
from perfsuite.ab.caches import cache_variables, prepare_caches
from perfsuite.ab.git import clean_environment
from perfsuite.ab.loaded_files import LoadedFiles
from perfsuite.ab.processes import complaint, finish, start_logged
from perfsuite.ab.pytest_process import PytestProcess
from perfsuite.ab.standby import Turn
from perfsuite.ab.workspace import CHILD_PLUGIN, Workspace, inherited_path
from perfsuite.errors import InputError
from perfsuite.model.runs import ExitStatus, Run
from perfsuite.store.runs import read_own_run

NATIVE_SOURCES = {
    **dict.fromkeys((".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs"), "source"),
    **dict.fromkeys((".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".pxd"), "header"),
}
_BINARIES = (".so", ".cubin", ".fatbin", ".ptx", ".o", ".a")
# A process with no worker has no guard against a hang but this, on top of ten of the longest run.
_PATIENCE_S = 120
_RUN_FILE = "run.json"


class DoesNotRunError(InputError):
    """A side cannot be checked out, built or started."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"Cannot measure {name}: {why}.")
        self.why = why


class Variant:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        commit: str | None = None,
        python: str = sys.executable,
    ) -> None:
        """With no commit, it is the working tree."""
        self.workspace, self.name, self._commit, self._python = workspace, name, commit, python
        workspace.sides.mkdir(exist_ok=True)
        self.home = Path(tempfile.mkdtemp(prefix="", dir=workspace.sides))
        name_on_a_path = workspace.tree.name.replace(os.pathsep, "_")
        self.copy = (
            self.home / "tree" / name_on_a_path if workspace.in_repository else workspace.tree
        )
        self._folder = self.copy / Path.cwd().resolve().relative_to(workspace.tree)
        self.files: list[Path] = []
        self.runs: list[Run] = []
        self.lent: set[Path] = set()  # the user's ignored files, which it did not build
        self.seen = LoadedFiles()
        self._prefers_own_packages = False

    def prepare(self, *, prefer_own_packages: bool) -> None:
        """Copy and build. Its own packages can come before those that are installed as copies."""
        workspace, self._prefers_own_packages = self.workspace, prefer_own_packages
        if not workspace.in_repository:
            return
        try:
            if self._commit:
                self.files = checkouts.export_commit(workspace.tree, self._commit, self.copy)
            else:
                self.files = checkouts.copy_working_tree(workspace.tree, self.copy)
        except InputError as error:
            raise DoesNotRunError(self.name, str(error).removesuffix(".")) from None
        self._folder.mkdir(parents=True, exist_ok=True)
        if workspace.build:
            workspace.say(f"Building {self.name}")
            # With these, pip installs for this side alone, and `python` is this side's.
            search = os.pathsep.join((os.path.dirname(self._python), *os.get_exec_path()))
            # A generator that it runs must import this side's code, as the tests do.
            variables = self._environment(self.home) | {
                "PIP_TARGET": str(self._site),
                "PATH": search,
            }
            log = self.home / "build.log"
            if finish(start_logged(workspace.build, self._folder, variables, log)):
                raise DoesNotRunError(self.name, f"its build failed with {self._complaint_in(log)}")
        # After the build, which would take the user's old objects for its own.
        self.lent = checkouts.lend_ignored_files(workspace.tree, self.copy)

    def borrow_tests(self) -> None:
        """Take from the working tree the test files that were asked for, and that it lacks."""
        for name, content in self.workspace.test_files.items():
            if not os.path.lexists(copy := self.copy / name):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    def measure(self, tests: Collection[str] | None = None) -> None:
        """Run one more process, of every test or of these.

        Chosen tests have run before, so they go without a worker, which takes a while to start.
        """
        run = None if tests is None else self._process(tests, in_worker=False)
        if run is None or any(problem.outcome == "failed" for problem in run.problems):
            run = self._process(tests, in_worker=True)
        assert run is not None
        self.runs.append(run)

    def start(self, *, in_worker: bool) -> PytestProcess | None:
        """Return None if this side has none of the tests that were asked for."""
        workspace = self.workspace
        arguments = for_copy(workspace.arguments, workspace.tree, self.copy)
        if arguments is None:
            return None
        notes = Path(tempfile.mkdtemp(prefix="process-", dir=self.home))
        # Not --perf-no-baselines, which the side's own release of perfsuite may lack.
        (notes / "none").mkdir()
        workers = ["-n0"] if not in_worker else ["-n1"] if workspace.several_cards else []
        ours = [
            *("-p", CHILD_PLUGIN, "--color=no", "--continue-on-collection-errors", *workers),
            *(f"--perf-json={notes / _RUN_FILE}", f"--perf-baselines={notes / 'none'}"),
            *("-o", "perf_strict=false", "-o", "perf_html=", "-o", f"cache_dir={notes / 'cache'}"),
        ]
        command = [self._python, "-P", "-m", "perfsuite", "run", *arguments, *ours]
        return PytestProcess(command, self._folder, self._environment(notes), notes)

    @property
    def _site(self) -> Path:
        return self.home / "site"

    @property
    def _caches(self) -> Path:
        """Not in its home, where a binary counts as one that it built from native sources."""
        return self.workspace.scratch / "caches" / self.home.name

    def _process(self, tests: Collection[str] | None, *, in_worker: bool) -> Run | None:
        workspace = self.workspace
        prepare_caches(self._caches)
        timeout_s = None if in_worker else _PATIENCE_S + 10 * workspace.longest_s
        process = workspace.standby.take(Turn(self, in_worker), timeout_s)
        if process is None:
            return Run(())
        # Finer than seconds, or two quick runs with equal results would count as one and its copy.
        started = datetime.now(UTC).isoformat()
        status = process.run(tests, timeout_s)
        workspace.longest_s = max(workspace.longest_s, process.busy_s)
        self.seen.add(process.notes)
        run_file = process.notes / _RUN_FILE
        if not in_worker and (status is None or not run_file.exists()):
            return None
        run = read_own_run(run_file) if run_file.exists() else None
        # The run file says that pytest stopped, and only its output says why.
        unexplained = run and not run.cases and (not run.errors or run.error_kind == "pytest")
        if run is None or (status == ExitStatus.BAD_INPUT and unexplained):
            said = self._complaint_in(process.log)
            raise DoesNotRunError(self.name, f"pytest stopped with {said}")
        return replace(run, started=started)

    def _environment(self, notes: Path) -> dict[str, str]:
        """Write a process's orders among its notes, and return the variables that lead to them."""
        workspace, plan = self.workspace, notes / "plan.json"
        orders = {
            "tree": str(workspace.tree),
            "copy": str(self.copy),
            "notes": str(notes),
            "shipped_suite": workspace.shipped_suite,
            "native_suffixes": [*NATIVE_SOURCES, *_BINARIES] if self._prefers_own_packages else [],
        }
        plan.write_text(json.dumps(orders))
        own: list[Path] = [self._site] if self._site.exists() else []
        if self._prefers_own_packages:
            own += self._package_roots()
        variables = clean_environment() | {
            redirect.PLAN: str(plan),
            "PYTHONPATH": os.pathsep.join(map(str, (workspace.injected, *own, *inherited_path()))),
            # torch keeps an extension by its name, so the sides would overwrite each other's.
            "TORCH_EXTENSIONS_DIR": str(self.home / "extensions"),
            **cache_variables(self._caches),
        }
        in_place = {} if workspace.in_repository else {"PYTHONDONTWRITEBYTECODE": "1"}
        return variables | in_place

    def _package_roots(self) -> list[Path]:
        """Where the projects that hold the working directory keep their packages, by custom."""
        above = [up for up in (self._folder, *self._folder.parents) if up.is_relative_to(self.copy)]
        markers = ("pyproject.toml", "setup.py")
        projects = [up for up in above if any((up / marker).exists() for marker in markers)]
        roots = (root for project in projects for root in (project / "src", project))
        return [root for root in roots if root.is_dir() and not (root / "__init__.py").exists()]

    def _complaint_in(self, log: Path) -> str:
        said = complaint(log.read_text("utf-8", "replace"))
        return f"“{said.replace(f'{self.copy}{os.sep}', '')}”"  # the copy will be gone
