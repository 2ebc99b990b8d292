"""The host link's controls, beside real copies."""

import functools

import pytest
import timed
import torch

from perfsuite.timing import host_caches, instruments

pytestmark = pytest.mark.requires_gpu

OF_THE_CARD = {"compute", "memory"}
record_of = functools.partial(timed.record_of, move=False)


def ends(size, memory="pinned"):
    on_card = torch.zeros(size, dtype=torch.uint8, device="cuda")
    return torch.zeros_like(on_card, device="cpu", pin_memory=memory == "pinned"), on_card


@pytest.mark.parametrize("memory", ["pinned", "pageable"])
@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_copy_has_the_control_of_its_own_route(memory, direction):
    source, target = ends(2**25, memory)[:: 1 if direction == "upload" else -1]
    record = record_of(lambda: target.copy_(source, non_blocking=True))
    name = f"{memory} {direction}"
    assert set(record.controls_us) == OF_THE_CARD | {name}
    assert record.link_shares == {name: 1}
    assert 1 / 3 < record.controls_us[name] / record.time_us < 3


@pytest.mark.parametrize(("size", "spin_us"), [(4, 0), (2**20, 5000)])
def test_a_small_or_minor_copy_has_none(size, spin_us):
    source, target = ends(size)
    record = record_of(lambda: (target.copy_(source, non_blocking=True), instruments.spin(spin_us)))
    assert set(record.controls_us) == OF_THE_CARD


def test_kernels_beside_a_copy_have_a_share_too():
    source, target = ends(2**25)
    record = record_of(lambda: (target.copy_(source, non_blocking=True), instruments.spin(1000)))
    assert set(record.link_shares) == {"pinned upload", "kernels"}
    assert sum(record.link_shares.values()) == pytest.approx(1, abs=0.02)


def fastest_us(fn):
    """Other users of the link only ever add time."""
    return min(min(record_of(fn).times_us) for _ in range(2))


@pytest.mark.parametrize("memory", ["pinned", "pageable"])
def test_restoring_a_download_s_target_does_not_slow_it(memory):
    target, source = ends(2**22, memory)
    source.random_(1, 255)
    restored = fastest_us(lambda: target.copy_(source, non_blocking=True))
    assert not target.any()
    target.copy_(source)  # a call that leaves it as it was has nothing restored
    assert restored < 1.4 * fastest_us(lambda: target.copy_(source, non_blocking=True))


@pytest.mark.parametrize(("memory", "count"), [("pinned", 1), ("pageable", 0)])
def test_one_core_reads_a_pinned_source_before_the_rounds(monkeypatch, memory, count):
    """Its gain shows on some hosts only, so this checks that it is done."""
    read = []
    monkeypatch.setattr(host_caches, "read_with_one_core", lambda raw: read.append(raw.data_ptr()))
    source, target = ends(2**22, memory)
    record_of(lambda: target.copy_(source, non_blocking=True))
    assert read == [source.data_ptr()] * count


def test_pinned_memory_is_restored_when_the_gpu_is_full(monkeypatch):
    def full(_):
        raise torch.OutOfMemoryError

    target, _ = ends(2**22)
    monkeypatch.setattr(torch.Tensor, "cuda", full)
    host_caches.overwrite(target, torch.ones(2**22, dtype=torch.uint8))
    assert target.all()
