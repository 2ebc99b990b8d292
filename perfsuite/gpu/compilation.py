"""What a compiler of CUDA C++ is given, and how it can fail."""

import re
from pathlib import Path
from typing import NamedTuple

# These take the "a" suffix, without which WGMMA, tcgen05 and FP4 instructions are refused.
_SUFFIXED = (90, 100, 103, 120, 121)


class CompileError(Exception):
    """The target cannot compile a kernel."""


class OldCompilerError(Exception):
    """No installed compiler knows the target, which is no fault of the source."""


class Unit(NamedTuple):
    """One source file, with its settings."""

    text: str
    path: Path  # names it in errors, and its folder may hold headers
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()  # each is NAME or NAME=VALUE

    def options(self, capability: int) -> list[str]:
        """Return those that NVRTC and nvcc share."""
        suffix = "a" if capability in _SUFFIXED else ""
        return [f"--gpu-architecture=sm_{capability}{suffix}", "--std=c++17"]

    @property
    def folders(self) -> tuple[Path, ...]:
        return self.path.parent, *self.include_dirs


class Cubin(NamedTuple):
    data: bytes
    tool: str
    version: str


def first_error(log: str) -> str:
    said = re.search(r".*\b(error|fatal)\b[^:\n]*:.*", log)
    return said[0].strip() if said else " ".join(log.split())[:300]
