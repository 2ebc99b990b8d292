"""Transfers that run beside arithmetic, and so cost next to nothing."""

import functools

import pytest
import torch

from perfsuite.kernels.probes import overlap, overlap_ranks
from perfsuite.kernels.serving import launch_bound

BF16 = torch.bfloat16
# The host link is shared with the machine, and moved these times by 11% from process to process.
LINK_NOISE = 0.25


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.premerge
@pytest.mark.parametrize("count", [8])
def test_copies(perf, card, count):
    """On a second stream, the next batch crosses the host link while this one is multiplied."""
    # At these sizes an H100 takes about as long to copy a batch as to multiply it.
    batches = torch.randn(count, 1024, 8192, device="cuda", dtype=BF16).cpu().pin_memory()
    weight = torch.randn(8192, 16384, device="cuda", dtype=BF16)
    expect = overlap.project_batches_ref(batches, weight)

    def measure(name, copier):
        step = functools.partial(overlap.project_batches, copier=copier)
        return perf.measure(
            # A busy host launches each step later than the GPU finishes it, and nothing overlaps.
            launch_bound.graphed_anywhere(step),
            batches,
            weight,
            expect=expect,
            work=overlap.project_batches_work(batches, weight),
            min_share=card.share(name) / (1 + LINK_NOISE),
            tolerance=LINK_NOISE,
            name=name,
        )

    series = measure("series", None)
    # torch lends streams from a pool for each priority, so this is never the graph's own.
    overlapped = measure("overlapped", torch.cuda.Stream(priority=-1))
    overlapped.assert_faster(series, card.bound(1.43, h200=1.22, elsewhere=1.03))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize(
    "count",
    [
        pytest.param(2, marks=[pytest.mark.requires_gpu(count=2), pytest.mark.premerge]),
        pytest.param(8, marks=pytest.mark.requires_gpu(count=8)),
    ],
)
def test_all_reduce(perf, card, count):
    """NCCL sums one layer's gradient over the GPUs, on a few SMs, while the rest multiply."""
    gradient = torch.randn(2**27, device="cuda", dtype=BF16)
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=BF16)
    with overlap_ranks.ranks(count, gradient, a, b) as ranks:
        series, overlapped = (
            perf.measure(
                functools.partial(ranks.step, overlapped=name == "overlapped"),
                gradient,
                a,
                b,
                expect=ranks.step_ref(gradient, a, b),
                work=overlap.reduce_and_multiply_work(gradient, a, b),
                min_share=card.share(name),
                name=name,
            )
            for name in ("series", "overlapped")
        )
    # The project has not timed this on any GPU, so it claims only that overlapping is a gain.
    overlapped.assert_faster(series)
