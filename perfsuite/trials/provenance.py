"""Checks, from what the processes really loaded, that each side ran its own code."""

import filecmp
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from perfsuite.core.units import first_few
from perfsuite.trials.contenders import NATIVE_SOURCES, Contender


def doubts(old: Contender, new: Contender) -> list[str]:
    """List the reasons why what was measured may not be the two sides' code."""
    if old.copy == new.copy:
        return []
    changed = [
        name for name in sorted({*old.files, *new.files}) if _differ(old.copy, new.copy, name)
    ]
    found = [
        f"{side.name} loaded {first_few(strays)} in place of its own, so that was not compared."
        for side in (old, new)
        if (strays := sorted({*_from_the_tree(side), *_from_an_install(side, changed)}))
    ]
    if not new.bench.build_trusted and (unbuilt := _unbuilt(old, new, changed)):
        advice = (
            "check what --build builds" if new.bench.build else "give --build to build each side"
        )
        found.append(
            f"Native sources differ ({first_few(list(map(str, unbuilt)))}) and the loaded binaries "
            f"do not, so that change was not measured: {advice}."
        )
    return found


def _differ(one: Path, other: Path, name: Path) -> bool:
    here, there = one / name, other / name
    if here.is_file() and there.is_file():
        return not filecmp.cmp(here, there, shallow=False)
    return here.is_file() != there.is_file()


def _from_the_tree(side: Contender) -> Iterator[str]:
    """List what came from the user's own sources or from another side, as by an absolute path."""
    bench = side.bench
    for path in side.loaded:
        if path.is_relative_to(bench.sides):
            if not path.is_relative_to(side.home):
                yield str(path.relative_to(bench.sides))
        elif path.is_relative_to(bench.tree):
            name = path.relative_to(bench.tree)
            if name in bench.sources and _differ(bench.tree, side.copy, name):
                yield str(path)


def _from_an_install(side: Contender, changed: Iterable[Path]) -> Iterator[str]:
    """List the modules that the sides have changed, and that came from some other copy."""
    for name in (name for name in changed if name.suffix == ".py"):
        # Its name starts at its outermost package.
        packages = [up for up in name.parents[:-1] if (side.copy / up / "__init__.py").exists()]
        top = packages[-1].parent if packages else name.parent
        parts = name.relative_to(top).with_suffix("").parts
        path = side.modules.get(".".join(parts).removesuffix(".__init__"))
        # A loose script may share its name with any library.
        importable = (packages or top.name in ("", "src")) and parts[
            0
        ] not in sys.stdlib_module_names
        if importable and path and not path.is_relative_to(side.home):
            yield str(path)


def _unbuilt(old: Contender, new: Contender, changed: Iterable[Path]) -> list[Path]:
    sources = [name for name in changed if name.suffix in NATIVE_SOURCES]
    used = {
        path.relative_to(side.home)
        for side in (old, new)
        for path in side.native_files
        if path.is_relative_to(side.home)
    }
    binaries = {name for name in used if name.suffix not in NATIVE_SOURCES}
    if binaries:
        return [] if any(_differ(old.home, new.home, name) for name in binaries) else sources
    # With no binary of its own, a project may compile as it runs. Its headers are not seen read.
    read = {old.home / name for name in used}
    folders = {path.parent for path in read}
    return [
        name
        for name in sources
        if old.copy / name not in read
        and not (NATIVE_SOURCES[name.suffix] == "header" and (old.copy / name).parent in folders)
    ]
