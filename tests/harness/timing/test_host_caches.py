"""Writing back and reading raw host memory."""

import pytest
import torch
from timed import record_of

from perfsuite.timing import host_caches, memory


@pytest.mark.parametrize("size", [0, 1, 3, 2**20 + 1])
def test_memory_is_overwritten_whole_and_can_still_be_resized(size):
    target, content = torch.zeros(size), torch.arange(size, dtype=torch.float32)
    host_caches.overwrite(memory.raw_bytes(target), memory.raw_bytes(content))
    host_caches.read_with_one_core(memory.raw_bytes(target))
    assert torch.equal(target, content)
    assert target.resize_(2 * size + 1).numel() == 2 * size + 1


def test_memory_that_was_freed_is_not_written():
    target = torch.zeros(2**20)
    raw = memory.raw_bytes(target)
    content = raw.clone()
    target.untyped_storage().resize_(0)
    host_caches.overwrite(raw, content)
    assert target.untyped_storage().nbytes() == 0


def test_a_call_may_free_an_input_that_its_setup_gathers():
    whole, shard = torch.ones(2**16), torch.ones(2**16)

    def gather():
        whole.untyped_storage().resize_(shard.nbytes)
        whole.copy_(shard)

    def step(weight):
        result = weight * 2
        weight.untyped_storage().resize_(0)
        return result

    record = record_of(step, whole, timer="host", setup=gather, expect=shard * 2)
    assert (record.fault, record.checked) == (None, True)
