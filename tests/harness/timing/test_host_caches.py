"""Writing back and reading raw host memory."""

import pytest
import torch

from perfsuite.timing import host_caches, memory


@pytest.mark.parametrize("size", [0, 1, 3, 2**20 + 1])
def test_memory_is_overwritten_whole_and_can_still_be_resized(size):
    target, content = torch.zeros(size), torch.arange(size, dtype=torch.float32)
    host_caches.overwrite(memory.raw_bytes(target), memory.raw_bytes(content))
    host_caches.read_with_one_core(memory.raw_bytes(target))
    assert torch.equal(target, content)
    assert target.resize_(2 * size + 1).numel() == 2 * size + 1
