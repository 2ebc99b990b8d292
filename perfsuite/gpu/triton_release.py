"""Which Triton is installed, for the code that needs a newer one than the oldest supported."""

import re

from perfsuite.gpu.compilation import OldCompilerError

# The suite's kernels are tuned, and its bounds measured, from this release on.
TUNED_FOR = (3, 6)


def installed() -> tuple[int, int]:
    import triton

    major, minor = re.findall(r"\d+", triton.__version__)[:2]
    return int(major), int(minor)


def too_old_for_tuned_kernels() -> str | None:
    """Give the reason to skip them. Earlier releases spill, widen FP8, or lack Gluon's WGMMA."""
    if installed() >= TUNED_FOR:
        return None
    return "needs Triton {}.{} or later, and this is {}.{}".format(*TUNED_FOR, *installed())


def require_for(kernel: str) -> None:
    """Refuse to fall back, since a plain kernel must not be recorded under a tuned one's name."""
    if reason := too_old_for_tuned_kernels():
        raise OldCompilerError(f"{kernel} {reason}")
