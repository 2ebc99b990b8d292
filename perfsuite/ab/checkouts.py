"""Makes private copies of a commit or of the working tree, to build and run in."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from perfsuite.ab.git import GitError, git, git_path, records
from perfsuite.errors import InputError

_SUBMODULE = "160000"
# Ignored files beyond these sizes are data, and are linked to.
_MAX_COPY_BYTES, _MAX_FILES_IN_FOLDER = 64 * 2**20, 5000
# The last is our own temporary folder, which some runners put inside the tree.
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta", "injected/sitecustomize.py")
_CACHES = ("__pycache__", ".tox", ".nox", ".hypothesis", ".benchmarks", ".git")


def export_commit(repository: Path, commit: str, target: Path) -> list[Path]:
    """Write out a commit, with the submodules that the user has. Return its files' own paths."""
    _borrow_history(repository, commit, target)
    own, borrowed, left_out = [], [], _left_out(repository)
    for entry in records(target, "ls-files", "--stage"):
        details, _, name = entry.partition("\t")
        mode, pinned, _ = details.split()
        if left_out and not left_out.isdisjoint((Path(name), *Path(name).parents)):
            continue
        if mode != _SUBMODULE:
            own.append(name)
        elif source := _submodule(repository, target, name, pinned):
            borrowed += [name / file for file in export_commit(source, pinned, target / name)]
    # By way of the user's repository, whose filters and promised objects it may need.
    variables = {
        "GIT_DIR": git(repository, "rev-parse", "--absolute-git-dir"),
        "GIT_INDEX_FILE": str(target / ".git/index"),
        "GIT_WORK_TREE": str(target),
    }
    git(target, "checkout-index", "-z", "--stdin", variables=variables, given="\0".join(own))
    return [*map(Path, own), *borrowed]


def _left_out(repository: Path) -> set[Path]:
    """List the files and folders that a sparse checkout lacks, which no side should have."""
    skipped = (Path(one[2:]) for one in records(repository, "ls-files", "-t") if one[0] == "S")
    names = {name for file in skipped for name in (file, *file.parents)}
    return {name for name in names if not os.path.lexists(repository / name)}


def copy_working_tree(root: Path, target: Path) -> list[Path]:
    """Copy what is tracked and what is not ignored, as it is now. Return those files' own paths."""
    target.mkdir(parents=True, exist_ok=True)
    with suppress(GitError):  # there is no commit yet
        _borrow_history(root, git(root, "rev-parse", "--verify", "HEAD"), target)
    files = working_files(root)
    for file in files:
        _copy(root, target, file)
    return files


def working_files(root: Path) -> list[Path]:
    listed = records(root, "ls-files", "--cached", "--others", "--exclude-standard")
    names = list(map(Path, dict.fromkeys(listed)))
    folders = {folder for name in names for folder in name.parents[:-1]}
    environments = {folder for folder in folders if _is_environment(root / folder)}
    files = []
    for name in (name for name in names if environments.isdisjoint(name.parents)):
        path = root / name
        if path.is_symlink() or path.is_file():
            files.append(name)
        elif (path / ".git").exists():
            files += [name / file for file in working_files(path)]
    return files


def lend_ignored_files(root: Path, target: Path) -> set[Path]:
    """Fill in what git does not hold, such as data and built files. Return their own paths."""
    sources, lent = set(working_files(root)), set()  # afresh, or a new file would seem ignored
    for name in _ignored(root, Path(), sources, {up for file in sources for up in file.parents}):
        source, copy = root / name, target / name
        if _is_blocked(target, name) or os.path.lexists(copy) or target.is_relative_to(source):
            continue
        with suppress(OSError):  # a test that needs it will say so
            if source.is_symlink() or (
                source.is_file() and source.stat().st_size <= _MAX_COPY_BYTES
            ):
                _copy(root, target, name)
            else:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.symlink_to(source)
            lent.add(name)
    return lent


def put_file(source: Path, target: Path, name: Path) -> bool:
    """Make a copy's file like `source`, which may be absent. Tell whether that was possible."""
    copy = target / name
    if _is_blocked(target, name) or copy.is_dir():
        return False
    copy.unlink(missing_ok=True)  # a link could lead to the user's own file
    if source.is_file():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    return True


def _is_blocked(target: Path, name: Path) -> bool:
    """A commit may have a file or a link where the working tree has a folder."""
    return any((target / up).is_symlink() or (target / up).is_file() for up in name.parents)


def _ignored(root: Path, folder: Path, sources: set[Path], homes: set[Path]) -> Iterator[Path]:
    with suppress(OSError):
        for path in sorted((root / folder).iterdir()):
            name = folder / path.name
            if name in sources or path.name in _CACHES or path.match(".*_cache"):
                continue
            if path.is_symlink() or not path.is_dir():
                yield name
            elif name in homes:
                yield from _ignored(root, name, sources, homes)
            elif not _is_environment(path):
                inside = list(islice(_ignored(root, name, sources, homes), _MAX_FILES_IN_FOLDER))
                yield from inside if len(inside) < _MAX_FILES_IN_FOLDER else [name]


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / marker) for marker in _ENVIRONMENTS)


def _copy(root: Path, target: Path, name: Path) -> None:
    source, copy = root / name, target / name
    copy.parent.mkdir(parents=True, exist_ok=True)
    if not source.is_symlink():
        shutil.copy2(source, copy)
        return
    # A link into the tree must lead into the copy, and a relative one out of it must still arrive.
    end = Path(os.path.normpath(source.parent / source.readlink()))
    inside = end.is_relative_to(root) and (source.readlink().is_absolute() or end != root.parent)
    copy.symlink_to(os.path.relpath(end, source.parent) if inside else end)


def _borrow_history(repository: Path, commit: str, target: Path) -> None:
    """Make `target` a repository at `commit`, for builds that ask git for their version.

    A worktree would do, but the user's repository keeps a list of those.
    """
    target.mkdir(parents=True, exist_ok=True)
    objects = git(repository, "rev-parse", "--show-object-format")
    git(target, "init", "--quiet", "--template=", f"--object-format={objects}")
    own = target / ".git"
    (own / "objects/info/alternates").write_bytes(bytes(git_path(repository, "objects")) + b"\n")
    if (shallow := git_path(repository, "shallow")).exists():
        shutil.copy(shallow, own)
    tags = git(repository, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (own / "packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
    (own / "HEAD").write_text(f"{commit}\n")
    git(repository, "read-tree", commit, variables={"GIT_INDEX_FILE": str(own / "index")})


def _submodule(repository: Path, target: Path, name: str, pinned: str) -> Path | None:
    """Find the user's copy of a submodule, which may since have moved or been removed."""
    places = [repository / name] if (repository / name / ".git").exists() else []
    with suppress(GitError):  # it has no .gitmodules
        for entry in records(target, "config", "--blob=HEAD:.gitmodules", "--get-regexp", "path$"):
            key, _, path = entry.partition("\n")
            kept = git_path(repository, f"modules/{key.removeprefix('submodule.')[:-5]}")
            places += [kept] if path == name and kept.is_dir() else []
    for place in places:
        with suppress(GitError):
            git(place, "cat-file", "-e", pinned)
            return place
    if places:
        raise InputError(f"The submodule {name} lacks its commit {pinned[:10]}: fetch it there.")
    return None
