"""Finds the source of a running frame or of a function."""

import ast
import functools
import itertools
import linecache
import types
from typing import Any

from perfsuite.plugin.adopt.sources import Function, parse

_Point = tuple[int, int]  # a line and a column


def path_to_instruction(code: types.CodeType, offset: int) -> list[ast.AST]:
    """List the nodes that hold an instruction, from its function or module inward."""
    line, last, column, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    if line is None or last is None or column is None or end is None:
        return []
    path = _path(tree_of(code), (line, column), (last, end))
    scopes = (at for at, node in enumerate(path[:-1]) if isinstance(node, Function | ast.Lambda))
    return path[max(scopes, default=0) :]


def node_of(function: types.FunctionType) -> Function | ast.Lambda | None:
    code = function.__code__
    spans = [
        ((line, column or 0), (last or line, end or 0))
        for line, last, column, end in code.co_positions()
        if line and (column or end)
    ]
    candidates = _functions(code.co_filename).get((code.co_name, code.co_firstlineno), [])
    if len(candidates) > 1:  # lambdas that share a line
        candidates = [one for one in candidates if all(_holds(one, *span) for span in spans)]
    return candidates[-1] if candidates else None


def tree_of(code: types.CodeType) -> ast.Module:
    return _tree(code.co_filename)


def _tree(file: str) -> ast.Module:
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file)))


def _functions(file: str) -> dict[tuple[str, int], list[Function | ast.Lambda]]:
    return _functions_in(_tree(file))


@functools.lru_cache(maxsize=64)
def _parsed(source: str) -> ast.Module:
    try:
        return parse(source)
    except SyntaxError:  # the file was edited while it ran
        return parse("")


@functools.lru_cache(maxsize=64)
def _functions_in(tree: ast.Module) -> dict[tuple[str, int], list[Function | ast.Lambda]]:
    """Index a file's functions by name and first line, the outer ones first."""
    found: dict[tuple[str, int], list[Function | ast.Lambda]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, Function):
            first = min([node.lineno, *(one.lineno for one in node.decorator_list)])
            found.setdefault((node.name, first), []).append(node)
    return found


def _path(node: ast.AST, start: _Point, end: _Point) -> list[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno"):  # such as a `case` or an item of a `with`
            if len(inner := _path(child, start, end)) > 1:
                return [node, *inner]
        elif _holds(child, start, end):
            return [node, *_path(child, start, end)]
    return [node]


def _holds(node: Any, start: _Point, end: _Point) -> bool:
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return first <= start and end <= last
