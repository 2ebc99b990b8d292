"""Asks torch and the driver which GPU this is."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from perfsuite.gpu import cuda_driver, nvml
from perfsuite.hardware.devices import NO_GPU, Device

_TARGETS: list[Callable[[], Device]] = []  # the last answers, in every thread


def has_gpu() -> bool:
    # ROCm builds answer to torch.cuda too, but nothing here can drive their GPUs.
    return not _TARGETS and torch.cuda.is_available() and not torch.version.hip


def current_device() -> Device:
    if _TARGETS:
        return _TARGETS[-1]()
    return _describe(torch.cuda.current_device()) if has_gpu() else NO_GPU


@contextmanager
def describing(target: Callable[[], Device]) -> Iterator[None]:
    """Have `current_device` answer for a compile target, which `has_gpu` does not count."""
    _TARGETS.append(target)
    try:
        yield
    finally:
        _TARGETS.pop()


def current_uuid() -> str:
    return str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)


def current_gpu_id() -> str:
    """Identify the physical GPU, without putting its UUID in files that get published."""
    return hashlib.sha256(current_uuid().encode()).hexdigest()[:12]


@functools.cache
def _describe(index: int) -> Device:
    properties: Any = torch.cuda.get_device_properties(index)  # older stubs lack some fields
    # Grace systems reach the host over NVLink, so their PCIe link says nothing.
    on_grace = properties.name.startswith(("NVIDIA GH", "NVIDIA GB"))
    name = properties.name
    # A slice must not be held to the whole GPU's datasheet and baselines.
    if "MIG" not in name and nvml.is_slice(str(properties.uuid)):
        name += f" MIG {properties.multi_processor_count} SMs"
    clock_khz, memory_khz, bus_bits = _clocks_and_bus(properties, index)
    return Device(
        name=name,
        sm_count=properties.multi_processor_count,
        l2_bytes=properties.L2_cache_size,
        memory_bytes=properties.total_memory,
        shared_limit=properties.shared_memory_per_block_optin,
        capability=properties.major * 10 + properties.minor,
        clock_hz=clock_khz * 1e3,
        memory_bandwidth=2 * memory_khz * 1e3 * bus_bits / 8,  # two transfers a clock
        link_bandwidth=0 if on_grace else nvml.link_bandwidth(str(properties.uuid)),
    )


def _clocks_and_bus(properties: Any, index: int) -> list[int]:
    with suppress(AttributeError):  # older releases of torch do not report these
        return [properties.clock_rate, properties.memory_clock_rate, properties.memory_bus_width]
    _, device = cuda_driver.api().cuDeviceGet(index)
    names = ("CLOCK_RATE", "MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH")
    return cuda_driver.device_attributes(device, *names)
