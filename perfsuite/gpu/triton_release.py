"""Which Triton is installed, for the code that needs a newer one than the oldest supported."""

import re

from perfsuite.gpu.compilation import OldCompilerError


def installed() -> tuple[int, int]:
    import triton

    major, minor = re.findall(r"\d+", triton.__version__)[:2]
    return int(major), int(minor)


def require(least: tuple[int, int], what: str) -> None:
    if (found := installed()) < least:
        raise OldCompilerError(
            f"{what} needs Triton {least[0]}.{least[1]} or later, and this is {found[0]}.{found[1]}"
        )
