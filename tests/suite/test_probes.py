"""Twins that differ in one thing, so that each shows what that thing costs."""

import functools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels import probes

CONFLICT_WAYS = (1, 2, 4, 8, 16, 32)


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("steps", [256])
def test_spills(perf, card, steps):
    """With too few registers, a thread's live values go to local memory and back at each step."""
    x = torch.randn(probes.RING, 2048 * current_device().sm_count, device="cuda")
    expect, work = probes.smooth_rings_ref(x, steps), probes.smooth_rings_work(x, steps)
    clean, spilled = (
        perf.measure(
            functools.partial(probes.smooth_rings, spill=name == "spilled"),
            x,
            steps,
            expect=expect,
            work=work,
            min_share=card.share(name),
            name=name,
        )
        for name in ("clean", "spilled")
    )
    if spilled.spill_bytes is not None:  # the newest cards can be beyond the disassembler
        assert clean.spill_bytes == 0 < spilled.spill_bytes
    clean.assert_faster(spilled, card.bound(18, elsewhere=1.5))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("passes", [96])
def test_bank_conflicts(perf, card, passes):
    """Lanes that read the same bank take turns, so an n-way conflict takes n times as long."""
    table = torch.randint(-1000, 1000, (probes.TABLE,), device="cuda", dtype=torch.int32)
    blocks = 8 * current_device().sm_count

    def measure(name, stride):
        args = (table, stride, passes, blocks)
        return perf.measure(
            probes.strided_sum,
            *args,
            expect=probes.strided_sum_ref(*args),
            work=probes.strided_sum_work(passes, blocks),
            min_share=card.share(name),
            name=name,
        )

    by_ways = {ways: measure(f"{ways}-way", stride=ways) for ways in CONFLICT_WAYS}
    padded = measure("padded", stride=33)
    for ways in CONFLICT_WAYS[1:]:
        by_ways[1].assert_faster(by_ways[ways], ways * card.bound(0.85, elsewhere=0.4))
    padded.assert_faster(by_ways[32], 32 * card.bound(0.85, elsewhere=0.4))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("n", [8192, 16384])
def test_transpose(perf, card, n):
    """One word of padding spreads a column of the shared tile over all 32 banks."""
    x = torch.randn(card.fit(n, 6 * 4 * n), n, device="cuda")
    expect, work = probes.transpose_ref(x), probes.transpose_work(x)
    plain, padded = (
        perf.measure(
            functools.partial(probes.transpose, padded=name == "32x33"),
            x,
            expect=expect,
            rtol=0,
            work=work,
            min_share=card.share(name),
            name=name,
        )
        for name in ("32x32", "32x33")
    )
    # Where memory is slow, as on the L4, it hides the conflicts.
    padded.assert_faster(plain, card.bound(1.45, elsewhere=0.9))


@pytest.mark.parametrize("spill", [False, True], ids=["clean", "spilled"])
def test_spills_code(codegen, target, spill):
    """The probe spills on every target, and its twin on none."""
    x = torch.empty(probes.RING, 4096, device="meta")
    code = codegen.compile(probes.smooth_rings, x, 256, kwargs={"spill": spill}, target=target.name)
    assert (code.spill_bytes > 0) == spill


def test_bank_conflicts_code(codegen, target):
    """Nothing but the banks may hold the probe back, so it must fill the SM."""
    table = torch.empty(probes.TABLE, dtype=torch.int32, device="meta")
    code = codegen.compile(probes.strided_sum, table, 32, 96, 1024, target=target.name)
    assert (code.occupancy, code.shared_bytes) == (1, table.nbytes)


@pytest.mark.parametrize("width", [32, 33], ids=["32x32", "32x33"])
def test_transpose_code(codegen, target, width):
    """The padding costs 128 bytes of shared memory, and no occupancy."""
    x = torch.empty(8192, 8192, device="meta")
    code = codegen.compile(probes.transpose, x, kwargs={"padded": width == 33}, target=target.name)
    assert (code.occupancy, code.shared_bytes) == (1, 32 * width * 4)
