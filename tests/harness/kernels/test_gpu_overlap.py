"""The overlapped transfers on one GPU: their output, and the all-reduce with a single NCCL rank."""

import functools

import pytest
import torch
import torch.distributed as dist
from timed import record_of

from perfsuite.kernels.probes import overlap, overlap_ranks
from perfsuite.kernels.serving import launch_bound
from perfsuite.timing import instruments
from perfsuite.timing.check.compare import mismatch

pytestmark = pytest.mark.requires_gpu("bf16")


def random(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def test_a_product_waits_for_its_batch_however_late_the_copy_is():
    weight, copier = random(512, 512), torch.cuda.Stream()
    for _ in range(3):  # new values each time, so that what the last call staged cannot pass
        batches = random(4, 256, 512).cpu().pin_memory()
        with torch.cuda.stream(copier):
            instruments.spin(50_000)
        outputs = overlap.project_batches(batches, weight, copier=copier)
        assert mismatch(outputs, overlap.project_batches_ref(batches, weight)) is None


def test_a_graph_of_the_batches_follows_its_tensors():
    step = functools.partial(overlap.project_batches, copier=torch.cuda.Stream(priority=-1))
    replay = launch_bound.graphed_anywhere(step)
    operands = [(random(4, 256, 512).cpu().pin_memory(), random(512, 512)) for _ in range(2)]
    for batches, weight in operands * 2:
        outputs = replay(batches, weight)
        assert mismatch(outputs, overlap.project_batches_ref(batches, weight)) is None


def test_one_nccl_rank_is_checked_and_timed():
    operands = random(2**20), random(512, 512), random(512, 512)
    with overlap_ranks.ranks(1, *operands) as ranks:
        assert dist.get_backend() == "nccl"
        # One rank's sum writes nothing, so the gradient itself must be the reference.
        expect = operands[0], ranks.step_ref(*operands)[1]
        for overlapped in (False, True):
            step = functools.partial(ranks.step, overlapped=overlapped)
            record = record_of(step, *operands, expect=expect)
            assert (record.fault, record.fallback) == (None, None)
            assert "_gemm_pointer" in [kernel.name for kernel in record.facts.kernels]
    assert not dist.is_initialized()
