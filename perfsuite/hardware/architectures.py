"""What each compute capability can do, and how fast."""

from collections.abc import Mapping
from typing import NamedTuple

from perfsuite.errors import InputError

FEATURES = ("bf16", "tf32", "int8", "cp_async", "fp8", "tma", "wgmma", "tcgen05", "fp4")


class Limits(NamedTuple):
    """What one SM can hold."""

    warps: int
    blocks: int
    shared_bytes: int
    reserved_shared_bytes: int = 1024  # the system's, in each block

    @property
    def block_shared_bytes(self) -> int:
        return self.shared_bytes - self.reserved_shared_bytes


class Architecture(NamedTuple):
    # A set, because features are not monotonic: sm_100 lacks WGMMA and sm_120 lacks tcgen05.
    features: frozenset[str]
    # Dense operations for each SM and clock, a fused multiply-add counting as two.
    rates: Mapping[str, int]
    limits: Limits
    integrated: bool = False  # it shares the CPU's memory


def _rates(fp32: int, half: int, **others: int) -> dict[str, int]:
    return {"fp32": fp32, "fp16": half, "bf16": half, "tf32": half // 2, **others}


_AMPERE = frozenset({"bf16", "tf32", "int8", "cp_async"})
_BLACKWELL = _AMPERE | {"fp8", "tma", "fp4"}
_SMALL = Limits(48, 24, 100 * 1024)
_LARGE = Limits(64, 32, 228 * 1024)
_ARCHITECTURES = {
    75: Architecture(
        frozenset({"int8"}), {"fp32": 128, "fp16": 1024, "int8": 2048}, Limits(32, 16, 64 * 1024, 0)
    ),
    80: Architecture(_AMPERE, _rates(128, 2048, int8=4096, fp64=128), Limits(64, 32, 164 * 1024)),
    86: Architecture(_AMPERE, _rates(256, 1024, int8=2048), _SMALL._replace(blocks=16)),
    87: Architecture(
        _AMPERE, _rates(256, 2048, int8=4096), Limits(48, 16, 164 * 1024), integrated=True
    ),
    89: Architecture(_AMPERE | {"fp8"}, _rates(256, 1024, int8=2048, fp8=2048), _SMALL),
    90: Architecture(
        _AMPERE | {"fp8", "tma", "wgmma"}, _rates(256, 4096, int8=8192, fp8=8192, fp64=256), _LARGE
    ),
    100: Architecture(
        _BLACKWELL | {"tcgen05"}, _rates(256, 8192, int8=16384, fp8=16384, fp4=32768), _LARGE
    ),
    103: Architecture(_BLACKWELL | {"tcgen05"}, _rates(256, 8192, fp8=16384, fp4=49152), _LARGE),
    110: Architecture(_BLACKWELL | {"tcgen05"}, {}, Limits(48, 24, 228 * 1024), integrated=True),
    120: Architecture(_BLACKWELL, _rates(256, 1024, int8=2048, fp8=2048, fp4=4096), _SMALL),
    121: Architecture(_BLACKWELL, {}, _SMALL, integrated=True),
}


def architecture(capability: int) -> Architecture:
    """Look up a capability such as 90. An unknown one gets only what all since Ampere share."""
    unknown = Architecture(_AMPERE if capability >= 80 else frozenset(), {}, _SMALL)
    return _ARCHITECTURES.get(capability, unknown)


def has_fast_fp64(target: str) -> bool:
    """Tell whether fp64 runs at half the rate of fp32, and not at a 64th."""
    return target in ("sm_80", "sm_90", "sm_100")


def check_feature(feature: object) -> str:
    if not isinstance(feature, str) or feature not in FEATURES:
        raise InputError(f"Unknown GPU feature {feature!r}: choose from {', '.join(FEATURES)}.")
    return feature
