"""Compiles a Triton kernel for Ampere's tensor instruction, on a GPU that has a newer one."""

import os
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import triton

# Triton has no option for this but its environment, which is part of its disk cache's key.
_OLDER_INSTRUCTIONS = {"DISABLE_MMA_V3": "1", "DISABLE_MMA_V5": "1"}


class MmaSyncTwin:
    """The same source as a kernel of its own, since Triton's memory cache ignores the switch."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = triton.jit(kernel.fn)

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        def launch(*args: object, **kwargs: object) -> None:
            with patch.dict(os.environ, _OLDER_INSTRUCTIONS):
                self._kernel[grid](*args, **kwargs)

        return launch
