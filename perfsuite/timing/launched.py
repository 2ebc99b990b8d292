"""The compiled code of the kernels that a call launches, which the activity records leave out.

It can be read only where the launch shows its binary: Triton's kernels and our own CUDA C++.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from unittest.mock import patch

from perfsuite.gpu import binary
from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.gpu.query import current_device
from perfsuite.model.code import Code


class Launched(NamedTuple):
    code: Code
    settings: dict[str, str]


def code_launched_by(call: Callable[[], object]) -> list[Launched]:
    """Make the call, for real, and describe its kernels in the order of their first launch."""
    from triton.runtime.jit import JITFunction

    capability = current_device().capability
    readers: dict[object, Callable[[], Launched]] = {}
    run_triton, run_cuda = JITFunction.run, CudaKernel.launch

    def triton_launch(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        compiled = run_triton(kernel, *args, **kwargs)
        if hasattr(compiled, "asm"):
            readers[id(compiled)] = lambda: Launched(
                binary.triton_code(compiled, capability), binary.triton_settings(compiled)
            )
        return compiled

    def cuda_launch(kernel: CudaKernel, grid: Any, block: Any, *args: Any) -> None:
        run_cuda(kernel, grid, block, *args)
        readers[kernel, block] = lambda: Launched(kernel.code(capability, math.prod(block)), {})

    with (
        patch.object(JITFunction, "run", triton_launch),
        patch.object(CudaKernel, "launch", cuda_launch),
    ):
        call()
    found = []
    for read in readers.values():
        with suppress(binary.UnreadableBinaryError):  # the time stands without these facts
            found.append(read())
    return found
