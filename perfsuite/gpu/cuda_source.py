"""Compiles and launches CUDA C++. Device code needs only NVRTC, which comes from pip."""

import ctypes
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from perfsuite.gpu import binary, cuda_driver, nvcc, nvrtc
from perfsuite.gpu.compilation import CompileError as CompileError
from perfsuite.gpu.compilation import Cubin, OldCompilerError, Unit
from perfsuite.gpu.cuda_driver import api as _driver
from perfsuite.gpu.query import current_device
from perfsuite.model.code import Code

_SHARED_WITHOUT_OPT_IN = 48 * 1024
_HOST_CODE = re.compile(r"not allowed in JIT mode|host (function|variable)")
_MISSING_HEADER = re.compile(r"(cannot|could not) open source file")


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
        kernels = binary.read_cubin(_compile_file(self.path, capability).data, capability)
        code = next(kernel for kernel in kernels if kernel.name == self.name)
        return binary.as_launched(code, capability, threads, self.shared_bytes)


def compile_text(text: str, path: Path, capability: int) -> bytes:
    """Compile source to a cubin. `path` names it in errors, and its folder may hold headers."""
    return compile_unit(Unit(text, path), capability).data


def compile_unit(unit: Unit, capability: int) -> Cubin:
    """Compile with NVRTC, so that machines with and without a toolkit agree, or else with nvcc."""
    try:
        return nvrtc.compile_unit(unit, capability)
    except (CompileError, OldCompilerError) as error:
        failure = error
    said, too_old = str(failure), isinstance(failure, OldCompilerError)
    if program := nvcc.find():
        try:
            return nvcc.compile_unit(program, unit, capability)
        except (CompileError, OldCompilerError) as error:
            if too_old or _HOST_CODE.search(said) or _MISSING_HEADER.search(said):
                failure = error  # NVRTC did not get as far as the kernels
    elif _HOST_CODE.search(said):
        raise CompileError(
            f"{unit.path.name} has host code, which only nvcc compiles, and there is no nvcc on "
            f"PATH or in CUDA_HOME: install the CUDA toolkit, or put the kernels in a file of "
            f"their own ({said.partition(': ')[0]})"
        )
    elif _MISSING_HEADER.search(said):
        failure = CompileError(
            f"{said}: give its folder in include_dirs= or, if it is for host code, install the "
            "CUDA toolkit, since only nvcc compiles that and there is none on PATH or in CUDA_HOME"
        )
    if isinstance(failure, OldCompilerError):
        raise failure
    raise CompileError(f"{unit.path.name} does not compile: {failure}")


@functools.cache
def _compile_file(path: Path, capability: int) -> Cubin:
    return compile_unit(Unit(path.read_text("utf-8"), path), capability)


@functools.cache
def _module(path: Path, device_index: int) -> Any:
    torch.cuda.synchronize(device_index)  # makes torch's context current for the driver
    major, minor = torch.cuda.get_device_capability(device_index)
    cubin = _compile_file(path, major * 10 + minor)
    built_for, runs = cubin.version.partition(".")[0], cuda_driver.cuda_major()
    if built_for.isdigit() and int(built_for) > runs:
        raise RuntimeError(
            f"Only {cubin.tool} {cubin.version} compiles {path.name}, and the driver runs CUDA "
            f"{runs}. Upgrade the driver, or install nvidia-cuda-nvrtc-cu{runs}."
        )
    return _checked(_driver().cuModuleLoadData(cubin.data))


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
