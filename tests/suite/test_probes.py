"""Twins that differ in one thing, so that each shows what that thing costs."""

import functools
import itertools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels.probes import occupancy, probes

CONFLICT_WAYS = STRIDES = (1, 2, 4, 8, 16, 32)
# Shared memory a block. Past 48 KiB a kernel has to opt in.
SHARED_KIB = (8, 48, 96, 192)
REGISTER_LIMITS = ("free", "bounded", "capped")
premerge = functools.partial(pytest.param, marks=pytest.mark.premerge)


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("steps", [premerge(256)])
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
    if spilled.spill_bytes is not None:  # the newest GPUs can be beyond the disassembler
        assert clean.spill_bytes == 0 < spilled.spill_bytes
    clean.assert_faster(spilled, card.bound(18, h200=16.8, elsewhere=1.5))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("passes", [premerge(96)])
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
@pytest.mark.parametrize("n", [premerge(8192), 16384])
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
    padded.assert_faster(plain, card.bound(1.45, h200=1.75, elsewhere=0.9))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("count", [premerge(2**22, id="4M")])
def test_coalescing(perf, card, count):
    """Memory moves in whole sectors, so at a stride a warp fetches bytes that it never uses."""
    by_stride = {}
    for stride in STRIDES:
        x, name = torch.randn(count, stride, device="cuda"), f"stride{stride}"
        by_stride[stride] = perf.measure(
            occupancy.gather,
            x,
            expect=occupancy.gather_ref(x),
            rtol=0,
            work=occupancy.gather_work(x),
            min_share=card.share(name),
            name=name,
        )
    # From stride 8 on each value has a sector to itself, so only wider fetches can add to that.
    for near, far in itertools.pairwise(STRIDES[:4]):
        by_stride[near].assert_faster(by_stride[far], card.bound(1.25, elsewhere=1.05))
    by_stride[1].assert_faster(by_stride[32], card.bound(9.5, h200=8, elsewhere=3))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("blocks", [premerge(2**15, id="32K")])
def test_shared_memory_occupancy(perf, card, blocks):
    """The more shared memory a block holds, the fewer fit an SM to cover the wait for HBM."""
    x = torch.randn(blocks, occupancy.MIRRORED, device="cuda")
    by_size = [
        perf.measure(
            functools.partial(occupancy.mirror, shared_bytes=kib * 1024),
            x,
            expect=occupancy.mirror_ref(x),
            rtol=0,
            work=occupancy.mirror_work(x),
            min_share=card.share(f"{kib}KiB"),
            name=f"{kib}KiB",
        )
        for kib in SHARED_KIB
        if kib * 1024 <= current_device().shared_limit
    ]
    # Slow memory needs few blocks to keep it busy.
    by_size[0].assert_faster(by_size[-1], card.bound(2.4, h200=3, elsewhere=0.95))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("hungry_path", [premerge("rare"), "common"])
def test_register_limits(perf, card, hungry_path):
    """A limit buys occupancy with spills: a gain only if the path that spills is rare."""
    count, every = (2**25, 2**16) if hungry_path == "rare" else (2**18, 1)
    x, steps = torch.rand(count, device="cuda") + 1, 8
    x[::every] *= -1
    free, bounded, capped = (
        perf.measure(
            functools.partial(occupancy.repair, limit=limit),
            x,
            steps,
            expect=occupancy.repair_ref(x, steps),
            work=occupancy.repair_work(x, steps),
            min_share=card.share(limit),
            name=limit,
        )
        for limit in REGISTER_LIMITS
    )
    for limited in (bounded, capped):
        if hungry_path == "rare":
            limited.assert_faster(free, card.bound(2.65, h200=2.7, elsewhere=1))
        else:
            free.assert_faster(limited, card.bound(27, h200=17, elsewhere=1.2))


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


def test_coalescing_code(codegen, target):
    """Every stride runs this one kernel, whose loads are of single values."""
    x = torch.empty(2**22, 32, device="meta")
    code = codegen.compile(occupancy.gather, x, target=target.name)
    assert (code.occupancy, code.load_width) == (1, 4)


def test_shared_memory_occupancy_code(codegen, target):
    """The same code fills the SM with small blocks, and holds one or two that have opted in."""
    x = torch.empty(1024, occupancy.MIRRORED, device="meta")
    small, large = (
        codegen.compile(
            functools.partial(occupancy.mirror, shared_bytes=kib * 1024),
            x,
            target=target.name,
            name=f"{kib}KiB",
        )
        for kib in (8, 96)
    )
    assert (small.occupancy, large.shared_bytes) == (1, 96 * 1024)
    assert large.occupancy <= 0.25


def test_register_limits_code(codegen, target):
    """Each tighter limit spills more, and fits more blocks on an SM."""
    x = torch.empty(4096, device="meta")
    free, bounded, capped = (
        codegen.compile(
            occupancy.repair, x, 8, kwargs={"limit": limit}, target=target.name, name=limit
        )
        for limit in REGISTER_LIMITS
    )
    assert 0 == free.spill_bytes < bounded.spill_bytes < capped.spill_bytes
    assert free.occupancy < bounded.occupancy < capped.occupancy
