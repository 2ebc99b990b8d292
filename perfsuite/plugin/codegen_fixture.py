"""The `codegen` fixture, and what it returns. Both are public."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from perfsuite.core.arguments import check_keywords, check_name, require
from perfsuite.core.code import Code
from perfsuite.core.records import CodeRecord
from perfsuite.core.targets import check_target
from perfsuite.plugin.judging import TestJudge


class CompiledCode:
    """The kernels of one launcher or file. Each figure is that of the kernel where it is worst."""

    def __init__(self, kernels: tuple[Code, ...]) -> None:
        self.kernels = kernels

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

    def __init__(self, judge: TestJudge) -> None:
        self._judge = judge

    def compile(
        self,
        fn: Callable[..., object] | str | os.PathLike[str],
        /,
        *args: object,
        target: str,
        kwargs: Mapping[str, object] | None = None,
        name: str | None = None,
    ) -> CompiledCode:
        """Compile what `fn(*args, **kwargs)` would launch on `target`, such as "sm_90".

        Tensors may be on the meta device or the CPU. `fn` may instead be CUDA C++, as text or as a
        path. The code is judged when the test's body ends. `name` defaults to the target.
        """
        __tracebackhide__ = True
        target = check_target(target)
        check_name(name)
        keywords = {} if kwargs is None else kwargs
        check_keywords(keywords)
        blank = self._blank(target, name or target)
        self._judge.check_unused(blank.name)
        from perfsuite.codegen import records

        if isinstance(fn, str | os.PathLike):
            require(not args and not keywords, "With CUDA C++, the arguments", "left out", args)
            record = records.of_source(blank, fn)
        else:
            launcher = callable(fn) and not hasattr(fn, "arg_names")  # a bare kernel has these
            require(launcher, "fn", "a function that launches kernels, or CUDA C++", fn)
            record = records.of_launcher(blank, fn, args, keywords)
        self._judge.add_code(record)
        return CompiledCode(record.kernels)

    def inspect(
        self, path: str | os.PathLike[str], *, target: str | None = None, name: str | None = None
    ) -> CompiledCode:
        """Read the kernels of a built extension or cubin, as one case for each architecture in it.

        `target` picks one of them. `name` defaults to the architecture.
        """
        __tracebackhide__ = True
        require(isinstance(path, str | os.PathLike), "path", "the path of a file", path)
        check_name(name)
        chosen = None if target is None else str(target).removesuffix("a")
        from perfsuite.codegen import records

        found = records.of_built_file(self._blank("", None), Path(path), chosen)
        for record in found:
            parts = (name,) if name and len(found) == 1 else (name, record.device)
            named = replace(record, name="-".join(filter(None, parts)))
            self._judge.check_unused(named.name)
            self._judge.add_code(named)
        return CompiledCode(tuple(kernel for record in found for kernel in record.kernels))

    def _blank(self, target: str, name: str | None) -> CodeRecord:
        judge = self._judge
        return CodeRecord(module=judge.module, test=judge.test, name=name, device=target, inputs="")
