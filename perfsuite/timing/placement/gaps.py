"""Gaps of random size between one round's tensors and the next's.

Large tensors mostly have sizes that are powers of two. Packed end to end, every round's copies
would keep the first one's alignment in the GPU's memory, which can be worth 5% of the time.
"""

import random
from collections.abc import Sequence

_PAGE_BYTES = 2**21
# torch packs anything under 10 MiB into shared blocks, and gives the rest pages of their own.
_MIN_PAGES = 5
_PERIOD_PAGES = 32
_MAX_GAPS = 4  # each also shifts all that follows it
_ROUNDS_OF_ROOM = 32  # with less, gaps would crowd out the earlier places, which matter more


class Gaps:
    def __init__(self) -> None:
        self._draw = random.Random(0)

    def before(self, sizes: Sequence[int], room_bytes: int) -> dict[int, int]:
        """Return the bytes to leave before some of these allocations, by their index."""
        large = [index for index, size in enumerate(sizes) if size >= _MIN_PAGES * _PAGE_BYTES]
        gaps = {
            index: (_MIN_PAGES + self._draw.randrange(_PERIOD_PAGES)) * _PAGE_BYTES
            for index in large[:_MAX_GAPS]
        }
        return gaps if sum(gaps.values()) * _ROUNDS_OF_ROOM <= room_bytes else {}
