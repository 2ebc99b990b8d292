"""A program that launches one empty kernel, with no torch, to try Nsight Compute on."""

import sys
from typing import Any

from perfsuite.gpu import cuda_driver

_EMPTY_KERNEL = b"""
.version 6.3
.target sm_75
.address_size 64
.visible .entry perfsuite_trial() { ret; }
\0"""


def main() -> None:
    driver = cuda_driver.api()
    _checked(driver.cuInit(0))
    context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(0))))
    _checked(driver.cuCtxSetCurrent(context))
    module = _checked(driver.cuModuleLoadData(_EMPTY_KERNEL))
    function = _checked(driver.cuModuleGetFunction(module, b"perfsuite_trial"))
    _checked(driver.cuProfilerStart())
    _checked(driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0))
    _checked(driver.cuCtxSynchronize())
    _checked(driver.cuProfilerStop())


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        sys.exit(returned[0].name)
    return returned[-1]


if __name__ == "__main__":
    main()
