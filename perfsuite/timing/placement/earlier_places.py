"""Keeps the memory of earlier rounds allocated, in up to half of the room.

The allocator would otherwise hand it back, and later rounds would only repeat the first ones.
"""

from collections import deque
from collections.abc import Mapping

import torch

from perfsuite.timing import memory


class EarlierPlaces:
    def __init__(self, room: memory.Room) -> None:
        self._room = room
        self._places: deque[list[torch.Tensor]] = deque()

    @property
    def leave_room(self) -> bool:
        """Tell whether any is held, in which case there was room for another beside it."""
        return bool(self._places)

    def add(
        self, place: list[torch.Tensor], sizes: Mapping[torch.device, int], workspace_bytes: int
    ) -> None:
        """Hold one more place, and drop the oldest until places of these sizes leave room."""
        places = self._places
        places.append(place)
        for device, size in sizes.items():
            while places and not self._room.fits(size, device, len(places), workspace_bytes):
                places.popleft()

    def add_gap(self, size: int, device: torch.device) -> None:
        """Join a gap to the newest place. With none left, there is no room for a gap either."""
        if self._places:
            self._places[-1].append(torch.empty(size, dtype=torch.uint8, device=device))

    def clear(self) -> None:
        self._places.clear()
