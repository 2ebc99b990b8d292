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
