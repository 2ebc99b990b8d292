"""Checks, from what the processes really loaded, that each side ran its own code."""

import filecmp
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from perfsuite.ab.variant import NATIVE_SOURCES, Variant
from perfsuite.units import first_few


def doubts(old: Variant, new: Variant) -> list[str]:
    """List the reasons why what was measured may not be the two sides' code."""
    if old.copy == new.copy:
        return []
    changed = changed_files(old, new)
    found = [
        f"{side.name} loaded {first_few(strays)} in place of its own, so that was not compared."
        for side in (old, new)
        if (strays := sorted({*_from_the_tree(side), *_from_an_install(side, changed)}))
    ]
    if not new.workspace.build_trusted and (stale := _stale_binaries(old, new, changed)):
        advice = (
            "check what --build builds"
            if new.workspace.build
            else "give --build to build each side"
        )
        found.append(f"{stale}, so that change was not measured: {advice}.")
    return found


def changed_files(old: Variant, new: Variant) -> list[Path]:
    return [name for name in sorted({*old.files, *new.files}) if _differ(old.copy, new.copy, name)]


def _differ(one: Path, other: Path, name: Path) -> bool:
    here, there = one / name, other / name
    if here.is_file() and there.is_file():
        return not filecmp.cmp(here, there, shallow=False)
    return here.is_file() != there.is_file()


def _from_the_tree(side: Variant) -> Iterator[str]:
    """List what came from the user's own sources or from another side, as by an absolute path."""
    workspace = side.workspace
    for path in side.seen.loaded:
        if path.is_relative_to(workspace.sides):
            if not path.is_relative_to(side.home):
                yield str(path.relative_to(workspace.sides))
        elif path.is_relative_to(workspace.tree):
            name = path.relative_to(workspace.tree)
            if name in workspace.sources and _differ(workspace.tree, side.copy, name):
                yield str(path)


def _from_an_install(side: Variant, changed: Iterable[Path]) -> Iterator[str]:
    """List the changed packages and modules that came from some other copy."""
    for unit in set(filter(None, (_importable(side.copy, name) for name in changed))):
        own, parts = side.copy / unit, unit.with_suffix("").parts
        # The folders above a package may be namespaces, and so part of its name.
        starts = range(len(parts)) if own.is_dir() else [len(parts) - 1]
        for name in (".".join(parts[start:]) for start in starts):
            path = side.seen.modules.get(name)
            if not path or path.is_relative_to(side.home) or name in sys.stdlib_module_names:
                continue
            if not own.is_dir() or _is_same_package(own, path.parent):
                yield str(path)


def _importable(copy: Path, name: Path) -> Path | None:
    """Return the outermost package that holds a file of any kind, or else a top-level module."""
    packages = [up for up in name.parents[:-1] if (copy / up / "__init__.py").exists()]
    if packages:
        return packages[-1]
    # A script that lies deeper may share its name with any library.
    return name if name.suffix == ".py" and name.parent.name in ("", "src") else None


def _is_same_package(own: Path, other: Path) -> bool:
    """A project's folder may be named after the library that it serves, such as `torch`."""
    ours, theirs = ({module.name for module in one.glob("*.py")} for one in (own, other))
    return 2 * len(ours & theirs) >= max(len(ours), len(theirs))


def _stale_binaries(old: Variant, new: Variant, changed: Iterable[Path]) -> str | None:
    sources = [name for name in changed if name.suffix in NATIVE_SOURCES]
    used = {
        path.relative_to(side.home)
        for side in (old, new)
        for path in side.seen.native_files
        if path.is_relative_to(side.home)
    }
    binaries = {name for name in used if name.suffix not in NATIVE_SOURCES}
    # A project may compile as it runs. Its headers are not seen read.
    read = {old.home / name for name in used - binaries}
    folders = {path.parent for path in read}
    unread = [
        name
        for name in sources
        if old.copy / name not in read
        and not (NATIVE_SOURCES[name.suffix] == "header" and (old.copy / name).parent in folders)
    ]
    if not any(_differ(old.home, new.home, name) for name in binaries):
        unbuilt = sources if binaries else unread
        return f"{_differing(unbuilt)} and the loaded binaries do not" if unbuilt else None
    # Two builds often differ in the paths that they hold, which vouches for no other binary.
    lent = sorted(_lent_binaries(old) & _lent_binaries(new))
    if unread and lent:
        return f"{_differing(unread)} and both sides loaded your {first_few(list(map(str, lent)))}"
    return None


def _differing(sources: Iterable[Path]) -> str:
    return f"Native sources differ ({first_few(list(map(str, sources)))})"


def _lent_binaries(side: Variant) -> set[Path]:
    tree = side.workspace.tree  # where a link leads, for what was too large to copy
    names = (
        path.relative_to(side.copy if path.is_relative_to(side.copy) else tree)
        for path in side.seen.native_files
        if path.suffix not in NATIVE_SOURCES
        and (path.is_relative_to(side.copy) or path.is_relative_to(tree))
    )
    return {
        name
        for name in names
        if not side.lent.isdisjoint((name, *name.parents)) and not _differ(tree, side.copy, name)
    }
