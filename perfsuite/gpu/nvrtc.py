"""Compiles device code with NVRTC.

It is called through ctypes, because a process may need two: torch loads that of its own CUDA,
which may be older than the target, and cuda-bindings can use no other after that.
"""

import ctypes
import functools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from perfsuite.gpu import cuda_headers
from perfsuite.gpu.compilation import CompileError, Cubin, OldCompilerError, Unit, first_error


class Nvrtc:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        self.version = f"{major.value}.{minor.value}"
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        self._call("GetSupportedArchs", supported := (ctypes.c_int * count.value)())
        self.capabilities = frozenset(supported)
        # It opens this by name as it compiles, and pip's folder is not on the search path.
        for builtins in path.parent.glob(f"libnvrtc-builtins.so.{self.version}"):
            ctypes.CDLL(str(builtins))

    def compile(self, unit: Unit, capability: int) -> Cubin:
        options = [
            *unit.options(capability),
            *(f"--include-path={folder}" for folder in (*unit.folders, *cuda_headers.folders())),
            *(f"--define-macro={define}" for define in unit.defines),
        ]
        headers, program = cuda_headers.stand_ins(), ctypes.c_void_p()
        source = unit.text.encode(), os.fsencode(unit.path.name)
        included = len(headers), _strings(headers.values()), _strings(headers)
        self._call("CreateProgram", ctypes.byref(program), *source, *included)
        try:
            if self._library.nvrtcCompileProgram(program, len(options), _strings(options)):
                log = self._read("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
                raise CompileError(first_error(log))
            return Cubin(self._read("CUBIN", program), "nvrtc", self.version)
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _read(self, what: str, program: ctypes.c_void_p) -> bytes:
        self._call(f"Get{what}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        self._call(f"Get{what}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"nvrtc{name}")(*arguments):
            raise RuntimeError(f"nvrtc{name} failed with status {status}")


def compile_unit(unit: Unit, capability: int) -> Cubin:
    """Try the process's own NVRTC, and then pip's, which may know the target or newer headers."""
    failure: Exception | None = None
    for compiler in _compilers():
        if capability in compiler.capabilities:
            try:
                return compiler.compile(unit, capability)
            except CompileError as error:
                failure = error
    raise failure or _none_for(capability)


def version_for(capability: int) -> str:
    for compiler in _compilers():
        if capability in compiler.capabilities:
            return compiler.version
    raise _none_for(capability)


def _none_for(capability: int) -> OldCompilerError:
    versions = " and ".join(compiler.version for compiler in _compilers())
    found = f"NVRTC {versions} cannot compile" if versions else "there is no NVRTC to compile"
    return OldCompilerError(
        f"{found} for sm_{capability}, so run `pip install --upgrade nvidia-cuda-nvrtc`"
    )


def _compilers() -> Iterator[Nvrtc]:
    from cuda import pathfinder

    paths = cuda_headers.in_package("nvidia", "*/lib/libnvrtc.so.*")
    with suppress(pathfinder.DynamicLibNotFoundError):
        own = _of_cuda_12_torch() or pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
        paths.insert(0, Path(own))
    return map(_load, dict.fromkeys(map(Path.resolve, paths)))


def _of_cuda_12_torch() -> str | Path | None:
    """pathfinder prefers pip's NVRTC of CUDA 13, whose binaries a CUDA 12 driver refuses."""
    import torch

    if not str(torch.version.cuda).startswith("12."):
        return None
    with suppress(OSError):  # a build that uses the system's toolkit may not have loaded it yet
        ctypes.CDLL("libnvrtc.so.12")
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    loaded = re.findall(r"/.*/libnvrtc\.so\.12[.\d]*$", maps, re.MULTILINE)
    return next(iter(loaded or cuda_headers.in_package("nvidia", "*/lib/libnvrtc.so.12")), None)


_load = functools.cache(Nvrtc)


def _strings(texts: Iterable[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = list(map(os.fsencode, texts))
    return (ctypes.c_char_p * len(encoded))(*encoded)
