"""A linear layer with four-bit weights, for the few tokens of a decode step: see `four_bit.cu`."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.hardware.work import Work
from perfsuite.kernels.quantized.low_precision import (
    E8M0_BIAS,
    FP4,
    INT4,
    INT4_BLOCK,
    MX_BLOCK,
    NV_BLOCK,
)

_SOURCE = Path(__file__).with_suffix(".cu")
# These repeat the constants of the source.
_WARPS, _PANEL, _PARTS, _TOKENS = 8, 32, 4, 8
_STEP = 128


class Packed(NamedTuple):
    """Weights in the order in which the kernel's lanes read them."""

    format: str
    codes: Tensor  # [panel, step, part, quad, lane of the quad, 16 bytes]
    scales: Tensor  # [panel, step, quad, lane of the quad, part, a lane's scales]
    tensor_scale: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0] * _PANEL, self.codes.shape[1] * _STEP


def pack(weights: FP4 | INT4) -> Packed:
    """Lay the weights out once, as a server does on loading them. They take no more bytes."""
    rows, depth = weights.codes.shape[0], 2 * weights.codes.shape[1]
    if rows % _PANEL or depth % _STEP:
        raise ValueError(
            f"The weights must be whole tiles of [{_PANEL}, {_STEP}], not [{rows}, {depth}]."
        )
    scales = weights.scales
    if isinstance(weights, INT4):
        name, block, tensor_scale = "int4", INT4_BLOCK, scales.new_ones((), dtype=torch.float32)
    elif weights.tensor_scale is not None:
        name, block, tensor_scale = "nvfp4", NV_BLOCK, weights.tensor_scale
        scales = scales.view(torch.uint8)
    else:
        # With the largest scale at the top of the range, one multiply both widens and scales.
        top = scales.amax().float()
        name, block, tensor_scale = "mxfp4", MX_BLOCK, torch.exp2(top - E8M0_BIAS)
        scales = (scales + (2 * E8M0_BIAS - top)).to(torch.uint8)
    tiles = (rows // _PANEL, _PARTS, _PANEL // _PARTS, depth // _STEP)
    codes = weights.codes.reshape(*tiles, 4, 16).permute(0, 3, 1, 2, 4, 5)
    scales = scales.reshape(*tiles, min(4, _STEP // block), -1).permute(0, 3, 2, 4, 1, 5)
    return Packed(name, codes.contiguous(), scales.contiguous(), tensor_scale)


def linear(x: Tensor, weights: Packed) -> Tensor:
    """Return x @ weights.T."""
    rows, depth = weights.shape
    shaped = x.dim() == 2 and 1 <= len(x) <= _TOKENS and x.shape[1] == depth
    if not (shaped and x.dtype == torch.bfloat16 and x.is_cuda and weights.codes.is_cuda):
        raise ValueError(
            f"The kernel needs CUDA tensors, and tokens of {torch.bfloat16}[1 to {_TOKENS}, "
            f"{depth}], not {x.dtype}{list(x.shape)}."
        )
    if not x.is_contiguous() or x.storage_offset() % 8:  # it is read 16 bytes at a time
        x = x.clone(memory_format=torch.contiguous_format)
    out = x.new_empty(len(x), rows)
    CudaKernel(_SOURCE, f"linear_{weights.format}").launch(
        (rows // _PANEL,), (32 * _WARPS,),
        x, weights.codes, weights.scales, weights.tensor_scale, out, len(x), depth // _STEP,
    )  # fmt: skip
    return out


def linear_work(x: Tensor, weights: Packed) -> Work:
    rows, depth = weights.shape
    return Work(
        flops=2 * len(x) * rows * depth,
        bytes=weights.codes.nbytes  # half a byte a weight
        + weights.scales.nbytes
        + x.nbytes
        + len(x) * rows * 2,  # the output
        dtype=torch.bfloat16,
    )
