"""Readings from NVML. Containers and MIG slices often refuse them, so each one is optional."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

# Bytes a second in one lane, by PCIe generation.
_LANE_BANDWIDTH = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
# Bits of nvmlClocksEventReasons. The software power cap is left out: heavy kernels always meet it.
_THROTTLES = {0x80: "a power brake", 0x40: "heat", 0x20: "heat", 0x08: "a hardware slowdown"}


def driver_version() -> str | None:
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return None


def link_bandwidth(uuid: str) -> float:
    generation = _read(uuid, pynvml.nvmlDeviceGetMaxPcieLinkGeneration) or 0
    lanes = _read(uuid, pynvml.nvmlDeviceGetMaxPcieLinkWidth) or 0
    return _LANE_BANDWIDTH.get(generation, 0) * lanes


def temperature_c(uuid: str) -> int | None:
    return _read(uuid, pynvml.nvmlDeviceGetTemperatureV, pynvml.NVML_TEMPERATURE_GPU)


def power_w(uuid: str) -> int | None:
    milliwatts = _read(uuid, pynvml.nvmlDeviceGetPowerUsage)
    return None if milliwatts is None else milliwatts // 1000


def throttle(uuid: str) -> str | None:
    """Name what is holding the card's clock down, if anything."""
    reasons = _read(uuid, pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
    return next((name for bit, name in _THROTTLES.items() if reasons & bit), None)


def is_slice(uuid: str) -> bool:
    """Tell whether this is a MIG slice of a card."""
    return _find(f"GPU-{uuid}") is None and _find(f"MIG-{uuid}") is not None


@functools.cache
def _handle(uuid: str) -> Any:
    """A slice has no sensors of its own, and is as hot and as throttled as its card."""
    handle = _find(f"GPU-{uuid}")
    if handle is None and (part := _find(f"MIG-{uuid}")) is not None:
        with suppress(pynvml.NVMLError):
            return pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(part)
    return handle


def _find(name: str) -> Any:
    # By UUID, because NVML's numbering ignores CUDA_VISIBLE_DEVICES.
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(name)
    except pynvml.NVMLError:
        return None


def _read(uuid: str, reading: Callable[..., int], *args: int) -> int | None:
    handle = _handle(uuid)
    try:
        return None if handle is None else reading(handle, *args)
    except pynvml.NVMLError:
        return None
