"""Finds the code that keeps an answer about the GPU: in a cache, or from when it was imported.

This module imports no torch, since it watches from before a project's conftest is loaded.
"""

import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

CACHING_CALLERS: set[Any] = set()  # the likes of `@cache def is_hopper()`


class Query(NamedTuple):
    """One that was made as a module was imported."""

    package: str  # of the code that asked
    file: str  # of the module
    capability: int | None  # of the target that answered, or None for this machine itself


AT_IMPORT: set[Query] = set()
_NOT_LIBRARIES = {"torch", "triton", "perfsuite", "pytest", "_pytest", "__main__"}
_NOT_LIBRARIES |= sys.stdlib_module_names
_QUERIES = ("is_available", "device_count", "get_device_properties", "current_accelerator")


def note(capability: int | None) -> None:
    """Note who is asking now, and is answered for this target."""
    asker: FrameType | None = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if _package(frame) in ("_pytest", "pluggy"):
            return
        outer, *inner = frame.f_code.co_qualname.split(".")
        function = frame.f_globals.get(outer)
        for name in inner:
            function = getattr(function, name, None)
        if hasattr(function, "cache_clear"):
            CACHING_CALLERS.add(function)
        if asker is None and _package(frame) not in _NOT_LIBRARIES:
            asker = frame
        if frame.f_code.co_name == "<module>":
            if asker and _package(frame) not in _NOT_LIBRARIES and not _decides_a_skip(frame):
                AT_IMPORT.add(Query(_package(asker), frame.f_code.co_filename, capability))
            return
        if frame.f_globals.get("__name__") == "perfsuite.codegen.launches":
            return


@contextmanager
def watching() -> Iterator[None]:
    """Note the queries that this machine itself answers. It slows each, so time nothing here."""
    with ExitStack() as stack:
        finder = _TorchWatcher(stack)
        finder.find_spec()
        sys.meta_path.insert(0, finder)
        stack.callback(sys.meta_path.remove, finder)
        yield


class _TorchWatcher:
    """Wraps torch's queries once it is imported. As a finder of modules, it finds none."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo, self._wrapped = undo, False

    def find_spec(self, *args: object, **kwargs: object) -> None:
        torch: Any = sys.modules.get("torch")
        if self._wrapped or "cuda" not in getattr(torch, "__dict__", ()):
            return
        self._wrapped = True
        # The public functions call these however they were imported, and torch.compile knows the
        # public ones by identity.
        for owner, name in (
            (torch.cuda, "_is_compiled"),
            (torch.cuda, "_lazy_init"),
            (torch._C, "_accelerator_getAccelerator"),
        ):
            self._undo.enter_context(patch.object(owner, name, _noting(getattr(owner, name))))


def _noting(function: Callable[[], object]) -> Callable[[], object]:
    def wrapper() -> object:
        if sys._getframe(1).f_code.co_name in _QUERIES:
            note(None)
        return function()

    return wrapper


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _decides_a_skip(frame: FrameType) -> bool:
    """Tell whether this is the condition of a skip, which chooses no kernel."""
    file, number = frame.f_code.co_filename, frame.f_lineno
    before, line, after = (linecache.getline(file, number + step).strip() for step in (-1, 0, 1))
    return "skipif(" in line or before.endswith("skipif(") or after.startswith("pytest.skip(")
