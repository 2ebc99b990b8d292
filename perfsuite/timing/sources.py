"""Marks, in the profiler's trace, each line of the user's code as it starts to run."""

import sys
import sysconfig
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from perfsuite.timing import torch_internals

MARK = "perfsuite@"
_MAX_MARKS = 30_000  # a loop in Python would otherwise fill the trace
_PACKAGES = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_FRAMEWORKS = ("torch", "triton", "numpy", "cupy", "cupyx", "jax", "cuda")
_OWN = ("perfsuite.timing.", "perfsuite.gpu.")


def run_marked(call: Callable[[], object]) -> None:
    """Make the call. Each mark is `MARK`, then the module that is running and the line."""
    enter, leave = torch_internals.profiler_range()
    module_type, stdlib = torch.nn.Module, sysconfig.get_path("stdlib")
    stack: list[tuple[str, str]] = [("", "")]  # the module and the line of each followed frame
    marks = 0

    # These call no Python of their own, which torch.compile would try to compile.
    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        code, package = frame.f_code, f"{frame.f_globals.get('__name__')}."
        path = code.co_filename
        users = not (
            package.partition(".")[0] in _FRAMEWORKS
            or package.startswith(_OWN)
            or path.startswith("<")
            or (path.startswith(stdlib) and not path.startswith(_PACKAGES))
        )
        module = frame.f_locals.get("self") if code.co_name == "forward" else None
        is_module = isinstance(module, module_type)
        if marks > _MAX_MARKS or not (users or is_module):
            return None
        outer, line = stack[-1]
        name = type(module).__name__ if is_module else outer
        if is_module and not users and outer:  # "Linear" alone would not say which
            name = f"{name} in {outer.rpartition(' in ')[2]}"
        stack.append((name, line))
        frame.f_trace_lines = users
        leave(enter(f"{MARK}{name}|{line}"))
        return on_event

    def on_event(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal marks
        if event == "return":
            stack.pop()
        elif event == "line":
            file = frame.f_code.co_filename.rpartition("/")[2]
            stack[-1] = stack[-1][0], f"{file}:{frame.f_lineno}"
        marks += 1
        if marks <= _MAX_MARKS:
            leave(enter(f"{MARK}{stack[-1][0]}|{stack[-1][1]}"))
        elif marks == _MAX_MARKS + 1:
            leave(enter(f"{MARK}|"))
        return on_event

    torch_internals.never_compile(on_call, on_event)
    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        call()
    finally:
        sys.settrace(before)


def described(mark: str) -> str | None:
    module, _, line = mark.removeprefix(MARK).partition("|")
    return ", ".join(filter(None, (module, line))) or None
