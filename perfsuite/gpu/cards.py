"""Lists the visible GPUs from the driver, with no torch and without taking any of their memory."""

import ctypes
import functools
import os
import uuid
from typing import Any

from perfsuite.gpu import cuda_driver


@functools.cache
def visible_gpus() -> tuple[str, ...]:
    """Return their UUIDs in torch's order, which follows CUDA_VISIBLE_DEVICES."""
    found = (cuda_driver.api().cuDeviceGetUuid(one)[1] for one in _devices())
    return tuple(str(uuid.UUID(bytes=one.bytes)) for one in found)


@functools.cache
def capabilities() -> tuple[int, ...]:
    """Return those of the visible GPUs, each once, such as 90."""
    names = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR")
    found = (cuda_driver.device_attributes(one, *names) for one in _devices())
    return tuple(sorted({10 * major + minor for major, minor in found}))


def _devices() -> list[Any]:
    try:
        driver = cuda_driver.api()
        (failed,) = driver.cuInit(0)
    except (ImportError, OSError, RuntimeError):  # there is no driver
        return []
    if failed:
        return []
    _, count = driver.cuDeviceGetCount()
    return [driver.cuDeviceGet(index)[1] for index in range(count)]


def has_context() -> bool:
    """Tell whether any library has given this process memory on a GPU. It starts no driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    # Each call leaves its zero in place if the driver is not initialised.
    current, count, device = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    flags, active = ctypes.c_uint(), ctypes.c_int()
    driver.cuCtxGetCurrent(ctypes.byref(current))
    driver.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active.value:
            return True
    return bool(current.value)
