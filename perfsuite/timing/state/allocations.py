"""One block of a call's memory: its content before the first call, and where it lies now.

A tensor is moved by pointing the same Python object at a copy of its storage. Autograd graphs and
`setup` closures that hold the object follow it, and the original memory stays allocated, so a
CUDA Graph or pointer table that was built on it never dangles.
"""

from typing import Any

import torch

from perfsuite.timing import host_caches, memory

_ALIGNMENT = {"cuda": 512, "cpu": 64}  # what torch's allocators give


class Allocation:
    """One storage, and the tensors that view it. A `movable` one belongs to an argument."""

    def __init__(self, views: list[torch.Tensor], *, movable: bool, also_at_home: bool) -> None:
        self.views = views
        self.home = self.live = memory.raw_bytes(views[0])
        self.size = self.home.numel()
        self.saved: torch.Tensor | None = memory.backup(self.home)
        self.spare: torch.Tensor | None = None  # the copy, while no call has been seen to write
        self._repoints = False  # each call leaves the views elsewhere, as `p.data = ...` does
        self.restored = True  # before each call, and not only at the end
        self._also_at_home = also_at_home  # a view that cannot be repointed still uses the original
        self._layouts = [self._layout(view) for view in views]
        self._places = self._places_now()
        self.movable = (
            movable
            and self.home.data_ptr() % _ALIGNMENT.get(self.home.device.type, 1) == 0
            # A copy would lose pinning or sharing, and a new view would lose its lazy sign.
            and (self.home.is_cuda or not (self.home.is_pinned() or self.home.is_shared()))
            and not any(view.is_conj() or view.is_neg() for view in views)
        )

    @staticmethod
    def _layout(view: torch.Tensor) -> tuple[Any, ...]:
        return view.storage_offset(), view.shape, view.stride()

    @property
    def overwritten(self) -> bool:
        return self.saved is not None

    def _places_now(self) -> list[tuple[Any, ...]]:
        return [(view.untyped_storage().data_ptr(), *self._layout(view)) for view in self.views]

    @property
    def is_resized(self) -> bool:
        return any(one.untyped_storage().nbytes() != self.size for one in (self.home, self.live))

    def after_first_call(self) -> None:
        self._places = self._places_now()
        if self.is_resized or any(place[0] != self.home.data_ptr() for place in self._places):
            # The call manages this memory itself.
            self.saved, self.spare, self.movable = None, self.saved, False
        elif self.saved is not None and memory.same_bytes(self.home, self.saved):
            self.saved, self.spare = None, self.saved

    def after_second_call(self) -> None:
        at_home = [(self.home.data_ptr(), *layout) for layout in self._layouts]
        self._repoints = not self.is_resized and at_home != self._places != self._places_now()
        if self._differs_from_spare():
            self.saved, self.spare = self.spare, None

    def _differs_from_spare(self) -> bool:
        if self.spare is None or self.is_resized:
            return False
        return not memory.same_bytes(self.home, self.spare)

    def undo_late_writes(self) -> None:
        if self.spare is not None and self._differs_from_spare():
            host_caches.overwrite(self.home, self.spare)

    @property
    def needs_restoring(self) -> bool:
        return self.restored and (self.overwritten or self._repoints)

    def restore_only_at_the_end(self) -> None:
        self.restored = False
        if self.saved is None:
            self.saved = memory.backup(self.live)

    def restore(self) -> None:
        if self._repoints:
            self.point_at(self.live)
        if self.saved is not None:
            host_caches.overwrite(self.live, self.saved)
            if self._also_at_home and self.live is not self.home:
                host_caches.overwrite(self.home, self.saved)

    def read_if_pinned(self) -> None:
        if not self.is_resized and self.home.is_cpu and self.home.is_pinned():
            host_caches.read_with_one_core(self.home)

    def point_at(self, place: torch.Tensor) -> None:
        for view, layout in zip(self.views, self._layouts, strict=True):
            with torch.inference_mode(view.is_inference()):
                empty = torch.empty(0, dtype=view.dtype, device=view.device)
                view.data = empty.set_(place.untyped_storage(), *layout)
        self.live = place
