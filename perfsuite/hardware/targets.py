"""The architectures that kernels can be compiled for, each as a typical GPU."""

from perfsuite.errors import InputError
from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.devices import Device
from perfsuite.hardware.peaks import bandwidths


def _gpu(name: str, capability: int, sm_count: int, l2_mib: int, memory_gib: int) -> Device:
    return Device(
        name=f"NVIDIA {name}",
        sm_count=sm_count,
        l2_bytes=l2_mib * 2**20,
        memory_bytes=memory_gib * 2**30,
        shared_limit=architecture(capability).limits.block_shared_bytes,
        capability=capability,
    )


TARGETS = {
    "sm_80": _gpu("A100-SXM4-80GB", 80, 108, 40, 80),
    "sm_89": _gpu("L4", 89, 58, 48, 24),
    "sm_90": _gpu("H100 80GB HBM3", 90, 132, 50, 80),
    "sm_100": _gpu("B200", 100, 148, 126, 180),
    "sm_120": _gpu("GeForce RTX 5090", 120, 170, 96, 32),
}


def memory_bandwidth(target: str) -> float:
    """Return the bytes a second of a target's GPU."""
    return bandwidths(TARGETS[target])["hbm"]


def check_target(target: object) -> str:
    """Return a target's name. The "a" of sm_90a may be given, and is always implied."""
    name = target.removesuffix("a") if isinstance(target, str) else None
    if name is None or name not in TARGETS:
        raise InputError(f"Unknown target {target!r}: choose from {', '.join(TARGETS)}.")
    return name
