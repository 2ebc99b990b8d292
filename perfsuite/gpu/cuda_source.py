"""Compiles and launches CUDA C++ through NVRTC, which comes with torch: no nvcc is needed."""

import ctypes
import functools
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from perfsuite.core.code import Code
from perfsuite.gpu import binary
from perfsuite.gpu.query import current_device

# These take the "a" suffix, without which WGMMA, tcgen05 and FP4 instructions are refused.
_SUFFIXED = (90, 100, 103, 120, 121)
_SHARED_WITHOUT_OPT_IN = 48 * 1024


class CompileError(Exception):
    """The target cannot compile a kernel."""


@dataclass(frozen=True)
class CudaKernel:
    """An `extern "C"` kernel in a source file. It takes pointers, `long long` and `float`."""

    path: Path
    name: str
    shared_bytes: int = 0  # dynamic

    def launch(
        self, grid: tuple[int, ...], block: tuple[int, ...], *args: torch.Tensor | int | float
    ) -> None:
        """Launch on torch's current stream."""
        function = _function(self, torch.cuda.current_device())
        values = tuple(arg.data_ptr() if isinstance(arg, torch.Tensor) else arg for arg in args)
        types = tuple(map(_c_type, args))
        stream = torch.cuda.current_stream().cuda_stream
        sizes = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        parameters = (values, types) if args else 0
        _checked(
            _driver().cuLaunchKernel(function, *sizes, self.shared_bytes, stream, parameters, 0)
        )

    def code(self, capability: int, threads: int) -> Code:
        """Describe the kernel as compiled for a capability such as 90. This needs no GPU."""
        kernels = binary.read_cubin(_compile_file(self.path, capability), capability)
        code = next(kernel for kernel in kernels if kernel.name == self.name)
        return binary.as_launched(code, capability, threads, self.shared_bytes)


def compile_text(text: str, path: Path, capability: int) -> bytes:
    """Compile source to a cubin. `path` names it in errors, and its folder may hold headers."""
    from cuda.bindings import nvrtc

    suffix = "a" if capability in _SUFFIXED else ""
    options = [f"--gpu-architecture=sm_{capability}{suffix}", "--std=c++17"]
    options += [f"--include-path={folder}" for folder in (path.parent, *_header_folders())]
    program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), path.name.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(str.encode, options)))
        if status:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            said = re.search(r".*(error|fatal).*", log.decode(errors="replace"))
            raise CompileError(f"{path.name} does not compile: {said[0] if said else status.name}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def nvrtc_version() -> str:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


def _header_folders() -> list[Path]:
    # Triton carries the toolkit's headers, such as cuda_fp16.h and mma.h.
    triton = importlib.util.find_spec("triton")
    return (
        [Path(triton.origin).parent / "backends/nvidia/include"] if triton and triton.origin else []
    )


@functools.cache
def _compile_file(path: Path, capability: int) -> bytes:
    return compile_text(path.read_text("utf-8"), path, capability)


@functools.cache
def _driver() -> Any:
    from cuda.bindings import driver  # not installed on systems that have no CUDA

    return driver


@functools.cache
def _module(path: Path, device_index: int) -> Any:
    torch.cuda.synchronize(device_index)  # makes torch's context current for the driver
    major, minor = torch.cuda.get_device_capability(device_index)
    return _checked(_driver().cuModuleLoadData(_compile_file(path, major * 10 + minor)))


@functools.cache
def _function(kernel: CudaKernel, device_index: int) -> Any:
    module = _module(kernel.path, device_index)
    function = _checked(_driver().cuModuleGetFunction(module, kernel.name.encode()))
    if kernel.shared_bytes > _SHARED_WITHOUT_OPT_IN:
        # The most, not what this launch needs: launches of other sizes share the function.
        attributes = _driver().CUfunction_attribute
        fixed = _checked(
            _driver().cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        )
        dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(
            _driver().cuFuncSetAttribute(function, dynamic, current_device().shared_limit - fixed)
        )
    return function


def _c_type(arg: object) -> type:
    if isinstance(arg, torch.Tensor):
        return ctypes.c_void_p
    return ctypes.c_float if isinstance(arg, float) else ctypes.c_longlong


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status:
        raise RuntimeError(f"CUDA call failed: {status.name}")
    return values[0] if values else None
