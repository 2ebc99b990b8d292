"""Reads from a file's source, with nothing imported, which of its code leads to a timer."""

import ast
import functools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

TRITON_TIMERS = ("do_bench", "do_bench_cudagraph", "perf_report")
_TIMERS = {
    **{f"triton.testing.{name}": name for name in TRITON_TIMERS},
    "torch.utils.benchmark.Timer": "Timer",
    "torch.utils.benchmark.timer.Timer": "Timer",
    "torch.utils.benchmark.utils.timer.Timer": "Timer",
}
# A benchmark's helpers are near it. Any further lies the library, whose autotuners time too.
MAX_IMPORTS = 3
_DEFERRING = ("partial", "perf_report")  # these make a function that times, and do not call it

Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = Function | ast.ClassDef


def is_autotuner(module: str) -> bool:
    return not {"autotune", "autotuner", "autotuning"}.isdisjoint(module.split("."))


def parse(source: bytes | str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as of an escape, which running it repeats
        return ast.parse(source)


def dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        base = dotted(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


class Sources:
    """The Python files of one project, each read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._read: dict[Path, Source] = {}
        self.entries = functools.cache(_entries)
        self.ruled_out: set[Path] = set()  # known to lead to no timer

    def __getitem__(self, path: Path) -> "Source":
        if path not in self._read:
            self._read[path] = Source(path, self)
        return self._read[path]


class Source:
    def __init__(self, path: Path, project: Sources) -> None:
        self.path, self._project = path, project
        self.is_broken = False
        try:
            self.tree = parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            self.tree, self.is_broken = parse(""), True

    def timers(self, nodes: Iterable[ast.AST], *, apart_from: Iterable[str] = ()) -> set[str]:
        """Name the timers that this code can reach, if it does not go through those names."""
        return self._timers(nodes, {(self.path, name) for name in apart_from}, MAX_IMPORTS)

    def timing_names(self) -> set[str]:
        """List the names that it could lend another file, and that lead to a timer."""
        names = (*self._bindings, *self._imports)
        return {name for name in names if name and self.timers([ast.Name(name)])}

    @functools.cached_property
    def definitions(self) -> list[_Definition]:
        return [one for one in _outside_functions(self.tree) if isinstance(one, _Definition)]

    @functools.cached_property
    def calls_when_run(self) -> list[ast.Call]:
        """List the calls that running the file makes, outside its functions."""
        calls = (one for one in _outside_functions(self.tree) if isinstance(one, ast.Call))
        return [call for call in calls if not _defers(call)]

    @property
    def has_main_guard(self) -> bool:
        tests = (one.test for one in self.tree.body if isinstance(one, ast.If))
        return any("__main__" in ast.unparse(test) for test in tests)

    @property
    def imports_relatively(self) -> bool:
        return any(isinstance(one, ast.ImportFrom) and one.level for one in self.tree.body)

    @functools.cached_property
    def imported_files(self) -> set[Path]:
        targets = (target for targets in self._imports.values() for target in targets)
        return {found[0] for found in map(self._locate, targets) if found}

    @functools.cached_property
    def _imports(self) -> dict[str, list[str]]:
        """Map each imported name to what it may stand for. `*` has the modules of `import *`."""
        found: dict[str, list[str]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    target = alias.name if alias.asname else alias.name.partition(".")[0]
                    found.setdefault(alias.asname or target, []).append(target)
            elif isinstance(node, ast.ImportFrom):
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                for alias in node.names:
                    target = prefix + alias.name.removesuffix("*")
                    found.setdefault(alias.asname or alias.name, []).append(target)
        return found

    @functools.cached_property
    def _bindings(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = {}
        for node in _outside_functions(self.tree):
            if isinstance(node, _Definition):
                found.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    found.setdefault(dotted(target) or "", []).append(node.value)
            elif isinstance(node, ast.For):
                for name in _names([node.target]):
                    found.setdefault(name, []).append(node.iter)
        return found

    def _timers(self, nodes: Iterable[ast.AST], seen: set[tuple[Path, str]], hops: int) -> set[str]:
        found: set[str] = set()
        pending = list(_names(nodes))
        while pending:
            name = pending.pop()
            first, dot, rest = name.partition(".")
            if (self.path, name) in seen:
                continue
            seen.add((self.path, name))
            pending += [first] if dot else _names(self._bindings.get(name, ()))
            targets = [target + dot + rest for target in self._imports.get(first, ())]
            for target in targets or [module + name for module in self._imports.get("*", ())]:
                if timer := _timer_named(target):
                    found.add(timer)
                elif hops and not is_autotuner(target) and (there := self._locate(target)):
                    path, inner = there
                    if path not in self._project.ruled_out:
                        found |= self._project[path]._timers([ast.Name(inner)], seen, hops - 1)
        return found

    def _locate(self, target: str) -> tuple[Path, str] | None:
        """Split a dotted name into a file of the project and a name in it."""
        parts, level = target.lstrip(".").split("."), len(target) - len(target.lstrip("."))
        for folder in self.path.parents[level - 1 : level] if level else self._import_path:
            used, entries = 0, self._project.entries
            while used < len(parts) and parts[used] in entries(folder):
                folder, used = folder / parts[used], used + 1
            if used < len(parts) and f"{parts[used]}.py" in entries(folder):
                return folder / f"{parts[used]}.py", ".".join(parts[used + 1 :])
            if (used or level) and "__init__.py" in entries(folder):
                return folder / "__init__.py", ".".join(parts[used:])
        return None

    @functools.cached_property
    def _import_path(self) -> list[Path]:
        root = self._project.root
        above = (up for up in self.path.parents[1:] if up.is_relative_to(root))
        return [self.path.parent, *above, root / "src", root / "python"]


def _entries(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("*")}


def _timer_named(target: str) -> str | None:
    return next(
        (name for full, name in _TIMERS.items() if f"{target}.".startswith(f"{full}.")), None
    )


def _defers(call: ast.Call) -> bool:
    inner = call.func if isinstance(call.func, ast.Call) else call
    return (dotted(inner.func) or "").endswith(_DEFERRING)


def _outside_functions(tree: ast.AST) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _Definition | ast.Lambda):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """List the dotted names that this code uses."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if name := dotted(node):
            yield name
        elif not (isinstance(node, ast.keyword) and node.arg == "do_bench"):  # an autotuner's
            pending += ast.iter_child_nodes(node)
