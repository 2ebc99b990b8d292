"""Views of tensors' raw memory, and how much room is left beside them."""

from collections.abc import Iterable

import torch

_CHUNK_BYTES = 2**26
_HOST_ROOM_BYTES = 2**30


def has_plain_storage(value: object) -> bool:
    """Tell whether a value is a dense tensor with memory of its own, not a wrapper around some."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
        and value.numel() > 0
    )


def by_storage(tensors: Iterable[torch.Tensor]) -> list[list[torch.Tensor]]:
    """Group the tensors that are views of one allocation."""
    groups: dict[tuple[int, int], list[torch.Tensor]] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        groups.setdefault((storage.data_ptr(), storage.nbytes()), []).append(tensor)
    return list(groups.values())


def raw_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """View a tensor's whole storage as bytes. Autograd does not notice writes through it."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def same_bytes(live: torch.Tensor, saved: torch.Tensor) -> bool:
    """Compare in chunks, since `saved` may be on the host because memory is short."""
    pairs = zip(live.split(_CHUNK_BYTES), saved.split(_CHUNK_BYTES), strict=True)
    return all(torch.equal(mine, theirs.to(mine.device)) for mine, theirs in pairs)


def room_bytes(device: torch.device) -> int:
    """Return how much could still be allocated on a device."""
    if device.type != "cuda":
        return _HOST_ROOM_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
