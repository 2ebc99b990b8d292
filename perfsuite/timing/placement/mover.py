"""Moves a call's tensor arguments to new addresses between rounds."""

from collections import Counter
from collections.abc import Sequence

import torch

from perfsuite.gpu.inputs import leaves
from perfsuite.timing import memory
from perfsuite.timing.placement.earlier_places import EarlierPlaces
from perfsuite.timing.placement.gaps import Gaps
from perfsuite.timing.state.allocations import Allocation


class Mover:
    def __init__(self, allocations: Sequence[Allocation]) -> None:
        self._allocations = allocations
        self._room = memory.Room()
        self._earlier_places = EarlierPlaces(self._room)
        self._gaps = Gaps()
        self.short_of_memory = False

    def move(
        self,
        last_result: object = None,
        workspace_bytes: int = 0,
        fillers: Sequence[torch.Tensor] = (),
    ) -> None:
        """Go to new addresses, leaving room for the call's workspace.

        Holding `last_result` and `fillers` makes the outputs and the displaced memory move too.
        """
        movable = [one for one in self._allocations if one.movable and not one.is_resized]
        sizes: Counter[torch.device] = Counter()
        for filler in fillers:
            sizes[filler.device] += filler.nbytes
        if not movable:
            self._earlier_places.add(list(fillers), sizes, workspace_bytes)
            return
        outputs = [leaf for leaf in leaves(last_result) if isinstance(leaf, torch.Tensor)]
        needed = sum(allocation.size for allocation in movable)
        needed += sum(output.nbytes for output in outputs if memory.has_plain_storage(output))
        device = max(movable, key=lambda allocation: allocation.size).home.device
        on_gpu = [one.size if one.home.is_cuda else 0 for one in movable]
        gaps = self._gaps.before(on_gpu, self._room.bytes_on(device))
        sizes[device] += needed + sum(gaps.values())
        place = [*(allocation.live for allocation in movable), *outputs, *fillers]
        self._earlier_places.add(place, sizes, workspace_bytes)
        if not (self._earlier_places.leave_room or self._room.fits(needed, device)):
            self.short_of_memory = True
            return
        for index, allocation in enumerate(movable):
            if index in gaps:
                self._earlier_places.add_gap(gaps[index], allocation.home.device)
            allocation.point_at(allocation.live.clone())

    def go_home(self) -> None:
        for allocation in self._allocations:
            if allocation.live is not allocation.home:
                allocation.point_at(allocation.home)
        self._earlier_places.clear()

    def stay_home(self) -> None:
        self.go_home()
        for allocation in self._allocations:
            allocation.movable = False
