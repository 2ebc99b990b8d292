"""Writes shapes and cases as Python that runs where the search was called."""

import ast
import dataclasses
import enum
import functools
import inspect
import linecache
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from types import FrameType
from typing import Any

from perfsuite.cliffs.shapes import Shape, parts_of


class CaseWriter:
    def __init__(self, build: object, caller: FrameType) -> None:
        self._build, self._caller = build, caller
        self._visible = {**caller.f_globals, **caller.f_locals}
        self._preamble: set[str] = set()  # imports and the like, for the case being written

    def shape(self, shape: Shape) -> str:
        return self._source(shape.value)

    def measuring(self, shape: Shape) -> tuple[str, ...]:
        self._preamble.clear()
        return self._after_preamble(f"{self._builder()}(perf.measure, {self.shape(shape)})")

    def comparing(self, fast: Shape, slow: Shape, most_times: float) -> tuple[str, ...]:
        self._preamble.clear()
        build = f"{self._builder()}({self._name_of(functools.partial)}(perf.measure"
        # Both are named after the slow shape, since two cliffs in one test may share the fast one.
        sizes = "x".join(map(str, slow.sizes))
        return self._after_preamble(
            f'at_fast = {build}, name="beside {sizes}"), {self.shape(fast)})',
            f'at_slow = {build}, name="at {sizes}"), {self.shape(slow)})',
            f"at_slow.assert_faster(at_fast, 1 / {most_times:.3g})",
        )

    def _after_preamble(self, *lines: str) -> tuple[str, ...]:
        return *sorted(self._preamble), *lines

    def _builder(self) -> str:
        """Use the test's own words, which serve for a lambda, a partial or a method too."""
        argument = _build_argument(self._caller)
        if argument is None:
            return self._name_of(self._build) if hasattr(self._build, "__qualname__") else "build"
        if isinstance(argument, ast.Name | ast.Attribute):
            return ast.unparse(argument)
        self._preamble.add(f"one_case = {ast.unparse(argument)}")
        return "one_case"

    def _source(self, value: Any) -> str:
        parts = parts_of(value)
        if parts is None:
            return self._leaf(value)
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            fields = (f"{name}={self._source(part)}" for name, part in parts.items())
            return f"{self._name_of(type(value))}({', '.join(fields)})"
        if isinstance(value, Mapping):
            items = (f"{self._source(key)}: {self._source(part)}" for key, part in parts.items())
            text = f"{{{', '.join(items)}}}"
        else:
            text = ", ".join(map(self._source, parts.values()))
            comma = "," if len(parts) == 1 else ""
            text = f"[{text}]" if isinstance(value, list) else f"({text}{comma})"
        plain = type(value) in (dict, list, tuple)
        return text if plain else f"{self._name_of(type(value))}({text})"

    def _leaf(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            kind, name = self._name_of(type(value)), value.name or ""
            return f"{kind}.{name}" if name.isidentifier() else f"{kind}({value.value!r})"
        if isinstance(value, Integral) and not isinstance(value, bool):
            return str(int(value))
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._name_of(value)
        if type(value).__module__ == "torch":  # a dtype, layout or memory format
            if "torch" not in self._visible:
                self._preamble.add("import torch")
            return f"torch.{repr(value).removeprefix('torch.')}"
        return repr(value)

    def _name_of(self, thing: Any) -> str:
        """Name a class or function, and import it only if the test cannot see it already."""
        module_name = getattr(thing, "__module__", None) or "builtins"
        module = sys.modules.get(module_name)
        name: str = thing.__qualname__.rpartition("<locals>.")[2]
        bare: str = thing.__name__
        if getattr(module, bare, None) is thing:  # torch's qualified names lead nowhere
            name = bare
        head = name.partition(".")[0]
        at_home = getattr(module, head, None)
        if module_name == "builtins" or at_home is None or self._visible.get(head) is at_home:
            return name
        for alias, visible in self._visible.items():
            if visible is module and alias.isidentifier():
                return f"{alias}.{name}"
        self._preamble.add(f"from {module_name} import {head}")
        return name


def _build_argument(caller: FrameType) -> ast.expr | None:
    """Find the expression that the caller passed as `build`."""
    place = inspect.getframeinfo(caller, context=0).positions
    end = (place.end_lineno, place.end_col_offset) if place else None
    with suppress(SyntaxError):  # the file has changed since
        source = "".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == end:
                if any(isinstance(argument, ast.Starred) for argument in node.args):
                    return None
                named = [keyword.value for keyword in node.keywords if keyword.arg == "build"]
                return next(iter(named + node.args[1:2]), None)
    return None
