"""Our best scaled FP8 product for the GPU and the recipe: with specialised warps, or plain."""

import torch
from torch import Tensor

from perfsuite.gpu import triton_release
from perfsuite.gpu.query import current_device
from perfsuite.kernels.quantized import scaled_fp8
from perfsuite.kernels.quantized.scaled_fp8 import Scaled

if not triton_release.too_old_for_tuned_kernels():
    from perfsuite.kernels.quantized.hopper_scaled_fp8 import specialised_linear


def linear(x: Scaled, weights: Scaled, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """Return x @ weights.T."""
    if x.span != "strip" or dtype.itemsize != 2 or not current_device().has("wgmma"):
        return scaled_fp8.linear(x, weights, dtype)
    triton_release.require_for("Hopper's block-scaled product")
    return specialised_linear(x, weights, dtype)
