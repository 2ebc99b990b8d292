"""The few functions of the CUDA driver that perfsuite calls, through ctypes.

Each has the name, arguments and result that it has in `cuda.bindings.driver`: a tuple of the
status and whatever the C function returns through a pointer.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from types import SimpleNamespace
from typing import Any

Result = tuple[Any, ...]


class _Uuid(ctypes.Structure):
    _fields_ = (("octets", ctypes.c_ubyte * 16),)

    @property
    def value(self) -> SimpleNamespace:
        return SimpleNamespace(bytes=bytes(self.octets))


class _Status(int):
    name: str


class Libcuda:
    CUlimit = SimpleNamespace(CU_LIMIT_STACK_SIZE=0)
    CUfunction_attribute = SimpleNamespace(
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES=1, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8
    )
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE=13,
        CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE=36,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH=37,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=76,
    )

    def __init__(self) -> None:
        """Raise OSError if there is no driver."""
        self._library = ctypes.CDLL("libcuda.so.1")
        bind = self._bind
        self.cuInit = bind("cuInit", c_uint)
        self.cuDriverGetVersion = bind("cuDriverGetVersion", returns=c_int)
        self.cuDeviceGetCount = bind("cuDeviceGetCount", returns=c_int)
        self.cuDeviceGet = bind("cuDeviceGet", c_int, returns=c_int)
        self.cuDeviceGetUuid = bind("cuDeviceGetUuid_v2", c_int, returns=_Uuid)
        self.cuDeviceGetAttribute = bind("cuDeviceGetAttribute", c_int, c_int, returns=c_int)
        self.cuDevicePrimaryCtxRetain = bind("cuDevicePrimaryCtxRetain", c_int, returns=c_void_p)
        self.cuCtxSetCurrent = bind("cuCtxSetCurrent", c_void_p)
        self.cuCtxSynchronize = bind("cuCtxSynchronize")
        self.cuCtxGetLimit = bind("cuCtxGetLimit", c_int, returns=c_size_t)
        self.cuCtxSetLimit = bind("cuCtxSetLimit", c_int, c_size_t)
        self.cuCtxResetPersistingL2Cache = bind("cuCtxResetPersistingL2Cache")
        self.cuModuleLoadData = bind("cuModuleLoadData", c_char_p, returns=c_void_p)
        self.cuModuleGetFunction = bind("cuModuleGetFunction", c_void_p, c_char_p, returns=c_void_p)
        self.cuFuncGetAttribute = bind("cuFuncGetAttribute", c_int, c_void_p, returns=c_int)
        self.cuFuncSetAttribute = bind("cuFuncSetAttribute", c_void_p, c_int, c_int)
        self.cuProfilerStart = bind("cuProfilerStart")
        self.cuProfilerStop = bind("cuProfilerStop")
        self._launch = bind("cuLaunchKernel", c_void_p, *[c_uint] * 7, *[c_void_p] * 3)

    def cuLaunchKernel(self, *arguments: Any) -> Result:
        """The kernel's parameters come last but one: 0, or their values and their C types."""
        *settings, parameters, extra = arguments
        cells = [kind(value) for value, kind in zip(*parameters, strict=True)] if parameters else []
        addresses = (c_void_p * len(cells))(*map(ctypes.addressof, cells)) if cells else None
        return self._launch(*settings, addresses, extra)

    def _bind(self, name: str, *types: Any, returns: Any = None) -> Callable[..., Result]:
        """`returns` is the type of what the function writes through its first argument."""
        pointer = (ctypes.POINTER(returns),) if returns else ()
        prototype = ctypes.CFUNCTYPE(c_int, *pointer, *types)
        function = None

        def call(*arguments: object) -> Result:
            nonlocal function
            # Not before it is needed, since an old driver may lack it.
            function = function or prototype((name, self._library))
            results = (returns(),) if returns else ()
            status = self._status(function(*results, *arguments))
            return status, *(None if status else result.value for result in results)

        return call

    def _status(self, code: int) -> _Status:
        status, name = _Status(code), c_char_p(b"CUDA_SUCCESS")
        if code:
            self._library.cuGetErrorName(code, ctypes.byref(name))
        status.name = name.value.decode() if name.value else f"error {code}"
        return status
