"""Tells, without running a test, which targets it compiles for."""

import ast
import inspect
import textwrap

import pytest

from perfsuite.hardware.targets import TARGETS
from perfsuite.plugin import pytest_private


def named_targets(item: pytest.Item) -> set[str]:
    """Return those in its parameters and its source, or none if they cannot be told."""
    if not isinstance(item, pytest.Function):
        return set()
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    # A parameter may be the name itself, or a record of a target with a `name`.
    by_parameter = {_known(getattr(one, "name", one)) for one in parameters} - {None}
    in_source = _in_source(item)
    named = by_parameter | in_source
    return set(filter(None, named)) if by_parameter or None not in in_source else set()


def _in_source(item: pytest.Function) -> set[str | None]:
    """List the targets in calls such as `codegen.compile(target="sm_90")`, and None for others."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(item.function)))))
    except (OSError, TypeError, SyntaxError):
        return {None}
    targets = {
        node.func.value: _known(getattr(keyword.value, "value", None))
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        for keyword in node.keywords
        if keyword.arg == "target"
    }
    uses = (node for node in nodes if isinstance(node, ast.Name) and node.id == "codegen")
    elsewhere = {None} if pytest_private.is_used_by_a_fixture(item, "codegen") else set()
    return {targets.get(use) for use in uses} | elsewhere


def _known(name: object) -> str | None:
    """An unknown name is left for `compile` to refuse, or for `inspect` to find."""
    name = name.removesuffix("a") if isinstance(name, str) else None
    return name if name in TARGETS else None
