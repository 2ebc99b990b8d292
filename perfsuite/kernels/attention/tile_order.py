"""Assigns causal attention's tiles to the programs, so that all finish at about the same time."""

import functools
import heapq
import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

_LAST_WAVES = 2  # enough tiles to even out the programs' ends
_TILE_COST = 0.5  # in steps: that of starting a tile and storing it


class Tiles(NamedTuple):
    """A head's tiles are numbered from its first queries to its last, and head after head."""

    heads: int
    length: int
    queries: int  # of a tile
    keys: int  # of a step

    @property
    def in_a_head(self) -> int:
        return -(-self.length // self.queries)

    @property
    def total(self) -> int:
        return self.heads * self.in_a_head

    def cost(self, tile: int) -> float:
        seen = min((tile % self.in_a_head + 1) * self.queries, self.length)
        return -(-seen // self.keys) + _TILE_COST


def assign(tiles: Tiles, programs: int) -> list[list[int]]:
    """Return each program's tiles. The next goes to whichever program will be free first.

    Heads go one at a time, so that L2 keeps their keys and values. The last few go together,
    longest tiles first, so that the last tiles of all are the shortest.
    """
    assigned: list[list[int]] = [[] for _ in range(programs)]
    free_at = [(0.0, program) for program in range(programs)]
    alone = max(tiles.heads - math.ceil(_LAST_WAVES * programs / tiles.in_a_head), 0)
    for heads in (*([head] for head in range(alone)), range(alone, tiles.heads)):
        for block, head in itertools.product(reversed(range(tiles.in_a_head)), heads):
            time, program = free_at[0]
            assigned[program].append(head * tiles.in_a_head + block)
            heapq.heapreplace(free_at, (time + tiles.cost(block), program))
    return assigned


@functools.lru_cache(1024)
def longest_program(tiles: Tiles, programs: int, causal: bool) -> float:
    """Return the steps of the program that finishes last."""
    if not causal:
        return -(-tiles.total // programs) * tiles.cost(tiles.in_a_head - 1)
    return max(sum(map(tiles.cost, own)) for own in assign(tiles, programs))


@functools.cache  # never dropped, since a CUDA Graph may hold its address
def table(tiles: Tiles, programs: int, device: torch.device) -> Tensor:
    """Return a column of tiles for each program, which ends with the count of all tiles."""
    assigned = assign(tiles, programs)
    rows = max(map(len, assigned)) + 1
    columns = [own + [tiles.total] * (rows - len(own)) for own in assigned]
    return torch.tensor(list(zip(*columns, strict=True)), dtype=torch.int32, device=device)
