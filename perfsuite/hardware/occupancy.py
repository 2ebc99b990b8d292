"""How many of a kernel's blocks one SM can hold, as the CUDA runtime works it out."""

from typing import NamedTuple

from perfsuite.hardware.architectures import Limits

_WARP = 32
_PARTITIONS = 4
_PARTITION_REGISTERS = 16384
_REGISTER_UNIT = 256
_SHARED_UNIT = 128
_MAX_THREADS = 1024


class Occupancy(NamedTuple):
    blocks: int
    fraction: float  # of the warps that an SM can hold
    limited_by: str


def occupancy(limits: Limits, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps = _round_up(threads, _WARP) // _WARP
    # A warp's registers come from one partition of the SM.
    warp_registers = _round_up(max(registers, 1) * _WARP, _REGISTER_UNIT)
    block_shared = _round_up(shared_bytes + limits.reserved_shared_bytes, _SHARED_UNIT)
    allowed = {
        "warps": limits.warps // warps if threads <= _MAX_THREADS else 0,
        "blocks": limits.blocks,
        "registers": _PARTITIONS * (_PARTITION_REGISTERS // warp_registers) // warps,
        "shared memory": limits.shared_bytes // max(block_shared, 1),
    }
    limited_by = min(allowed, key=allowed.__getitem__)
    return Occupancy(allowed[limited_by], allowed[limited_by] * warps / limits.warps, limited_by)


def _round_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit
