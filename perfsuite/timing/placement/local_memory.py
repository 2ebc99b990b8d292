"""Moves the memory that kernels spill to between rounds, as the arguments are moved.

The driver keeps one block for all threads' stacks, and its place can be worth 5% of a spilling
kernel's time. It would stay there for the life of a process, so all rounds would share that bias.
"""

import torch

from perfsuite.gpu import cuda_driver
from perfsuite.model.records import Facts

# The block and its filler exist side by side, and the call still needs room.
_COPIES_OF_ROOM = 4


def should_move(facts: Facts) -> bool:
    """Tell whether any kernel whose code can be read spills, or keeps an array on its stack."""
    codes = [kernel.code for kernel in facts.kernels if kernel.code]
    return any(code.spill_bytes or code.stack_bytes for code in codes)


def displace() -> list[torch.Tensor]:
    """Have the driver allocate the block anew, and return a tensor that fills its old place."""
    driver = cuda_driver.api()
    stack = driver.CUlimit.CU_LIMIT_STACK_SIZE
    refused, thread_bytes = driver.cuCtxGetLimit(stack)
    if refused:
        return []
    size = thread_bytes * _resident_threads()
    torch.cuda.empty_cache()  # or the filler would come from torch's cache, and fill nothing
    if torch.cuda.mem_get_info()[0] < _COPIES_OF_ROOM * size:
        return []
    (refused,) = driver.cuCtxSetLimit(stack, 0)
    if refused:
        return []
    try:
        return [torch.empty(size, dtype=torch.uint8, device="cuda")]
    finally:
        # The driver would regrow it for a spill, but not for recursion, which relies on this limit.
        (refused,) = driver.cuCtxSetLimit(stack, thread_bytes)
        if refused:
            raise RuntimeError(
                f"CUDA's stack size could not be set back to {thread_bytes} bytes: {refused.name}. "
                "With move=False it is left alone."
            )


def _resident_threads() -> int:
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    return int(card.multi_processor_count * card.max_threads_per_multi_processor)
