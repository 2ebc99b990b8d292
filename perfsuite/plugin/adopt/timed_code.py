"""Describes what is timed: its code, with the scalars and shapes that it uses filled in."""

import ast
import copy
import functools
import types
from collections import ChainMap, Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from perfsuite.plugin.adopt import syntax, values
from perfsuite.plugin.adopt.sources import dotted, parse
from perfsuite.timing import arrays

_UNKNOWN = object()
_MAX_NESTING = 4
_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "put", "setdefault", "update")


class TimedCode:
    """`held` has the values that the code was seen to use."""

    def __init__(self) -> None:
        self.held: list[object] = []
        self._nesting = 0

    def of_function(self, function: Any) -> str:
        if self._nesting >= _MAX_NESTING:
            return values.name_of(function)
        self._nesting += 1
        try:
            return self._describe(function)
        finally:
            self._nesting -= 1

    def of_statement(self, source: str, namespace: Mapping[str, object]) -> str:
        self._nesting += 1
        tree = parse(source)
        return ast.unparse(_Filler(self, tree, {}, namespace, set()).visit(tree)).replace(
            "\n", "; "
        )

    def of_value(self, value: object) -> str:
        self.held.append(value)
        return values.text_of(value, self.of_function)

    def _describe(self, function: Any) -> str:
        if isinstance(function, functools.partial):
            given = [*map(self.of_value, function.args)]
            given += [f"{name}={self.of_value(one)}" for name, one in function.keywords.items()]
            return f"{self.of_value(function.func)}({', '.join(given)})"
        bound: dict[str, object] = {}
        if isinstance(function, types.MethodType):
            owner, code = function.__self__, getattr(function.__func__, "__code__", None)
            self.held.append(owner)
            if self._nesting > 1 or isinstance(owner, torch.nn.Module) or not code:
                return f"{values.name_of(owner)}.{function.__name__}"
            function, bound = function.__func__, dict.fromkeys(code.co_varnames[:1], owner)
        is_own = type(function) is types.FunctionType and not hasattr(function, "__wrapped__")
        # A named function that the timed code calls is the implementation, which may change.
        if not is_own or (self._nesting > 1 and "<" not in function.__qualname__):
            return values.name_of(function)
        own, node = _own_variables(function) | bound, syntax.node_of(function)
        if node is None:
            used = {name: self.of_value(one) for name, one in own.items()}
        else:
            constants = _constants(syntax.tree_of(function.__code__))
            filler = _Filler(self, node, own, function.__globals__, constants)
            if isinstance(node, ast.Lambda):
                return ast.unparse(filler.visit(copy.deepcopy(node.body)))
            filler.only_data_from_globals = True
            for statement in copy.deepcopy(node.body):
                filler.visit(statement)
            used = filler.filled
        given = [f"{name}={text}" for name, text in sorted(used.items()) if text != name]
        return f"{function.__name__}({', '.join(given)})"


class _Filler(ast.NodeTransformer):
    """Replaces each variable, and each field or item of one, by its value's text."""

    def __init__(
        self,
        code: TimedCode,
        node: ast.AST,
        own: dict[str, object],
        in_module: Mapping[str, object],
        constants: set[str],
    ) -> None:
        self._code, self._own, self._constants = code, own, constants
        self._scope: Mapping[str, object] = ChainMap(own, dict(in_module))
        self._changed = _changed_by(node)
        self._changed |= {one.arg for one in ast.walk(node) if isinstance(one, ast.arg)} - set(own)
        self.only_data_from_globals = False
        self.filled: dict[str, str] = {}

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            return self.generic_visit(node)
        written = ast.unparse(node)
        if written in self._changed:
            return node
        value = self._value(node)
        if value is _UNKNOWN:
            return self.generic_visit(node)
        if self._reads_best_as_written(node, value):
            return node
        self.filled[written] = self._code.of_value(value)
        return ast.Name(self.filled[written])

    def _reads_best_as_written(self, node: ast.AST, value: object) -> bool:
        if isinstance(value, types.ModuleType):
            return True
        if not isinstance(node, ast.Name) or node.id in self._own:
            return False
        if arrays.is_array(value) or isinstance(value, torch.nn.Module):
            return False
        is_setting = node.id in self._constants and node.id.isupper() and values.is_scalar(value)
        is_named = node.id in self._constants and callable(value)
        return self.only_data_from_globals or is_setting or is_named

    def _value(self, node: ast.AST) -> Any:
        """Look a value up with no property or method run."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return _UNKNOWN if node.id in self._changed else self._scope.get(node.id, _UNKNOWN)
        if isinstance(node, ast.Attribute):
            base = self._value(node.value)
            if isinstance(base, types.ModuleType | type) or arrays.is_array(base):
                return _UNKNOWN
            fields = ChainMap(getattr(base, "__dict__", {}), values.fields_of(base) or {})
            if isinstance(base, torch.nn.Module):
                fields.maps += [dict(base.named_children()), dict(base.named_parameters())]
            return fields.get(node.attr, _UNKNOWN)
        if isinstance(node, ast.Subscript):
            base, index = self._value(node.value), self._value(node.slice)
            with suppress(IndexError, TypeError):
                if isinstance(base, dict):
                    return base.get(index, _UNKNOWN)
                if isinstance(base, list | tuple):
                    return base[index]
        return _UNKNOWN


def _own_variables(function: types.FunctionType) -> dict[str, object]:
    code, defaults = function.__code__, function.__defaults__ or ()
    found = dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found | (function.__kwdefaults__ or {})


def _changed_by(code: ast.AST) -> set[str]:
    """List what the code assigns or adds to, such as a counter, and so has no lasting value."""
    found = set()
    for node in ast.walk(code):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            found.add(ast.unparse(node))
        elif isinstance(node, ast.Expr | ast.Lambda):
            call = node.value if isinstance(node, ast.Expr) else node.body
            for one in call.elts if isinstance(call, ast.Tuple) else [call]:
                method = one.func if isinstance(one, ast.Call) else None
                if isinstance(method, ast.Attribute) and method.attr in _MUTATORS:
                    found.add(ast.unparse(method))
    return found


@functools.lru_cache(maxsize=64)
def _constants(module: ast.Module) -> set[str]:
    """List the names that a file binds once, outside any loop, and not from its command line."""
    bound: Counter[str] = Counter()
    pending: list[tuple[ast.AST, bool]] = [(module, False)]
    while pending:
        node, varies = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound[node.name] += 1 + varies
            bound.update(
                n for g in ast.walk(node) if isinstance(g, ast.Global) for n in g.names * 2
            )
            continue
        if isinstance(node, ast.alias):
            bound[node.asname or node.name] = 1
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound[node.id] += 1 + varies
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            varies |= any(dotted(one) in ("sys.argv", "argv", "args") for one in ast.walk(node))
        varies |= isinstance(node, ast.For | ast.While | ast.comprehension)
        pending += ((child, varies) for child in ast.iter_child_nodes(node))
    return {name for name, count in bound.items() if count == 1}
