"""Memory-bound kernels: one pass over the data, where eager PyTorch may make several."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.hardware.work import Work

_ELEMENTWISE_BLOCK = 1024
_LONGEST_ROW = 2**15  # a row is held in registers


@triton.jit
def _relu_scale_bias(x_ptr, out_ptr, scale, bias, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    x = tl.load(x_ptr + offsets, mask=inside).to(tl.float32)
    relu = tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(out_ptr + offsets, relu * scale + bias, mask=inside)


def relu_scale_bias(x: Tensor, scale: float, bias: float) -> Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    grid = (triton.cdiv(x.numel(), _ELEMENTWISE_BLOCK),)
    _relu_scale_bias[grid](x, out, scale, bias, x.numel(), _ELEMENTWISE_BLOCK, num_warps=4)
    return out


def relu_scale_bias_ref(x: Tensor, scale: float, bias: float) -> Tensor:
    return torch.relu(x) * scale + bias


def relu_scale_bias_work(x: Tensor) -> Work:
    # A maximum, a multiply and an add for each value, which is read once and written once.
    return Work(flops=3 * x.numel(), bytes=2 * x.nbytes, dtype=torch.float32)


@triton.jit
def _softmax(x_ptr, out_ptr, width, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(x_ptr + offsets, mask=columns < width, other=float("-inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + offsets, weights * (1.0 / tl.sum(weights, 0)), mask=columns < width)


def softmax(x: Tensor) -> Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    rows, block, warps = _plan_rows(x)
    _softmax[(rows,)](x, out, x.shape[-1], block, num_warps=warps)
    return out


def softmax_ref(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def softmax_work(x: Tensor) -> Work:
    # For each value: a maximum, a subtraction, an exponential, a sum and a multiply.
    return Work(flops=5 * x.numel(), bytes=2 * x.nbytes, dtype=torch.float32)


@triton.jit
def _rms_norm(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    start = tl.program_id(0).to(tl.int64) * width
    row = x_ptr + start + columns
    # Reading the row again from the cache, which may then drop it, is quicker than holding it.
    x = tl.load(row, mask=inside, other=0.0, eviction_policy="evict_last").to(tl.float32)
    inverse_rms = tl.rsqrt(tl.sum(x * x, 0) / width + eps)
    x = tl.load(row, mask=inside, eviction_policy="evict_first").to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask=inside, eviction_policy="evict_last")
    tl.store(out_ptr + start + columns, x * inverse_rms * weight, mask=inside)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    if weight.shape != x.shape[-1:]:
        raise ValueError(f"Rows of {x.shape[-1]} need as many weights, not {list(weight.shape)}.")
    x = x.contiguous()
    out = torch.empty_like(x)
    rows, block, warps = _plan_rows(x)
    _rms_norm[(rows,)](x, weight.contiguous(), out, x.shape[-1], eps, block, num_warps=warps)
    return out


def rms_norm_ref(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def rms_norm_work(x: Tensor, weight: Tensor) -> Work:
    # For each value: a square, a sum and two multiplies.
    return Work(flops=4 * x.numel(), bytes=2 * x.nbytes + weight.nbytes, dtype=torch.float32)


@triton.jit
def _embedding(ids_ptr, table_ptr, out_ptr, width, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    token = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    row = tl.load(ids_ptr + token).to(tl.int64)
    values = tl.load(table_ptr + row * width + columns, mask=columns < width)
    tl.store(out_ptr + token * width + columns, values, mask=columns < width)


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    """The ids must be rows of the table: checking them would wait for the GPU."""
    out = table.new_empty(*ids.shape, table.shape[1])
    rows, block, warps = _plan_rows(out)
    _embedding[(rows,)](
        ids.contiguous(), table.contiguous(), out, table.shape[1], block, num_warps=warps
    )
    return out


def embedding_ref(ids: Tensor, table: Tensor) -> Tensor:
    return torch.nn.functional.embedding(ids, table)


def embedding_work(ids: Tensor, table: Tensor) -> Work:
    row_bytes = table.shape[1] * table.element_size()
    return Work(
        bytes=ids.nbytes
        + ids.unique().numel() * row_bytes  # each row wanted
        + ids.numel() * row_bytes  # the output
    )


def _plan_rows(x: Tensor) -> tuple[int, int, int]:
    """Return the rows, the block that holds one, and warps enough for 32 bytes a thread."""
    width = x.shape[-1]
    if not 0 < width <= _LONGEST_ROW:
        raise ValueError(f"Rows must have 1 to {_LONGEST_ROW} values, not {width}.")
    block = triton.next_power_of_2(width)
    return x.numel() // width, block, min(max(block * x.element_size() // 1024, 1), 16)
