"""Readings from NVML. Containers and MIG slices often refuse them, so each one is optional.

The old `pynvml` package hides the module of nvidia-ml-py where both are installed. It lacks the
newer functions, as old drivers do, and before 11.5 it takes and returns bytes.
"""

import functools
import os
from contextlib import suppress
from typing import Any

import pynvml

_GPU_SENSOR = 0
# Bytes a second in one lane, by PCIe generation.
_LANE_BANDWIDTH = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
# Bits of nvmlClocksEventReasons. The software power cap is left out: heavy kernels always meet it.
_THROTTLES = {0x80: "a power brake", 0x40: "heat", 0x20: "heat", 0x08: "a hardware slowdown"}


def driver_version() -> str | None:
    _call("nvmlInit")
    version = _call("nvmlSystemGetDriverVersion")
    return None if version is None else os.fsdecode(version)


def link_bandwidth(uuid: str) -> float:
    generation = _read(uuid, "nvmlDeviceGetMaxPcieLinkGeneration") or 0
    lanes = _read(uuid, "nvmlDeviceGetMaxPcieLinkWidth") or 0
    return _LANE_BANDWIDTH.get(generation, 0) * lanes


def temperature_c(uuid: str) -> int | None:
    names = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
    return _read(uuid, *names, arguments=(_GPU_SENSOR,))


def power_w(uuid: str) -> int | None:
    milliwatts = _read(uuid, "nvmlDeviceGetPowerUsage")
    return None if milliwatts is None else milliwatts // 1000


def throttle(uuid: str) -> str | None:
    """Name what is holding the GPU's clock down, if anything."""
    names = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
    reasons = _read(uuid, *names) or 0
    return next((name for bit, name in _THROTTLES.items() if reasons & bit), None)


def is_slice(uuid: str) -> bool:
    """Tell whether this is a MIG slice of a GPU."""
    return _find(f"GPU-{uuid}") is None and _find(f"MIG-{uuid}") is not None


@functools.cache
def _handle(uuid: str) -> Any:
    """A slice has no sensors of its own, so it is given those of the whole GPU."""
    handle = _find(f"GPU-{uuid}")
    if handle is None and (part := _find(f"MIG-{uuid}")) is not None:
        return _call("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", part)
    return handle


def _find(name: str) -> Any:
    # By UUID, because NVML's numbering ignores CUDA_VISIBLE_DEVICES.
    _call("nvmlInit")
    handles = (_call("nvmlDeviceGetHandleByUUID", uuid) for uuid in (name, name.encode()))
    return next((handle for handle in handles if handle is not None), None)


def _read(uuid: str, *functions: str, arguments: tuple[int, ...] = ()) -> int | None:
    """Return the answer of the first of `functions` that gives one."""
    if (handle := _handle(uuid)) is None:
        return None
    answers = (_call(function, handle, *arguments) for function in functions)
    return next((answer for answer in answers if answer is not None), None)


def _call(function: str, *arguments: object) -> Any:
    # Not NVMLError alone: no failure of an optional reading may end a measurement.
    with suppress(Exception):
        return getattr(pynvml, function)(*arguments)
    return None
