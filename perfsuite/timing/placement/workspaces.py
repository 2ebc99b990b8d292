"""Moves cuBLAS's workspace between rounds, as the arguments are moved.

Many of its kernels zero a few bytes there and share them, and where those lie can be worth 3% of
the time. torch keeps one workspace for the life of a process, so all rounds would share that bias.
"""

import gc

import torch

from perfsuite.model.records import Facts

# torch's allocator keeps requests of up to 1 MiB apart from the rest.
_POOLS = ("small_pool", "large_pool")


def should_move(facts: Facts) -> bool:
    """Tell whether the call zeroes some memory, as those kernels do, and moving is safe."""
    if not any(kernel.name.startswith("Memset ") for kernel in facts.kernels):
        return False
    # A CUDA Graph writes to the workspace that it was recorded with, which must then stay.
    if _graph_may_exist():
        gc.collect()
        return not _graph_may_exist()
    return True


def displace() -> list[torch.Tensor]:
    """Free the workspaces, and return tensors that fill their places for as long as they live."""
    if torch.cuda.get_allocator_backend() != "native":  # no other says what was freed
        return []
    before = _in_use()
    torch._C._cuda_clearCublasWorkspaces()
    fillers = []
    for (count, size), (count_left, size_left) in zip(before, _in_use(), strict=True):
        if freed := count - count_left:
            each = (size - size_left) // freed
            fillers += [torch.empty(each, dtype=torch.uint8, device="cuda") for _ in range(freed)]
    if fillers:  # an extension may have kept the handle, which still points at the old place
        torch.cuda.current_blas_handle()
    return fillers


def _in_use() -> list[tuple[int, int]]:
    """Return the number of allocations, and their bytes, in each pool."""
    stats = torch.cuda.memory_stats()
    return [
        (stats[f"allocation.{pool}.current"], stats.get(f"requested_bytes.{pool}.current", 0))
        for pool in _POOLS
    ]


def _graph_may_exist() -> bool:
    kinds = [torch.cuda.CUDAGraph]
    for kind in kinds:
        kinds += kind.__subclasses__()
    holders = gc.get_referrers(*kinds)
    # `gc.freeze` hides objects, and would have hidden the class's own along with any graph.
    frozen = not any(holder is kinds[0].__mro__ for holder in holders)
    # Not isinstance, which would wake any lazy proxy that it met.
    return frozen or any(type(holder) in kinds for holder in holders)
