"""Gaps between rounds' tensors, and moving local memory on a made-up driver."""

import enum
import weakref
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timed import state_of

from perfsuite.model.records import Facts, Kernel
from perfsuite.timing import memory
from perfsuite.timing.placement import local_memory
from perfsuite.timing.placement.gaps import Gaps

MIB, AMPLE = 2**20, 2**34
Status = enum.IntEnum("Status", "SUCCESS OUT_OF_MEMORY", start=0)


@given(st.lists(st.integers(0, 64 * MIB)))
def test_a_few_large_allocations_get_gaps_of_whole_pages(sizes):
    gaps = Gaps().before(sizes, AMPLE)
    assert len(gaps) == min(sum(size >= 10 * MIB for size in sizes), 4)
    assert all(sizes[index] >= 10 * MIB for index in gaps)
    assert all(gap >= 10 * MIB and gap % (2 * MIB) == 0 for gap in gaps.values())


def test_rounds_of_a_power_of_two_reach_most_alignments():
    gaps, end, alignments = Gaps(), 0, set()
    for _ in range(40):
        start = end + gaps.before([64 * MIB], AMPLE)[0]
        alignments.add(start % (64 * MIB))
        end = start + 64 * MIB
    assert len(alignments) > 16


def test_there_are_no_gaps_where_they_would_crowd_out_earlier_places():
    assert Gaps().before([16 * MIB] * 4, 700 * MIB) == {}


def test_a_gap_is_allocated_and_held_until_the_arguments_go_back(monkeypatch):
    made, empty = [], torch.empty

    def watched(size, **options):
        tensor = empty(size, **options)
        if size == 12345:
            made.append(weakref.ref(tensor))
        return tensor

    monkeypatch.setattr(torch, "empty", watched)
    monkeypatch.setattr(Gaps, "before", lambda self, sizes, room: {0: 12345})
    state = state_of(torch.zeros(64))
    for _ in range(3):
        state.mover.move()
    assert [gap() is not None for gap in made] == [True] * 3
    state.put_back()
    assert [gap() for gap in made] == [None] * 3


class Filler:
    device, nbytes = torch.device("cuda:0"), 264 * MIB


@pytest.mark.parametrize("tensors", [0, 1])
@pytest.mark.parametrize(("room_for", "held"), [(100, 20), (8, 8)])
def test_fillers_are_held_within_their_own_cards_room(monkeypatch, tensors, room_for, held):
    rooms = {"cpu": 2**30, "cuda": room_for * Filler.nbytes}
    monkeypatch.setattr(memory, "room_bytes", lambda device: rooms[device.type])
    state, fillers = state_of(*(torch.zeros(64) for _ in range(tensors))), []
    for _ in range(20):
        filler = Filler()
        fillers.append(weakref.ref(filler))
        state.mover.move(fillers=[filler])
    assert sum(filler() is not None for filler in fillers) == held
    assert not state.mover.short_of_memory


@pytest.mark.parametrize(
    ("used", "moves"), [({}, False), ({"spill_bytes": 4}, True), ({"stack_bytes": 32}, True)]
)
def test_local_memory_moves_for_a_kernel_that_uses_it(used, moves):
    code = SimpleNamespace(**{"spill_bytes": 0, "stack_bytes": 0} | used)
    kernels = (Kernel("unread"), Kernel("k", code=code))
    assert local_memory.should_move(Facts(kernels=kernels)) == moves


class Driver:
    CUlimit = SimpleNamespace(CU_LIMIT_STACK_SIZE=0)

    def __init__(self):
        self.stack_bytes, self.refused_sizes, self.free_bytes = 2048, (), 2**30
        self.stack_at_filling, self.cached = [], True

    def get_limit(self, which):
        return Status.SUCCESS, self.stack_bytes

    def set_limit(self, which, size):
        if size in self.refused_sizes:
            return (Status.OUT_OF_MEMORY,)
        self.stack_bytes = size
        return (Status.SUCCESS,)

    def fill(self, size, **options):
        if not self.cached:  # or torch would not ask the driver
            self.stack_at_filling.append(self.stack_bytes)
        return torch.zeros(size, dtype=torch.uint8)


@pytest.fixture
def driver(monkeypatch):
    fake = Driver()
    fake.cuCtxGetLimit, fake.cuCtxSetLimit = fake.get_limit, fake.set_limit
    monkeypatch.setattr("perfsuite.gpu.cuda_driver.api", lambda: fake)
    monkeypatch.setattr(local_memory, "_resident_threads", lambda: 100)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (fake.free_bytes, 2**30))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: setattr(fake, "cached", False))
    monkeypatch.setattr(torch, "empty", fake.fill)
    return fake


def test_the_old_place_is_filled_while_it_is_free(driver):
    (filler,) = local_memory.displace()
    assert filler.nbytes == 2048 * 100
    assert (driver.stack_at_filling, driver.stack_bytes) == ([0], 2048)


@pytest.mark.parametrize(("what", "value"), [("free_bytes", 500_000), ("refused_sizes", (0,))])
def test_it_stays_when_memory_is_short_or_the_driver_refuses(driver, what, value):
    setattr(driver, what, value)
    assert local_memory.displace() == []
    assert (driver.stack_at_filling, driver.stack_bytes) == ([], 2048)


def test_the_stack_size_is_put_back_when_filling_fails(driver, monkeypatch):
    def out_of_memory(*args, **options):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "empty", out_of_memory)
    with pytest.raises(torch.OutOfMemoryError):
        local_memory.displace()
    assert driver.stack_bytes == 2048


def test_a_stack_size_that_cannot_be_put_back_is_an_error(driver):
    driver.refused_sizes = (2048,)
    with pytest.raises(RuntimeError, match="set back to 2048 bytes: OUT_OF_MEMORY"):
        local_memory.displace()


def test_the_room_follows_torchs_allocations_without_asking_the_driver_again(monkeypatch):
    held, asked = {"reserved": 30, "allocated": 20}, []
    monkeypatch.setattr(memory, "_torch_bytes", lambda kind, device: held[kind])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: asked.append(device) or (70, 0))
    room, gpu = memory.Room(), torch.device("cuda:0")
    assert room.bytes_on(gpu) == 80
    held.update(reserved=60, allocated=55)
    assert (room.bytes_on(gpu), room.fits(11, gpu), room.fits(12, gpu)) == (45, True, False)
    assert asked == [gpu]
