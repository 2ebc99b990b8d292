"""The built CUDA extension."""

import ctypes
from pathlib import Path

import torch

LIBRARY = Path(__file__).with_name("_kepler.so")

_launch = ctypes.CDLL(LIBRARY).launch_kepler
_launch.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_long, ctypes.c_void_p]


def eccentric_anomaly(mean, eccentricity):
    """Solve E = mean + eccentricity * sin(E) in float32, for eccentricities up to 0.7."""
    out = torch.empty_like(mean)
    pointers = (tensor.data_ptr() for tensor in (mean, eccentricity, out))
    if error := _launch(*pointers, mean.numel(), torch.cuda.current_stream().cuda_stream):
        raise RuntimeError(f"The launch failed with CUDA error {error}.")
    return out
