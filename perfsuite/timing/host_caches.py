"""Writes and reads raw memory so that the CPU's caches do not slow a later copy of it.

torch shares a pass over host memory between threads, which leaves a part in each core's private
cache. A copy over the host link must then ask every core for its part, and takes up to twice as
long.
"""

import ctypes
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray

from perfsuite.timing import memory


def overwrite(raw: torch.Tensor, content: torch.Tensor) -> None:
    """Copy into `memory.raw_bytes` of a tensor, on any device."""
    size = raw.untyped_storage().nbytes()
    if size < raw.nbytes:  # the call has freed some or all of it
        raw, content = memory.raw_bytes(raw), content[:size]
    if not raw.is_cpu:
        raw.copy_(content)
        return
    if raw.is_pinned():
        with suppress(torch.OutOfMemoryError):  # the GPU's writes leave it in no core's cache
            for part, source in zip(memory.chunks(raw), memory.chunks(content), strict=True):
                part.copy_(source.cuda())
            return
    np.copyto(_array(raw), _array(content))


def read_with_one_core(raw: torch.Tensor) -> None:
    """Take memory out of the other cores' caches, which a GPU that only reads it never does."""
    _array(raw).max(initial=0)


def _array(raw: torch.Tensor) -> NDArray[np.uint8]:
    # Not `numpy()`, after which the storage could never be resized.
    return np.asarray((ctypes.c_uint8 * raw.nbytes).from_address(raw.data_ptr()), np.uint8)
