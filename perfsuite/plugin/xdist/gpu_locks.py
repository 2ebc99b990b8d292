"""In xdist's workers: gives each a GPU, and a timed test that GPU to itself.

Workers are bound by locks, since a replaced worker has a new id and its locks die with it. Under a
plain `pytest -n` there may be more workers than GPUs, and those that share one take turns. A test
that needs several GPUs has them all. With no GPU, the workers take turns on the host.
"""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from perfsuite.gpu import cards
from perfsuite.plugin import markers
from perfsuite.plugin.xdist import workers


class GpuLocks:
    NAME = "perfsuite-card-turns"

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._turns: list[int] = []  # a lock file's descriptor for each GPU, once bound
        self._host: int | None = None  # the one lock file of a machine with no GPU
        self._home = 0
        self.own_gpu: str | None = None  # for CUDA_VISIBLE_DEVICES, where the workers have several
        self._shares_home = self._holds_all = False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        given = workers.worker_input(self._config)
        alone = given["workercount"] == 1 or sys.platform != "linux"
        if alone or workers.is_compiler(self._config):
            return
        if not any(map(markers.is_timed, session.items)):
            return
        folder = workers.shared_folder(self._config)
        if not workers.usable_gpus():
            if any(map(_is_timed_without_gpu, session.items)):
                self._host = _open(folder / "host.turn")
            return
        uuids = cards.visible_gpus()
        self._turns = [_open(folder / f"{uuid}.turn") for uuid in uuids]
        free = (index for index, uuid in enumerate(uuids) if _claim(folder / f"{uuid}.home"))
        self._home = next(free, sum(given["workerid"].encode()) % len(uuids))
        self._shares_home = given["workercount"] > len(uuids)
        self.own_gpu = f"GPU-{uuids[self._home]}" if len(uuids) > 1 else None
        _make_current(self._home)

    # Outermost, so that waiting for a turn counts toward no timeout.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._host is not None:
            # A test that only compiles loads the CPU too, so it also waits for a timed one.
            _lock(self._host, "LOCK_EX" if _is_timed_without_gpu(item) else "LOCK_SH")
            try:
                return (yield)
            finally:
                _lock(self._host, "LOCK_UN")
        if not self._turns or markers.only_compiles(item):
            return (yield)
        # Even GPUs that such a test leaves idle share its links. They are locked in one order,
        # and every other test holds one lock at most, so no two workers wait for each other.
        self._holds_all = markers.needs_several_cards(item)
        held = range(len(self._turns)) if self._holds_all else [self._home]
        try:
            for card in held:
                # Any test may use the GPU. Those that time nothing can do so side by side.
                self._lock(card, "LOCK_EX" if markers.is_timed(item) else "LOCK_SH")
            return (yield)
        finally:
            if self._shares_home or self._holds_all:
                _give_back_memory()
            for card in held:
                self._lock(card, "LOCK_UN")

    @contextmanager
    def visiting(self, card: int | None) -> Iterator[None]:
        """Hold the GPU that a call's tensors are on, which for "cuda:0" may be another's."""
        if not self._turns or self._holds_all or card in (None, self._home):
            yield
            return
        assert card is not None
        # One lock at a time, or two workers could each wait for the other's.
        self._lock(self._home, "LOCK_UN")
        self._lock(card, "LOCK_EX")
        try:
            yield
        finally:
            self._lock(card, "LOCK_UN")
            self._lock(self._home, "LOCK_EX")

    def _lock(self, card: int, operation: str) -> None:
        _lock(self._turns[card], operation)


def _lock(descriptor: int, operation: str) -> None:
    import fcntl  # filelock has no shared locks

    fcntl.flock(descriptor, getattr(fcntl, operation))


def _is_timed_without_gpu(item: pytest.Item) -> bool:
    return markers.is_timed(item) and not markers.needs_gpu(item)


def _open(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT)


def _claim(path: Path) -> bool:
    """Lock a file for the rest of this process's life, unless another has it."""
    import fcntl

    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    return True


def _make_current(card: int) -> None:
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(card)


def _give_back_memory() -> None:
    import torch

    with suppress(RuntimeError):  # after a fault, which its test has reported
        torch.cuda.empty_cache()
