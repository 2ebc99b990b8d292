"""The `codegen` fixture, and what it returns. Both are public."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from perfsuite.errors import FileError, InputError
from perfsuite.gpu.compilation import CompileError, OldCompilerError
from perfsuite.hardware.targets import check_target
from perfsuite.model.code import Code
from perfsuite.model.records import CodeRecord
from perfsuite.model.validation import check_keywords, check_name, require
from perfsuite.plugin.judging import TestJudge
from perfsuite.plugin.targets import TargetSession
from perfsuite.report.text import asked_early

_Path = str | os.PathLike[str]
_DEFINE = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?(=.*(?<!\\))?", re.ASCII)


class CompiledCode:
    """The kernels of one launcher or file. Each figure is that of the kernel where it is worst."""

    def __init__(self, read: Callable[[], tuple[Code, ...]]) -> None:
        self._read = read

    @property
    def kernels(self) -> tuple[Code, ...]:
        return self._read()

    def uses(self, family: str) -> bool:
        """Tell whether any kernel has an instruction of a family, such as "wgmma"."""
        return any(kernel.uses(family) for kernel in self.kernels)

    @property
    def registers(self) -> int:
        return max(kernel.registers for kernel in self.kernels)

    @property
    def spill_bytes(self) -> int:
        return max(kernel.spill_bytes for kernel in self.kernels)

    @property
    def shared_bytes(self) -> int:
        return max(kernel.shared_bytes for kernel in self.kernels)

    @property
    def shared_limit(self) -> int:
        return min(kernel.shared_limit for kernel in self.kernels)

    @property
    def occupancy(self) -> float:
        return min(kernel.occupancy for kernel in self.kernels)

    @property
    def load_width(self) -> int:
        """The bytes of a kernel's widest global load, or 0 if none has any."""
        return min(filter(None, (kernel.load_width for kernel in self.kernels)), default=0)

    @property
    def store_width(self) -> int:
        return min(filter(None, (kernel.store_width for kernel in self.kernels)), default=0)

    def __repr__(self) -> str:
        return f"<CompiledCode {', '.join(kernel.label for kernel in self.kernels)}>"


class Codegen:
    """Compiles and inspects kernels for one test. It needs no GPU."""

    def __init__(
        self, judge: TestJudge, session: TargetSession, test_file: Path, launched_on: Sequence[int]
    ) -> None:
        self._judge, self._session, self._test_file = judge, session, test_file
        self._launched_on = launched_on

    def compile(
        self,
        fn: Callable[..., object] | _Path,
        /,
        *args: object,
        target: str | None = None,
        kwargs: Mapping[str, object] | None = None,
        name: str | None = None,
        include_dirs: _Path | Iterable[_Path] | None = None,
        defines: Mapping[str, object] | Iterable[str] | None = None,
    ) -> CompiledCode:
        """Compile what `fn(*args, **kwargs)` would launch on `target`, such as "sm_90".

        Tensors may be on the meta device or the CPU. `fn` may instead be CUDA C++, as text or as a
        path. The code is judged when the test's body ends. `name` defaults to the target, and
        `target` to that of --perf-target.

        include_dirs: more folders of headers, for CUDA C++.
        defines: its macros, as in {"TILE": 64, "FAST": None} or ["TILE=64", "FAST"].
        """
        __tracebackhide__ = True
        self._session.check_single()
        if target is None and self._session.target is None:
            raise InputError(
                'codegen.compile needs a target, as in target="sm_90", or --perf-target.'
            )
        target = check_target(self._session.target if target is None else target)
        check_name(name)
        keywords = {} if kwargs is None else kwargs
        check_keywords(keywords)
        folders, macros = _folders(include_dirs or ()), _macros(defines or ())
        blank = self._blank(target, name or target)
        self._judge.check_unused(blank.name)
        from perfsuite.codegen import records

        if isinstance(fn, str | os.PathLike):
            require(not args and not keywords, "With CUDA C++, the arguments", "left out", args)
            build = functools.partial(records.of_source, blank, fn, folders, macros)
        else:
            launcher = callable(fn) and not hasattr(fn, "arg_names")  # a bare kernel has these
            require(launcher, "fn", "a function that launches kernels, or CUDA C++", fn)
            require(not folders and not macros, "With include_dirs or defines, fn", "CUDA C++", fn)
            build = functools.partial(
                records.of_launcher, blank, fn, args, keywords, self._launched_on
            )
        if self._session.target not in (None, target):
            # No case of this process, so it is compiled only if the test looks at it.
            return self._result(functools.cache(lambda: _kernels_of(build())), other=target)
        self._session.latest_other = None
        try:
            record = build()
        except OldCompilerError as error:
            pytest.skip(str(error))
        except Exception as error:
            # Such a library may have left its kernels out, so that no case is there to say so.
            if early := self._session.imported_for_another_gpu(target, self._test_file):
                error.add_note(f"{asked_early(early)}: try --perf-target={target}.")
            raise
        if callable(fn):
            early = self._session.imported_for_another_gpu(target, self._test_file)
            record = replace(record, imported_early=early)
        self._judge.add_code(record)
        return self._result(lambda: record.kernels)

    def inspect(
        self, path: _Path, *, target: str | None = None, name: str | None = None
    ) -> CompiledCode:
        """Read the kernels of a built extension or cubin, as one case for each architecture in it.

        `target` picks one of them. `name` defaults to the architecture.
        """
        __tracebackhide__ = True
        require(isinstance(path, str | os.PathLike), "path", "the path of a file", path)
        check_name(name)
        self._session.check_single()
        self._session.latest_other = None
        chosen = None if target is None else str(target).removesuffix("a")
        from perfsuite.codegen import records

        found = records.of_built_file(self._blank("", None), Path(path), chosen)
        unread = tuple(
            f"its code for {one.device} was not judged, since Triton's nvdisasm cannot decode it"
            for one in found
            if one.fault
        )
        readable = [one for one in found if not one.fault]
        own = [one for one in readable if self._session.target in (None, one.device)]
        for record in own:
            parts = (name,) if name and len(found) == 1 else (name, record.device)
            named = replace(record, name="-".join(filter(None, parts)), notes=unread)
            self._judge.check_unused(named.name)
            self._judge.add_code(named)
        kernels = tuple(kernel for record in own or readable for kernel in record.kernels)
        return self._result(lambda: kernels, other=None if own else readable[0].device)

    def _result(
        self, read: Callable[[], tuple[Code, ...]], other: str | None = None
    ) -> CompiledCode:
        """`other` is the code's target, if not the process's: a failure that follows is its own."""

        def kernels() -> tuple[Code, ...]:
            self._session.latest_other = other
            return read()

        self._session.latest_other = other
        self._session.has_own_case |= other is None
        return CompiledCode(kernels)

    def _blank(self, target: str, name: str | None) -> CodeRecord:
        judge = self._judge
        return CodeRecord(module=judge.module, test=judge.test, name=name, device=target, inputs="")


def _kernels_of(record: CodeRecord) -> tuple[Code, ...]:
    if record.fault:
        raise CompileError(record.fault)
    return record.kernels


def _folders(given: _Path | Iterable[_Path]) -> tuple[Path, ...]:
    folders = []
    for one in _as_list(given):
        require(isinstance(one, str | os.PathLike), "include_dirs", "a list of folders", one)
        if not os.path.isdir(one):
            raise FileError(f"include_dirs names {one}, and there is no such folder.")
        folders.append(Path(one))
    return tuple(folders)


def _macros(given: Mapping[str, object] | Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        given = [
            name if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
            for name, value in given.items()
        ]
    macros = _as_list(given)
    for one in macros:
        sound = isinstance(one, str) and one.isprintable() and bool(_DEFINE.fullmatch(one))
        require(sound, "Each of defines", "NAME or NAME=VALUE, on one line", one)
    return tuple(macros)


def _as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
