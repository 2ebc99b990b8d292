"""Chooses how the CUDA driver is called."""

import functools
from contextlib import suppress
from importlib import metadata
from typing import Any

from perfsuite.gpu.libcuda import Libcuda


@functools.cache
def api() -> Any:
    """Return `cuda.bindings.driver`, or its equivalent in ctypes. With no driver, raise OSError.

    torch brings cuda-bindings from 2.10 on. Another package may have brought that of a newer CUDA.
    """
    with suppress(metadata.PackageNotFoundError):
        if int(metadata.version("cuda-bindings").partition(".")[0]) <= cuda_major():
            from cuda.bindings import driver

            return driver
    return Libcuda()


def cuda_major() -> int:
    """Return the newest major version of CUDA that the driver runs."""
    _, version = Libcuda().cuDriverGetVersion()
    return int(version or 0) // 1000


def device_attributes(device: Any, *names: str) -> list[int]:
    """Read each CU_DEVICE_ATTRIBUTE_<name>, or 0 where the driver refuses."""
    driver = api()
    wanted = (getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in names)
    return [driver.cuDeviceGetAttribute(one, device)[1] or 0 for one in wanted]
