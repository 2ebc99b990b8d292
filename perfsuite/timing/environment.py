"""The machine and versions that a time was taken on."""

import functools
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from perfsuite.gpu import nvml
from perfsuite.timing.libraries import loaded_versions

_TRITON_PACKAGES = ("triton", "pytorch-triton")


@functools.cache
def cpu_model() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text("utf-8", "replace")
        # Arm has no model name, and virtual machines give many x86 models the same one.
        fields = (
            re.search(rf"^{field}\s*: *(.*?) *(@.*)?$", text, re.MULTILINE)
            for field in ("model name", "model", "CPU part")
        )
        if model := " ".join(found[1] for found in fields if found):
            return model
    return platform.processor() or platform.machine()


@functools.cache
def versions(on_gpu: bool) -> dict[str, str]:
    found: dict[str, str | None] = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    if on_gpu:
        found |= {"cuda": torch.version.cuda, "driver": nvml.driver_version()}
        found |= {"triton": _installed(_TRITON_PACKAGES), **loaded_versions()}
    return {name: version for name, version in sorted(found.items()) if version}


def _installed(names: tuple[str, ...]) -> str | None:
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None
