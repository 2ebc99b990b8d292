"""Finds what a call can reach: through containers, objects, closures and autograd graphs."""

import functools
import gc
import sys
import sysconfig
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from perfsuite.timing import arrays, torch_internals

SCALARS = (int, float, complex, bool, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_MAX_OBJECTS = 200_000  # the nearest are found first
# Any further, and the search for caches would walk whole libraries.
_MAX_LIBRARY_CALLS, _MAX_IN_LIBRARIES = 2, 1000
# Their objects hold the test run or a compiler's caches, and none of a call's data.
_MACHINERY = (
    *("_pytest.", "pytest", "pluggy.", "hypothesis.", "unittest.", "logging.", "threading."),
    *("triton.", "jax.", "jaxlib.", "torch._", "torch.fx.", "torch.distributed.", "inspect."),
    *("perfsuite.plugin.", "perfsuite.timing.", "perfsuite.gpu.", "importlib.", "typing."),
)
_LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_NO_CACHES = {"torch", "numpy", "triton", *sys.stdlib_module_names}
_ENTRY_POINTS = ("__call__", "forward", "backward")
_PLAIN = (dict, list, tuple, deque, OrderedDict)
_Children = Iterable[tuple[str, object]]


class Found(NamedTuple):
    value: Any
    step: str  # from its parent, as source code would have it; a name starts a path afresh
    parent: "Found | None"
    library_calls: int = 0  # the installed packages' functions and classes on the way to it

    @property
    def name(self) -> str:
        steps, link = [], self
        while link.parent and link.step[:1] in ("", ".", "["):
            steps.append(link.step)
            link = link.parent
        return link.step + "".join(reversed(steps))


def reachable(roots: Mapping[str, object], *, caches: bool = False) -> list[Found]:
    """List each object once, apart from scalars.

    With `caches`, look where a result could be kept too: in classes, modules and libraries.
    """
    found: dict[int, Found] = {}
    in_libraries = 0
    pending = deque(Found(value, name, None) for name, value in roots.items())
    while pending and len(found) < _MAX_OBJECTS:
        current = pending.popleft()
        if id(current.value) in found or isinstance(current.value, SCALARS):
            continue
        in_libraries += current.library_calls > 0 and caches
        if current.library_calls and in_libraries > _MAX_IN_LIBRARIES:
            continue
        found[id(current.value)] = current
        depth = current.library_calls + _is_library_code(current.value)
        pending += (
            Found(child, step, current, depth)
            for step, child in _children(current.value, caches and depth <= _MAX_LIBRARY_CALLS)
            if not isinstance(child, SCALARS)
        )
    return list(found.values())


def has_attributes(value: object) -> bool:
    """Tell whether an object can hold a call's data in attributes, if only later."""
    kind: type = type(value)
    can_hold = kind.__dictoffset__ or _slots(kind) or isinstance(value, threading.local)
    return bool(can_hold) and not (
        isinstance(value, type | types.ModuleType) or _is_machinery(value)
    )


def attributes(value: object) -> dict[str, Any]:
    """Return an object's own attributes, with no property run."""
    if not has_attributes(value):
        return {}
    own = {}
    with suppress(AttributeError, TypeError):
        base: type = threading.local if isinstance(value, threading.local) else object
        own = dict(base.__getattribute__(value, "__dict__"))  # type: ignore[call-arg, arg-type]
    kind: type = type(value)
    for name, slot in _slots(kind):
        with suppress(AttributeError):
            own[name] = slot.__get__(value)
    return own


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> list[tuple[str, Any]]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [m for some in members for m in some if isinstance(m[1], types.MemberDescriptorType)]


def _is_library_function(value: object) -> bool:
    return type(value) is types.FunctionType and value.__code__.co_filename.startswith(_LIBRARIES)


def _is_library_code(value: object) -> bool:
    if isinstance(value, type):
        path = getattr(sys.modules.get(value.__module__), "__file__", None)
        return isinstance(path, str) and path.startswith(_LIBRARIES)
    return _is_library_function(value)


def _is_machinery(value: object) -> bool:
    owner = value if isinstance(value, type | types.FunctionType) else type(value)
    is_model = isinstance(value, torch.nn.Module)  # torch.compile wraps one in a class of its own
    return not is_model and f"{owner.__module__}.".startswith(_MACHINERY)


def _children(value: Any, caches: bool) -> _Children:
    if type(value) in _PLAIN:
        return _of_container(value) if value else ()
    if isinstance(value, torch.Tensor):
        return _of_tensor(value)
    if arrays.is_array(value):
        return ()
    if isinstance(value, torch.autograd.graph.Node):
        return _of_node(value)
    if isinstance(value, types.FunctionType):
        return _of_function(value, caches)
    if isinstance(value, types.CellType):
        return [("", inside) for inside in gc.get_referents(value)]
    if isinstance(value, types.MethodType):
        return [(type(value.__self__).__name__, value.__self__), ("", value.__func__)]
    if isinstance(value, types.BuiltinMethodType):
        return [("self", value.__self__)]
    if isinstance(value, functools.partial):
        given = [(f"partial argument {index + 1}", one) for index, one in enumerate(value.args)]
        return [("", value.func), *given, *value.keywords.items()]
    if isinstance(value, type):
        return _of_class(value) if caches else ()
    return _of_object(value, caches)


def _of_tensor(tensor: torch.Tensor) -> _Children:
    yield from ((f".{name}", one) for name, one in torch_internals.inner_tensors(tensor).items())
    yield from ((f".{name}", one) for name, one in vars(tensor).items())
    yield ".grad_fn", arrays.graph_of(tensor)
    if arrays.has_own_gradient(tensor):
        yield ".grad", tensor.grad


def _of_node(node: Any) -> _Children:
    yield from (("a saved tensor", one) for one in torch_internals.saved_by(node))
    yield from ((f".{name}", one) for name, one in getattr(node, "__dict__", {}).items())
    yield "a leaf of the autograd graph", getattr(node, "variable", None)
    yield from (("the autograd graph", earlier) for earlier, _ in node.next_functions)


def _of_function(function: types.FunctionType, caches: bool) -> _Children:
    yield "", vars(function).get("__wrapped__")
    if _is_machinery(function):
        return
    code = function.__code__
    yield from zip(code.co_freevars, function.__closure__ or (), strict=True)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    yield from ((f"a default of {function.__name__}", one) for one in defaults)
    yield from ((f"{function.__name__}.{name}", one) for name, one in vars(function).items())
    if caches or not _is_library_function(function):
        names = _names_in(code)
        for name in names:
            value = function.__globals__.get(name)
            if not isinstance(value, types.ModuleType):
                yield name, value
            elif caches and value.__name__.partition(".")[0] not in _NO_CACHES:
                yield from ((f"{name}.{inner}", vars(value).get(inner)) for inner in names)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = (_names_in(one) for one in code.co_consts if isinstance(one, types.CodeType))
    return tuple(dict.fromkeys((*code.co_names, *(name for some in nested for name in some))))


def _of_class(kind: type) -> _Children:
    if not _is_machinery(kind) and kind.__module__.partition(".")[0] not in ("torch", "builtins"):
        for name, member in vars(kind).items():
            is_wrapped = isinstance(member, staticmethod | classmethod)
            member = member.__func__ if is_wrapped else member
            if name in _ENTRY_POINTS or not _is_library_function(member):
                yield f"{kind.__name__}.{name}", member


def _of_container(value: Any) -> _Children:
    if isinstance(value, dict):
        items: Iterable[tuple[object, object]] = list(dict.items(value))
    else:
        items = enumerate(value) if isinstance(value, list | tuple | deque) else ()
    return [(_index(key), one) for key, one in items if not isinstance(one, SCALARS)]


def _of_object(value: Any, caches: bool) -> _Children:
    yield from _of_container(value)
    for name, one in attributes(value).items():
        if isinstance(value, torch.nn.Module) and name in ("_parameters", "_buffers", "_modules"):
            yield from ((f".{key}", member) for key, member in one.items())
        # A module has a dozen empty tables of hooks.
        if not (name.endswith(("_hooks", "_kwargs")) and isinstance(one, dict) and not one):
            yield f".{name}", one
    if caches and callable(value):
        yield "", type(value)
        if hasattr(type(value), "cache_info"):  # functools keeps its results in C
            yield from (("its cache", one) for one in gc.get_referents(value))


def _index(key: object) -> str:
    return f"[{key!r}]" if isinstance(key, int | str) and len(str(key)) < 30 else "[…]"
