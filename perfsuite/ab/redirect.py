"""Sends imports from the user's tree to one side's copy of it, whatever installed the tree.

This file is copied out as `sitecustomize`, so that it also runs in workers and subprocesses, and
under another version of perfsuite. It imports only the standard library.
"""

from __future__ import annotations  # a build may run an older Python

import importlib.machinery
import importlib.util
import json
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any

PLAN = "PERFSUITE_TRIAL"  # the variable that names the JSON file of this process's orders


class Mirror:
    def __init__(self, tree: str, copy: str) -> None:
        self._tree, self._copy = tree + os.sep, copy + os.sep
        # An environment, or the copy itself, may lie inside the tree.
        others = (sys.prefix, sys.base_prefix, copy, os.path.dirname(__file__))
        inside = (os.path.realpath(folder) + os.sep for folder in others)
        self._exempt = tuple(one for one in inside if not self._tree.startswith(one))

    def of(self, path: str) -> str | None:
        real = os.path.realpath(path) + os.sep
        if not real.startswith(self._tree) or real.startswith(self._exempt):
            return None
        if "site-packages" in real[len(self._tree) :].split(os.sep):
            return None
        return os.path.normpath(self._copy + real[len(self._tree) :])

    def path_hook(self, entry: str) -> Any:
        """Serve an entry of `sys.path` or of a package's `__path__`, whenever it was added."""
        if mirrored := self.of(entry):
            for hook in sys.path_hooks[1:]:
                with suppress(ImportError):
                    return hook(mirrored)
            return importlib.machinery.FileFinder(mirrored)  # this side has no such folder
        raise ImportError


class MirroredFinder:
    """Wraps the finder of an editable install, which maps names straight to the user's files."""

    def __init__(self, finder: Any, mirror: Mirror) -> None:
        self._finder, self._mirror = finder, mirror

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        mirrored = spec and spec.has_location and spec.origin and self._mirror.of(spec.origin)
        if not mirrored:
            return spec
        if not os.path.exists(mirrored):
            return None
        assert spec is not None
        folders = spec.submodule_search_locations
        folders = folders and [self._mirror.of(folder) or folder for folder in folders]
        return importlib.util.spec_from_file_location(
            name, mirrored, submodule_search_locations=folders
        )


def install(tree: str, copy: str) -> None:
    mirror = Mirror(tree, copy)
    sys.path[:] = [mirror.of(entry) or entry for entry in sys.path]
    sys.path_hooks.insert(0, mirror.path_hook)
    sys.path_importer_cache.clear()
    machinery = importlib.machinery
    standard = (machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder)
    sys.meta_path[:] = [
        finder if finder in standard else MirroredFinder(finder, mirror) for finder in sys.meta_path
    ]


def _run_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_hidden_sitecustomize()
    if PLAN in os.environ:
        with open(os.environ[PLAN], encoding="utf-8") as _file:
            _plan = json.load(_file)
        if _plan["tree"] != _plan["copy"]:
            install(_plan["tree"], _plan["copy"])
