"""A GPU's model and sizes."""

import re

from perfsuite.hardware.architectures import architecture, check_feature
from perfsuite.schema import Plain


class Device(Plain, frozen=True):
    """A GPU as it describes itself. `name`, the sizes and `has` are public."""

    name: str
    sm_count: int = 0
    l2_bytes: int = 0
    memory_bytes: int = 0
    shared_limit: int = 0  # the most that one block can opt in to
    capability: int = 0  # 90 for sm_90
    clock_hz: float = 0
    memory_bandwidth: float = 0  # bytes a second, from the memory's clock and bus
    link_bandwidth: float = 0  # bytes a second each way; 0 where unknown

    def has(self, feature: str) -> bool:
        """Tell whether the hardware has a feature, such as "fp8" or "tma"."""
        return check_feature(feature) in architecture(self.capability).features

    def __bool__(self) -> bool:
        return self.sm_count > 0


NO_GPU = Device(name="no GPU")


def model_key(name: str) -> str:
    """Name the baseline folder of a GPU or CPU model, such as "h100-80gb-hbm3"."""
    words = re.sub(r"^nvidia |\((r|tm)\)|\b(cpu|processor)\b|@.*", " ", name.lower())
    return "-".join(re.findall(r"[a-z0-9]+", words)) or "unknown"


def first_model(device_key: str) -> str:
    """Drop the CPU, which a host timer's key adds to the GPU."""
    return device_key.partition("+")[0]
