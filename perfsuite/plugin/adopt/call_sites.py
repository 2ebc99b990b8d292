"""Reads the stack under a timer's call: who asked, and at which point of which sweep."""

import ast
import inspect
import itertools
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

from perfsuite.plugin.adopt import syntax
from perfsuite.plugin.adopt.sources import is_autotuner

_RUNNERS = ("_pytest", "pluggy", "runpy")
_MEASURING = ("perfsuite.timing.", "perfsuite.plugin.adopt.adopter")
_COMPILERS = ("torch._inductor", "torch._dynamo.convert_frame")
_NOT_THE_USERS = ("perfsuite.plugin.", "triton.testing", "torch.", "pytest_benchmark.")
_READERS = {"locals", "vars", "exec"}  # which hand that copy to the function itself
_VIEWS = ("items", "keys", "values")
_COUNTING = re.compile(r"enumerate\(|\.iterrows\(|^zip\((range|(itertools\.)?count)\(")
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def is_internal(start: FrameType) -> bool:
    """Tell whether a timer was called by an autotuner, or from within a call that we time."""
    for frame in _frames(start):
        module, owner = _module(frame), frame.f_code.co_qualname.partition(".")[0]
        is_tuner = owner.lower().endswith("autotuner") and not owner.lower().startswith("test")
        if is_tuner or is_autotuner(module) or module.startswith((*_MEASURING, *_COMPILERS)):
            return True
    return False


class Site:
    """One frame of the user's code."""

    def __init__(self, frame: FrameType, *, is_test: bool) -> None:
        self.function = frame.f_code.co_name
        # A test's name and parameters are in its id already.
        self.is_test = is_test
        self._locals = _locals_of(frame)
        self._parameters = inspect.getargs(frame.f_code)
        self._path = syntax.path_to_instruction(frame.f_code, frame.f_lasti)

    def was_given(self, value: object) -> bool:
        return any(self._locals.get(name) is value for name in self._parameters.args)

    def loop_variables(self) -> dict[str, object]:
        """Return those of the loops that are under way, from the outermost."""
        names = (name for loop in self._loops() for name in _targets(loop.target, loop.iter))
        wanted = (name for name in names if name in self._locals and not name.startswith("_"))
        return {name: self._locals[name] for name in wanted}

    def sweeps(self) -> Iterator[object]:
        """List what its loops go through, as far as variables and their fields hold that."""
        for loop in self._loops():
            nodes = list(ast.walk(loop.iter))
            in_part = [
                node.value
                for node in nodes
                if isinstance(node, ast.Subscript)
                or (isinstance(node, ast.Attribute) and node.attr not in _VIEWS)
            ]
            for node in nodes:
                if isinstance(node, ast.Name) and node.id in self._locals:
                    value = self._locals[node.id]
                    if node not in in_part:
                        yield value
                    else:
                        own = getattr(value, "__dict__", {})
                        yield from (value if isinstance(value, dict) else own).values()

    def arguments(self, *, calls_timer: bool) -> dict[str, object]:
        """Return its arguments, less those that size a sweep or set the timer's repeats."""
        if self.is_test:
            return {}
        scope = ast.walk(self._path[0]) if self._path else ()
        sizing = [one.iter for one in scope if isinstance(one, ast.For | ast.comprehension)]
        call = self._path[-1] if self._path else None
        if calls_timer and isinstance(call, ast.Call):
            is_method = isinstance(call.func, ast.Attribute) and call.func.attr == "timeit"
            sizing += call.args[0 if is_method else 1 :]
            sizing += [one.value for one in call.keywords if one.arg != "fn"]
        left_out = {
            one.id for node in sizing for one in ast.walk(node) if isinstance(one, ast.Name)
        }
        names = (name for name in self._parameters.args if name not in left_out)
        return {name: self._locals[name] for name in names if name in self._locals}

    def with_blocks(self) -> list[str]:
        items = (one for node in self._path if isinstance(node, ast.With) for one in node.items)
        return [f"with {ast.unparse(one.context_expr)}" for one in items]

    def results(self) -> list[str]:
        """Quote what the call's result is assigned to."""
        assignments = (node for node in self._path if isinstance(node, ast.Assign))
        return [f"as {ast.unparse(node.targets[0])}" for node in assignments]

    def _loops(self) -> Iterator[ast.For | ast.comprehension]:
        for node, inner in itertools.pairwise(self._path):
            if isinstance(node, ast.For) and inner in node.body:
                yield node
            elif isinstance(node, _COMPREHENSIONS) and not isinstance(inner, ast.comprehension):
                yield from node.generators


def sites(start: FrameType, test_code: object) -> list[Site]:
    """List the user's frames, from the timer's caller outward."""
    return [
        Site(frame, is_test=frame.f_code is test_code)
        for frame in _frames(start)
        if not _module(frame).startswith(_NOT_THE_USERS) and not _is_standard(frame)
    ]


def _locals_of(frame: FrameType) -> dict[str, object]:
    found = dict(snapshot := frame.f_locals)
    # Before Python 3.13 the frame keeps this copy, and with it each tensor that the script deletes.
    is_copy = type(snapshot) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and _READERS.isdisjoint(frame.f_code.co_names):
        snapshot.clear()
    return found


def _frames(start: FrameType) -> Iterator[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(start))
    return itertools.takewhile(lambda one: _module(one).partition(".")[0] not in _RUNNERS, frames)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_standard(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] in sys.stdlib_module_names


def _targets(target: ast.expr, over: ast.expr) -> Iterator[str]:
    """Name a loop's variables, less a position in the sweep, which a reordering would change."""
    text = ast.unparse(over)
    if text.startswith("range(len("):
        return
    if _COUNTING.search(text) and isinstance(target, ast.Tuple):
        target = ast.Tuple(target.elts[1:])
    found = [one for one in ast.walk(target) if isinstance(one, ast.Name)]
    yield from (one.id for one in sorted(found, key=lambda one: (one.lineno, one.col_offset)))
