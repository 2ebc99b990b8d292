"""Lists the visible GPUs from the driver, with no torch and without taking any of their memory."""

import functools
import uuid

from perfsuite.gpu import cuda_driver


@functools.cache
def visible_gpus() -> tuple[str, ...]:
    """Return their UUIDs in torch's order, which follows CUDA_VISIBLE_DEVICES."""
    try:
        driver = cuda_driver.api()
        (failed,) = driver.cuInit(0)
    except (ImportError, OSError, RuntimeError):  # there is no driver
        return ()
    if failed:
        return ()
    _, count = driver.cuDeviceGetCount()
    devices = (driver.cuDeviceGet(index)[1] for index in range(count))
    return tuple(str(uuid.UUID(bytes=driver.cuDeviceGetUuid(one)[1].bytes)) for one in devices)
