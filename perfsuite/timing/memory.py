"""Views of tensors' raw memory, and how much room is left beside them."""

import ctypes
import os
from collections.abc import Iterable

import torch

_CHUNK_BYTES = 2**26
_HOST_ROOM_BYTES = 2**30
# The rest of the free memory is left to the call's own outputs and workspace.
_SHARE_OF_ROOM = 4


def has_plain_storage(value: object) -> bool:
    """Tell whether a value is a dense tensor with memory of its own, not a wrapper around some."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
        and not torch.nn.parameter.is_lazy(value)
        and value.numel() > 0
        and not is_freed(value)
    )


def is_freed(tensor: torch.Tensor) -> bool:
    """Tell whether its storage has shrunk beneath it, as FSDP's does. Using it would then crash."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    return (last + 1) * tensor.itemsize > tensor.untyped_storage().nbytes()


def is_read_only(tensor: torch.Tensor) -> bool:
    """Tell whether a write would crash, as in a mapped file. torch keeps no record of that."""
    storage = tensor.untyped_storage()
    if not tensor.is_cpu or storage.resizable():  # torch allocated it
        return False
    first_byte = (ctypes.c_char * 1).from_address(storage.data_ptr())
    reader, writer = os.pipe()
    try:  # have the kernel write the byte over itself, since it fails where we would crash
        os.write(writer, first_byte)
        os.readv(reader, [first_byte])
    except OSError:
        return True
    finally:
        os.close(reader)
        os.close(writer)
    return False


def by_storage(tensors: Iterable[torch.Tensor]) -> list[list[torch.Tensor]]:
    """Group the tensors that are views of one allocation."""
    groups: dict[tuple[int, int], list[torch.Tensor]] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        groups.setdefault((storage.data_ptr(), storage.nbytes()), []).append(tensor)
    return list(groups.values())


def overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Tell whether two tensors' storages share any memory."""
    first, second = sorted((one.untyped_storage(), other.untyped_storage()), key=_start)
    return one.device == other.device and _start(second) < _start(first) + first.nbytes()


def _start(storage: torch.UntypedStorage) -> int:
    return storage.data_ptr()


def raw_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """View a tensor's whole storage as bytes. Autograd does not notice writes through it."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def chunks(raw: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Split raw memory into parts that fit beside the call's on any device."""
    return torch.split(raw, _CHUNK_BYTES)


def same_bytes(live: torch.Tensor, saved: torch.Tensor) -> bool:
    """Compare in chunks, since `saved` may be on the host because memory is short."""
    pairs = zip(chunks(live), chunks(saved), strict=True)
    return all(torch.equal(mine, theirs.to(mine.device)) for mine, theirs in pairs)


def room_bytes(device: torch.device) -> int:
    """Return how much could still be allocated on a device."""
    if device.type != "cuda":
        return _HOST_ROOM_BYTES
    cached = _torch_bytes("reserved", device) - _torch_bytes("allocated", device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def _torch_bytes(kind: str, device: torch.device) -> int:
    if device.type != "cuda" or not torch.cuda.is_initialized():
        return 0
    # Not memory_reserved and memory_allocated, each of which flattens all of the statistics.
    return int(torch.cuda.memory_stats_as_nested_dict(device)[f"{kind}_bytes"]["all"]["current"])


class Room:
    """Asks the driver once, which takes a millisecond, and then follows what torch allocates."""

    def __init__(self) -> None:
        self._totals: dict[torch.device, int] = {}

    def bytes_on(self, device: torch.device) -> int:
        used = _torch_bytes("allocated", device)
        if device not in self._totals:
            self._totals[device] = room_bytes(device) + used
        return self._totals[device] - used

    def fits(self, size: int, device: torch.device, copies: int = 0, beside: int = 0) -> bool:
        return size * max(copies, _SHARE_OF_ROOM) + beside <= self.bytes_on(device)


def backup(tensor: torch.Tensor) -> torch.Tensor:
    """Copy a tensor, to the host if its GPU is short of room."""
    # Asking for the free memory costs more than copying a small tensor.
    stays = tensor.nbytes < _CHUNK_BYTES or Room().fits(tensor.nbytes, tensor.device)
    return tensor.to(tensor.device if stays else "cpu", copy=True)


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
