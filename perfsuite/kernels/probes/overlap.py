"""Transfers that hide behind a matrix product: copies from the host, and an all-reduce."""

import torch
import torch.distributed as dist
from torch import Tensor

from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm import gemm


def project_batches(
    batches: Tensor, weight: Tensor, *, copier: torch.cuda.Stream | None = None
) -> list[Tensor]:
    """Copy each pinned batch on the stream `copier`, and multiply it on the current one.

    With no `copier`, the copies and the products take turns.
    """
    current = torch.cuda.current_stream()
    copier = current if copier is None else copier
    staged = torch.empty_like(batches, device=weight.device)
    copier.wait_stream(current)  # whose earlier work may still be using that memory
    outputs = []
    for batch, on_card in zip(batches, staged, strict=True):
        with torch.cuda.stream(copier):
            on_card.copy_(batch, non_blocking=True)
        current.wait_stream(copier)
        outputs.append(gemm.matmul(on_card, weight))
    return outputs


def project_batches_ref(batches: Tensor, weight: Tensor) -> list[Tensor]:
    return list(batches.to(weight.device) @ weight)


def project_batches_work(batches: Tensor, weight: Tensor) -> Work:
    rows, columns = batches.shape[0] * batches.shape[1], weight.shape[1]
    return Work(
        flops=2 * batches.numel() * columns,
        bytes=2 * batches.nbytes  # written by the copy, and read by the product
        + weight.nbytes
        + rows * columns * weight.element_size(),
        dtype=weight.dtype,
        host_bytes=batches.nbytes,
    )


def reduce_and_multiply(
    gradient: Tensor, a: Tensor, b: Tensor, *, overlapped: bool
) -> tuple[Tensor, Tensor]:
    """Sum `gradient` over the ranks, in place, and multiply `a` by `b`, as a backward pass does."""
    pending = dist.all_reduce(gradient, async_op=True)
    assert pending is not None
    if not overlapped:
        pending.wait()
    # Not the persistent kernel, whose blocks would queue for the SMs that NCCL holds.
    product = gemm.matmul_pointer(a, b) if a.is_cuda else a @ b
    pending.wait()
    return gradient, product


def reduce_and_multiply_work(gradient: Tensor, a: Tensor, b: Tensor) -> Work:
    """One rank's work. The link between the GPUs has no term, so this floor is a low one."""
    product = gemm.matmul_work(a, b)
    return Work(flops=product.flops, bytes=product.bytes + 2 * gradient.nbytes, dtype=a.dtype)
