"""Three kernels. Each takes contiguous tensors of one shape, on the GPU."""

from tinyops.kepler import eccentric_anomaly
from tinyops.residual import add_scaled_
from tinyops.swiglu import swiglu

__all__ = ["add_scaled_", "eccentric_anomaly", "swiglu"]
