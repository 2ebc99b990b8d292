"""The other ranks of the all-reduce, each a process with a GPU of its own.

The test is rank 0, and its timer decides how often the step runs. So the others follow: each takes
one step for each byte that it reads, and ends when its input does, even if the test was killed.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor

from perfsuite.kernels.probes.overlap import reduce_and_multiply

_PATIENCE = timedelta(seconds=120)
_LEAVING_S = 20
_OVERLAPPED, _IN_SERIES, _READY = b"o", b"s", b"ready\n"
# All ranks are on this machine.
_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}


class Ranks:
    """Rank r holds r + 1 times the first rank's gradient, so the sum shows any that is missing."""

    def __init__(self, others: Sequence["subprocess.Popen[bytes]"]) -> None:
        self._others = others

    def step(
        self, gradient: Tensor, a: Tensor, b: Tensor, *, overlapped: bool
    ) -> tuple[Tensor, Tensor]:
        for other in self._others:
            assert other.stdin is not None
            other.stdin.write(_OVERLAPPED if overlapped else _IN_SERIES)
        return reduce_and_multiply(gradient, a, b, overlapped=overlapped)

    def step_ref(self, gradient: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        count = len(self._others) + 1
        return gradient * (count * (count + 1) // 2), a @ b


@contextmanager
def ranks(count: int, gradient: Tensor, a: Tensor, b: Tensor) -> Iterator[Ranks]:
    """Start `count` ranks with these operands: over NCCL, or over gloo if they are on the CPU."""
    operands, home = (gradient, a, b), gradient.device
    with ExitStack() as stack:
        store = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "store")
        others = [
            stack.enter_context(_started(rank, count, _device_of(rank, home), store))
            for rank in range(1, count)
        ]
        for rank, other in enumerate(others, 1):
            if other.stdout is None or _READY not in other.stdout:
                raise RuntimeError(f"Rank {rank} ended with status {other.wait()} as it started.")
        stack.enter_context(_joined(0, count, home, store))
        for other in others:  # first of all, since NCCL's ranks leave together
            stack.callback(_dismiss, other)
        dist.broadcast_object_list([[(one.shape, one.dtype) for one in operands]], src=0)
        for operand in operands:
            dist.broadcast(operand, src=0)
        yield Ranks(others)


def _device_of(rank: int, home: torch.device) -> str:
    if home.type == "cpu":
        return "cpu"
    return f"cuda:{(home.index + rank) % torch.cuda.device_count()}"


@contextmanager
def _started(rank: int, count: int, device: str, store: str) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", __name__, str(rank), str(count), device, store]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env=variables) as process:
        try:
            yield process
            with suppress(subprocess.TimeoutExpired):
                process.wait(_LEAVING_S)
        finally:
            process.kill()


def _dismiss(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin is not None
    process.stdin.close()


@contextmanager
def _joined(rank: int, count: int, device: torch.device, store: str) -> Iterator[None]:
    on_gpu = device.type == "cuda"
    with patch.dict(os.environ, _LOOPBACK):
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            init_method=f"file://{store}",
            rank=rank,
            world_size=count,
            timeout=_PATIENCE,
            device_id=device if on_gpu else None,
        )
    try:
        yield
    finally:
        dist.destroy_process_group()


def _follow(rank: int, count: int, device: torch.device, store: str) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    os.write(1, b"\n" + _READY)
    os.dup2(2, 1)  # nothing reads the pipe from here on, and NCCL's log could fill it
    with _joined(rank, count, device, store):
        layouts: list[Any] = [None]
        dist.broadcast_object_list(layouts, src=0)
        first, a, b = (torch.empty(size, dtype=dtype, device=device) for size, dtype in layouts[0])
        for operand in (first, a, b):
            dist.broadcast(operand, src=0)
        gradient = first * (rank + 1)
        while order := os.read(0, 1):
            reduce_and_multiply(gradient, a, b, overlapped=order == _OVERLAPPED)
            torch.mul(first, rank + 1, out=gradient)


if __name__ == "__main__":
    _follow(int(sys.argv[1]), int(sys.argv[2]), torch.device(sys.argv[3]), sys.argv[4])
