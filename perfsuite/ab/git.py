"""Reads the user's repository. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from perfsuite.ab.processes import complaint
from perfsuite.compare.bisection import Commit
from perfsuite.errors import InputError

# A hook sets these, and they would send a command in a checkout to the user's own index.
_LOCATIONS = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
)
# Each of these would write beside the user's index, run their hooks, or leave files out.
_SETTINGS = (
    *("core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false"),
    *(f"core.hooksPath={os.devnull}", "submodule.recurse=false", "log.showSignature=false"),
)


class GitError(InputError):
    pass


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATIONS}


def git(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, given: str = ""
) -> str:
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    # What git keeps of a removed submodule still names a working tree, which is gone.
    kept = all((folder / name).exists() for name in ("HEAD", "objects", "refs"))
    places = dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE"), str(folder)) if kept else {}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *settings, *arguments],
            cwd=folder,
            env=clean_environment() | places | dict(variables or {}),
            input=os.fsencode(given),
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"Cannot run git: {str(error.strerror).lower()}.") from None
    if done.returncode:
        said = os.fsdecode(done.stderr)
        why = complaint(said.partition("fatal: ")[2].partition("\n")[0] or said)
        raise GitError(f"git failed in {folder}: {why}.")
    return os.fsdecode(done.stdout).removesuffix("\n")


def records(folder: Path, command: str, *arguments: str) -> list[str]:
    return list(filter(None, git(folder, command, "-z", *arguments).split("\0")))


def find_root(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def git_path(folder: Path, name: str) -> Path:
    return folder / git(folder, "rev-parse", "--git-path", name)


def resolve(root: Path, ref: str) -> Commit:
    try:
        # In two steps, since a suffix would join the text of a ref such as ":/fix".
        name = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", ref)
        (commit,) = _commits(root, "--max-count=1", f"{name}^{{commit}}")
    except (GitError, ValueError):
        shallow = git_path(root, "shallow").exists()
        hint = ", and this clone is shallow, so you may have to fetch it" if shallow else ""
        raise InputError(f"No commit in {root} is named {ref!r}{hint}.") from None
    return commit


def merge_base(root: Path, one: str, other: str) -> Commit | None:
    try:
        return resolve(root, git(root, "merge-base", one, other))
    except GitError:
        return None


def line_between(root: Path, start: Commit, end: Commit) -> list[Commit]:
    """List the commits from an ancestor to `end`, by first parents as far as they lead there."""
    between = _commits(root, "--ancestry-path", end.id, f"^{start.id}")
    known = {commit.id: commit for commit in (start, *between)}
    line = [end]
    while line[-1] != start:
        line.append(next(known[parent] for parent in line[-1].parents if parent in known))
    return line[::-1]


def _commits(root: Path, *selection: str) -> list[Commit]:
    found = records(root, "log", "--encoding=UTF-8", "--format=%H%n%P%n%s", *selection, "--")
    fields = (record.split("\n", 2) for record in found)
    return [Commit(name, subject, tuple(parents.split())) for name, parents, subject in fields]
