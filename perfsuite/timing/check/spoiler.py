"""Overwrites results, since the allocator hands their memory to the next call as it is."""

import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from perfsuite.timing import arrays, memory
from perfsuite.timing.check import outputs


class _Place(NamedTuple):
    """Where a tensor lies, without keeping its memory from the allocator."""

    storage: weakref.ref[torch.UntypedStorage]
    layout: tuple[Any, ...]


class Spoiler:
    def __init__(self) -> None:
        # Both hold paths in the output.
        self.fresh: set[str] = set()  # allocated by each call
        self.buffers: set[str] = set()  # lasting, and only ever written
        self._spoilt: dict[str, _Place] = {}

    def spoil(self, output: Any) -> None:
        for at, tensor in outputs.tensors(output):
            if at in self.fresh | self.buffers and memory.has_plain_storage(tensor):
                arrays.spoil(tensor)
                if at in self.fresh and 0 not in tensor.stride():
                    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                    self._spoilt[at] = _Place(weakref.ref(tensor.untyped_storage()), layout)

    def undo(self, answer: Any) -> None:
        """Give the answer back to the results that the test has kept."""
        answers = dict(outputs.tensors(answer))
        while self._spoilt:
            at, place = self._spoilt.popitem()
            with suppress(RuntimeError):  # a CUDA Graph's pool disowns earlier results
                _refill(place, answers[at])


def _refill(place: _Place, right: torch.Tensor) -> None:
    storage = place.storage()
    if storage is None or not storage.nbytes():
        return
    view = torch.empty(0, dtype=right.dtype, device=storage.device).set_(storage, *place.layout)
    spoilt = right.clone()
    arrays.spoil(spoilt)
    if outputs.identical(view, spoilt):  # or its owner has used it again since
        view.copy_(right)
