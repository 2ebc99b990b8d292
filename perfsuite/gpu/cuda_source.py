"""Compiles and launches CUDA C++ through NVRTC, which comes with torch: no nvcc is needed."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# Each is told the name and the CUfunction of every kernel that is launched from here.
launch_listeners: list[Callable[[str, int], None]] = []


@dataclass(frozen=True)
class CudaKernel:
    """An `extern "C"` kernel in a source file. It takes pointers, `long long` and `float`."""

    path: Path
    name: str

    def launch(
        self, grid: tuple[int, ...], block: tuple[int, ...], *args: torch.Tensor | int | float
    ) -> None:
        """Launch on torch's current stream."""
        function = _function(self, torch.cuda.current_device())
        for listener in launch_listeners:
            listener(self.name, int(function))
        values = tuple(arg.data_ptr() if isinstance(arg, torch.Tensor) else arg for arg in args)
        types = tuple(map(_c_type, args))
        stream = torch.cuda.current_stream().cuda_stream
        sizes = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        parameters = (values, types) if args else 0
        _checked(_driver().cuLaunchKernel(function, *sizes, 0, stream, parameters, 0))


@functools.cache
def compile_cubin(path: Path, capability: int) -> bytes:
    """Compile a source file for a capability such as 90. This needs no GPU."""
    from cuda.bindings import nvrtc

    program = _checked(nvrtc.nvrtcCreateProgram(path.read_bytes(), path.name.encode(), 0, [], []))
    try:
        options = [f"--gpu-architecture=sm_{capability}".encode(), b"--std=c++17"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"{path.name} does not compile:\n{log[:-1].decode()}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def local_bytes(function: int) -> int | None:
    """Return the local memory that each thread of a loaded CUfunction uses."""
    driver = _driver()
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
    status, size = driver.cuFuncGetAttribute(attribute, driver.CUfunction(function))
    return None if status else int(size)


@functools.cache
def _driver() -> Any:
    from cuda.bindings import driver  # not installed on systems that have no CUDA

    return driver


@functools.cache
def _module(path: Path, device_index: int) -> Any:
    torch.cuda.synchronize(device_index)  # makes torch's context current for the driver
    major, minor = torch.cuda.get_device_capability(device_index)
    return _checked(_driver().cuModuleLoadData(compile_cubin(path, major * 10 + minor)))


@functools.cache
def _function(kernel: CudaKernel, device_index: int) -> Any:
    module = _module(kernel.path, device_index)
    return _checked(_driver().cuModuleGetFunction(module, kernel.name.encode()))


def _c_type(arg: object) -> type:
    if isinstance(arg, torch.Tensor):
        return ctypes.c_void_p
    return ctypes.c_float if isinstance(arg, float) else ctypes.c_longlong


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status:
        raise RuntimeError(f"CUDA call failed: {status.name}")
    return values[0] if values else None
