"""The versions of the cuBLAS and cuDNN that this process really calls.

The installed package does not say: LD_PRELOAD, LD_LIBRARY_PATH or a container can supply another.
"""

import ctypes
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = {
    "cublas": ("nvidia-cublas", "nvidia-cublas-cu12"),
    "cudnn": ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
}
# In the order in which the dynamic linker looks for torch's symbols.
_SCOPES = (None, "libtorch_cuda.so")
_MAJOR_MINOR_PATCH = (0, 1, 2)


def loaded_versions() -> dict[str, str]:
    """Ask each library that is loaded already. This loads none, and needs no GPU."""
    return {library: version for library in _PACKAGES if (version := _version(library))}


def _version(library: str) -> str | None:
    get_property = _function(f"{library}GetProperty")
    if get_property is None:
        return None
    parts = [ctypes.c_int() for _ in _MAJOR_MINOR_PATCH]
    if any(get_property(kind, ctypes.byref(parts[kind])) for kind in _MAJOR_MINOR_PATCH):
        return None
    version = ".".join(str(part.value) for part in parts)
    # Only the package knows the build number, and it counts only if the loaded file is its own.
    for name in _PACKAGES[library]:
        with suppress(metadata.PackageNotFoundError, OSError):
            package = metadata.distribution(name)
            files = {os.path.realpath(file.locate()) for file in package.files or ()}
            if package.version.startswith(f"{version}.") and _file_of(get_property) in files:
                return package.version
    return version


def _function(name: str) -> Any:
    for scope in _SCOPES:
        with suppress(OSError, AttributeError):
            return getattr(ctypes.CDLL(scope, os.RTLD_NOLOAD), name)
    return None


def _file_of(function: Any) -> str | None:
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        span, *_, path = line.split(maxsplit=5)
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return path
    return None
