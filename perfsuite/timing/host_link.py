"""Controls for the link between the host and the GPU, which other users of the host share."""

import statistics
from collections.abc import Callable, Iterable
from contextlib import suppress

import torch

from perfsuite.timing.activity import Route

# Changing this size would make every recorded control look shifted.
_COPY_BYTES = 32 * 2**20
_SAMPLES = 3


class LinkControls:
    """A fixed copy along each route. The GPU's end is `scratch`, which must hold zeros."""

    def __init__(self, routes: Iterable[Route], scratch: torch.Tensor) -> None:
        on_card = scratch[:_COPY_BYTES]
        self._copies: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        for route in routes:
            # A host that can pin no more goes without this control, and so without its excuse.
            with suppress(RuntimeError):
                on_host = torch.zeros_like(on_card, device="cpu", pin_memory=route.pinned)
                # Many cores wrote it. Until one reads it, an upload can take 2.5 times as long.
                on_host.numpy().max()
                ends = (on_host, on_card) if route.upload else (on_card, on_host)
                self._copies[route.control] = ends

    def times_us(self) -> dict[str, float]:
        return {name: _copy_us(*ends) for name, ends in self._copies.items()}


def _copy_us(source: torch.Tensor, target: torch.Tensor) -> float:
    make_event: Callable[..., torch.cuda.Event] = torch.cuda.Event
    pairs = [[make_event(enable_timing=True) for _ in range(2)] for _ in range(_SAMPLES)]
    target.copy_(source, non_blocking=True)  # holds the stream while the next are launched
    for start, end in pairs:
        start.record()
        target.copy_(source, non_blocking=True)
        end.record()
    end.synchronize()
    times_ms: list[float] = [start.elapsed_time(end) for start, end in pairs]
    return round(statistics.median(times_ms) * 1000, 1)
