"""Writes and reads raw memory so that the CPU's caches do not slow a later copy of it.

torch shares a pass over host memory between threads, which leaves a part in each core's private
cache. A copy over the host link must then ask every core for its part, and takes up to twice as
long.
"""

import ctypes

import numpy as np
import torch
from numpy.typing import NDArray

from perfsuite.timing import memory


def overwrite(raw: torch.Tensor, content: torch.Tensor) -> None:
    """Copy into `memory.raw_bytes` of a tensor, on any device."""
    if raw.untyped_storage().nbytes() < raw.nbytes:  # the call has freed it, so a write would crash
        return
    if not raw.is_cpu:
        raw.copy_(content)
    elif raw.is_pinned():  # the GPU's writes leave it in no core's cache
        for part, source in zip(memory.chunks(raw), memory.chunks(content), strict=True):
            part.copy_(source.cuda())
    else:
        np.copyto(_array(raw), _array(content))


def read_with_one_core(raw: torch.Tensor) -> None:
    """Take memory out of the other cores' caches, which a GPU that only reads it never does."""
    _array(raw).max(initial=0)


def _array(raw: torch.Tensor) -> NDArray[np.uint8]:
    # Not `numpy()`, after which the storage could never be resized.
    return np.asarray((ctypes.c_uint8 * raw.nbytes).from_address(raw.data_ptr()), np.uint8)
