"""What the sides of one command share: the user's tree and orders, and a folder to work in."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfsuite.ab import checkouts
from perfsuite.ab.arguments import check_arguments, named_tests
from perfsuite.ab.processes import complaint, interrupted_once
from perfsuite.ab.standby import Standby
from perfsuite.errors import FileError, InputError

CHILD_PLUGIN = "perfsuite_child_plugin"


@dataclass
class Workspace:
    tree: Path  # the repository's root or, outside one, the working directory
    in_repository: bool
    arguments: Sequence[str]
    build: str | None
    scratch: Path
    say: Callable[[str], None]
    shipped_suite: bool = False
    build_trusted: bool = False  # so equal binaries only mean that an edit changed no code
    longest_s: float = 0  # of any side's processes

    @property
    def sides(self) -> Path:
        return self.scratch / "sides"

    @property
    def injected(self) -> Path:
        return self.scratch / "injected"

    @functools.cached_property
    def standby(self) -> Standby:
        return Standby(self.say)

    @functools.cached_property
    def sources(self) -> set[Path]:
        return set(checkouts.working_files(self.tree))

    @functools.cached_property
    def test_files(self) -> dict[Path, bytes]:
        """The files that were asked for, read once, since their owner may go on editing."""
        paths = (path for path in named_tests(self.arguments).values() if path.is_file())
        inside = (path for path in paths if path.is_relative_to(self.tree))
        return {path.relative_to(self.tree): path.read_bytes() for path in inside}

    @functools.cached_property
    def several_cards(self) -> bool:
        from perfsuite.gpu.cards import visible_gpus

        return len(visible_gpus()) > 1


@contextmanager
def open_workspace(
    root: Path | None, arguments: Sequence[str], build: str | None, say: Callable[[str], None]
) -> Iterator[Workspace]:
    check_arguments(arguments)
    if build is not None and not build.strip():
        raise InputError("--build needs a command.")
    scratch = tempfile.TemporaryDirectory(prefix="perfsuite-", ignore_cleanup_errors=True)
    try:
        with interrupted_once(), scratch as folder:
            tree = root or Path.cwd().resolve()
            workspace = Workspace(
                tree, root is not None, arguments, build, Path(folder).resolve(), say
            )
            workspace.injected.mkdir()
            for source, name in (("redirect", "sitecustomize"), ("child_plugin", CHILD_PLUGIN)):
                shutil.copy(
                    Path(__file__).with_name(f"{source}.py"), workspace.injected / f"{name}.py"
                )
            yield workspace
    except OSError as error:
        where = error.filename or "a temporary file"
        raise FileError(f"Cannot use {where}: {str(error.strerror).lower()}.") from None


def find_interpreter(text: str) -> str:
    """Return the Python that a path, a command or an environment's folder names."""
    path = os.path.expanduser(text)
    found = text and shutil.which(os.path.join(path, "bin/python") if os.path.isdir(path) else path)
    if not found:
        raise InputError(f"There is no Python interpreter at {text!r}.")
    python = os.path.abspath(found)  # not resolved, since a link is what selects an environment
    probe = "import perfsuite, pytest, xdist; print('ready')"
    try:
        done = subprocess.run(
            [python, "-B", "-c", probe],
            cwd=os.sep,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(inherited_path())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise InputError(f"Cannot run {text!r}: {str(error.strerror).lower()}.") from None
    if "No module named 'perfsuite'" in done.stderr:
        raise InputError(f"perfsuite is not installed for {text!r}: install it there too.")
    if not done.stdout.endswith("ready\n"):
        raise InputError(f"{text!r} is not a Python that runs perfsuite: {complaint(done.stderr)}.")
    return python


def inherited_path() -> list[str]:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [os.path.abspath(entry) for entry in entries if entry]
