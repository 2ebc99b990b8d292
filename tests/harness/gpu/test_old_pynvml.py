"""The old `pynvml` package, which hides nvidia-ml-py's module of that name."""

import ctypes
from types import SimpleNamespace

import pytest

from perfsuite.gpu import nvml


def by_uuid(uuid):
    return {b"GPU-hot": "handle"}[ctypes.c_char_p(uuid).value]  # which refuses a str


# The functions of pynvml 11.4.1 that are of use here.
OLD = {
    "nvmlInit": lambda: None,
    "nvmlSystemGetDriverVersion": lambda: b"580.178.04",
    "nvmlDeviceGetHandleByUUID": by_uuid,
    "nvmlDeviceGetTemperature": lambda handle, sensor: 90,
    "nvmlDeviceGetPowerUsage": lambda handle: 250_000,
    "nvmlDeviceGetCurrentClocksThrottleReasons": lambda handle: 0x40,
    "nvmlDeviceGetMaxPcieLinkGeneration": lambda handle: 3,
    "nvmlDeviceGetMaxPcieLinkWidth": lambda handle: 16,
}


@pytest.fixture
def readings(monkeypatch):
    def readings(functions):
        monkeypatch.setattr(nvml, "pynvml", SimpleNamespace(**functions))
        sensors = (nvml.temperature_c, nvml.power_w, nvml.throttle, nvml.link_bandwidth)
        return [nvml.driver_version(), *(read("hot") for read in sensors), nvml.is_slice("hot")]

    monkeypatch.setattr(nvml, "_handle", nvml._handle.__wrapped__)
    return readings


def test_it_gives_every_reading(readings):
    assert readings(OLD) == ["580.178.04", 90, 250, "heat", 16 * 0.985e9, False]


@pytest.mark.parametrize("missing", [[], ["nvmlDeviceGetHandleByUUID"]])
def test_any_failure_only_leaves_the_reading_out(readings, missing):
    def broken(*arguments):
        raise OSError("undefined symbol")

    functions = dict.fromkeys(OLD, broken) | {"nvmlDeviceGetHandleByUUID": by_uuid}
    present = {name: one for name, one in functions.items() if name not in missing}
    assert readings(present) == [None, None, None, None, 0, False]
