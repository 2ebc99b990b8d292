"""Tells a machine with no GPU from one whose GPU torch cannot use, and says why it cannot."""

import functools
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from perfsuite.errors import InputError
from perfsuite.gpu import cards

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_INSTALL = "see https://pytorch.org/get-started/locally"
CUDA_12_TORCH = "torch==2.10.0"  # the last release whose default build is for CUDA 12


def check() -> None:
    if found := problem():
        raise InputError(found)


@functools.cache
def problem() -> str | None:
    """Return the cause and the remedy, or None if the GPU works, is hidden or does not exist."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    # CUDA stops at the first entry that names no device, so "", "-1" and "none" hide them all.
    if visible is not None and not re.match(r"\s*(\d|GPU-|MIG-)", visible):
        return None
    # The driver is asked first, since importing torch takes seconds.
    count, driver_cuda, driver_fault = _ask_driver()
    if not (count or driver_fault or cards.visible_gpus()):
        return None
    import torch

    if torch.cuda.is_available() and torch.version.hip is None:
        cause = _start_failure(driver_cuda) or _missing_kernels()
    elif torch.version.cuda is None:
        cause = f"it is a build without CUDA. Install a CUDA build ({_INSTALL})"
    else:
        cause = driver_fault or _start_failure(driver_cuda)
    return cause and (
        f"This machine has a GPU that torch {torch.__version__} cannot use: {cause}. To run "
        'without a GPU, set CUDA_VISIBLE_DEVICES="".'
    )


def _ask_driver() -> tuple[int, int | None, str | None]:
    """Return the number of GPUs, the driver's CUDA version as in 12080, and the driver's fault."""
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount(), pynvml.nvmlSystemGetCudaDriverVersion(), None
    except pynvml.NVMLError as error:
        # A host with no GPU that has the driver's packages says "not loaded" too.
        unloaded = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND or (unloaded and not _on_pci_bus()):
            return 0, None, None
        remedy = "Reboot, restart the container or reinstall the driver, until nvidia-smi works"
        return 0, None, f'the NVIDIA driver reports "{str(error).removesuffix(".")}". {remedy}'


def _on_pci_bus() -> bool:
    with suppress(OSError):
        return any(
            (device / "vendor").read_text("ascii").startswith(_NVIDIA_VENDOR)
            and (device / "class").read_text("ascii").startswith(_DISPLAY_CLASS)
            for device in _PCI_DEVICES.iterdir()
        )
    return False


def _start_failure(driver_cuda: int | None) -> str | None:
    import torch

    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        built_for = str(torch.version.cuda)
        # A driver runs every CUDA release of its own major version.
        if driver_cuda and driver_cuda // 1000 < int(built_for.partition(".")[0]):
            major, minor = driver_cuda // 1000, driver_cuda % 1000 // 10
            return (
                f"it is built for CUDA {built_for}, and the driver supports up to CUDA "
                f"{major}.{minor}. Upgrade the driver{_older_build(major)}"
            )
        said = str(error).partition("\n")[0].removesuffix(".")
        return f'CUDA does not start ("{said}"). Check CUDA_VISIBLE_DEVICES and nvidia-smi'
    return None


def _older_build(major: int) -> str:
    if major < 12:  # no supported torch is built for it
        return ""
    any_build = f"install a build of torch for CUDA {major} ({_INSTALL})"
    if major > 12:
        return f", or {any_build}"
    command = f"{shlex.quote(sys.executable)} -m pip install {CUDA_12_TORCH}"
    return f", or {any_build}, as `{command}` does"


def _missing_kernels() -> str | None:
    """On an architecture that its build leaves out, torch finds the GPU and every launch fails."""
    import torch

    major, minor = torch.cuda.get_device_capability()
    built_for = torch.cuda.get_arch_list()
    if f"sm_{major}{minor}" in built_for:
        return None
    try:
        torch.ones(1, device="cuda")  # code for an earlier architecture may run, or its PTX
    except RuntimeError as error:
        if "no kernel image" in str(error):
            return (
                f"it has kernels for {', '.join(built_for)}, and none runs on sm_{major}{minor}. "
                f"Install a build that supports this GPU ({_INSTALL})"
            )
    return None
