"""Puts our timers in the place of Triton's and torch's, as each is imported.

Nothing is imported for it, since a script may set variables that those libraries read on import.
Outside a test or script that is being adopted, the timers are their own.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from perfsuite.plugin.adopt import call_sites
from perfsuite.plugin.adopt.protocol import Cases


class Adoption(NamedTuple):
    cases: Cases
    test_code: object
    process: int


current: Adoption | None = None


@contextmanager
def adopting(cases: Cases, test_code: object = None) -> Iterator[None]:
    global current
    earlier, current = current, Adoption(cases, test_code, os.getpid())
    try:
        yield
    finally:
        current = earlier


def applies(caller: FrameType) -> bool:
    in_own_process = current is not None and current.process == os.getpid()  # and not in a fork
    return in_own_process and not call_sites.is_internal(caller)


@functools.cache
def install() -> None:
    from perfsuite.plugin.adopt import torch_timer, triton_timers

    after_import("triton.testing", triton_timers.replace_in)
    after_import("torch.utils.benchmark.utils.timer", torch_timer.replace_in)


def after_import(name: str, hook: Callable[[ModuleType], object]) -> None:
    if name in sys.modules:
        hook(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(name, hook))


def rebind(original: object, replacement: object) -> None:
    """Replace a function in each module that has it, under whatever name."""
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType):
            names = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            names.update({name: replacement for name, one in names.items() if one is original})


class _AfterImport:
    def __init__(self, name: str, hook: Callable[[ModuleType], object]) -> None:
        self._name, self._hook = name, hook

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many
                    self._hook(module)

            loader.exec_module = execute_and_hook
        return spec
