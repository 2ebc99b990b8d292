"""The levels of memory. The best rate of each is the measured ceiling of its term in a roofline."""

import functools
import itertools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels.probes import hierarchy, probes

pytestmark = pytest.mark.ampere

MIB = 2**20
# Where the host puts a buffer, and who else uses the link, differ from one process to the next.
LINK_TOLERANCE = "25%"
PAST_HOST_CACHES = 512 * MIB
premerge = functools.partial(pytest.param, marks=pytest.mark.premerge)


def random_words(size):
    return torch.randint(2**31, (int(size) // 16 * 4,), device="cuda", dtype=torch.int32)


def measure_reading(perf, card, x, passes=1, name=None, cache="cold"):
    return perf.measure(
        hierarchy.sum_words,
        x,
        passes,
        expect=hierarchy.sum_words_ref(x, passes),
        work=hierarchy.sum_words_work(x, passes),
        min_share=card.share(name),
        name=name,
        cache=cache,
    )


@pytest.mark.requires_gpu
@pytest.mark.parametrize("mebibytes", [premerge(1024)])
def test_levels(perf, card, mebibytes):
    """The same number of bytes comes faster from each level that is nearer the SM."""
    size = card.fit(mebibytes, 8 * MIB) * MIB
    hbm = measure_reading(perf, card, random_words(size), name="hbm")
    resident = random_words(current_device().l2_bytes / 4)
    l2 = measure_reading(perf, card, resident, round(size / resident.nbytes), name="l2")
    table = torch.randint(-1000, 1000, (probes.TABLE,), device="cuda", dtype=torch.int32)
    blocks = 8 * current_device().sm_count
    passes = round(size / probes.strided_sum_work(1, blocks).shared_bytes)
    args = (table, 1, passes, blocks)
    shared = perf.measure(
        probes.strided_sum,
        *args,
        expect=probes.strided_sum_ref(*args),
        work=probes.strided_sum_work(passes, blocks),
        min_share=card.share("shared"),
        name="shared",
    )
    l2.assert_faster(hbm, card.bound(2.1, h200=1.7, elsewhere=1))
    shared.assert_faster(l2, card.bound(3.7, h200=3.1, elsewhere=1.2))


def measure_copy(perf, card, name, source, target, **options):
    return perf.measure(
        functools.partial(hierarchy.copy, target=target),
        source,
        expect=source,
        work=hierarchy.copy_work(source, target),
        name=name,
        **{"min_share": card.share(name)} | options,
    )


@pytest.mark.requires_gpu
@pytest.mark.parametrize("mebibytes", [512])
def test_hbm_copy(perf, card, mebibytes):
    """Reading and writing at once, as most kernels do, gets a little less than reading alone."""
    x = random_words(card.fit(mebibytes, 8 * MIB) * MIB)
    measure_copy(perf, card, None, x, torch.zeros_like(x))


def uncached(on_host):
    """Return a setup that points a tensor at the least recently read of many copies.

    The CPU copies twice as fast from its cache, where one buffer stays only if neighbours let it.
    """
    copies = itertools.cycle(on_host.repeat(PAST_HOST_CACHES // on_host.nbytes).split(len(on_host)))
    return lambda: on_host.set_(next(copies))


@pytest.mark.requires_gpu
@pytest.mark.parametrize("direction", [premerge("to_gpu"), "to_host"])
def test_host_link(perf, card, direction):
    """The copy engine reads pinned memory itself. Pageable memory goes through the CPU first."""
    values = random_words(32 * MIB)

    def measure(name, **options):
        on_host = torch.zeros_like(values, device="cpu", pin_memory=name == "pinned")
        if direction == "to_gpu":
            source, target = on_host.copy_(values), torch.zeros_like(values)
            # The host's caches sway an upload's time, so each starts from one state of them.
            options["setup"] = on_host.numpy().max if name == "pinned" else uncached(on_host)
        else:
            source, target = values, on_host
        return measure_copy(perf, card, name, source, target, move=False, **options)

    # The same GPU sits on faster and slower hosts, so these shares are the cautious ones.
    pinned = measure("pinned", min_share=0.25, tolerance=LINK_TOLERANCE)
    pageable = measure("pageable", min_share=0.01, tolerance="75%")
    pinned.assert_faster(pageable, 1.2)  # the host sets this ratio, so it is cautious on any GPU


@pytest.mark.requires_gpu
@pytest.mark.parametrize(
    "caches", [premerge(0.25), 0.5, 1, 2, premerge(8)], ids=lambda caches: f"{caches}xL2"
)
def test_working_set(perf, card, caches):
    """A benchmark that reuses a small buffer times L2, not HBM. Past L2's size the gain is gone."""
    x = random_words(caches * current_device().l2_bytes)
    cold, warm = (measure_reading(perf, card, x, name=one, cache=one) for one in ("cold", "warm"))
    if caches <= 0.25:
        warm.assert_faster(cold, card.bound(1.7, h200=1.45, elsewhere=1))
    elif caches >= 8:
        cold.assert_faster(warm, card.bound(0.9, elsewhere=0.8))


@pytest.mark.requires_gpu
@pytest.mark.parametrize("steps", [premerge(64)])
def test_item_in_a_loop(perf, card, steps):
    """Each `.item()` drains the queue, so the GPU idles while the host launches the next step."""
    rows = torch.rand(steps, 2**21, device="cuda")
    # No least share: the host's speed sets these times, and no roof of the GPU's.
    options = {"work": hierarchy.sums_work(rows), "timer": "host", "move": False}
    each, once = (
        perf.measure(fn, rows, expect=rows.sum(1).tolist(), rtol=1e-5, name=name, **options)
        for name, fn in (("each", hierarchy.sums_read_each), ("once", hierarchy.sums_read_once))
    )
    once.assert_faster(each, 1.1)


def test_reading_code(codegen, target):
    """Only 16-byte loads keep enough bytes in flight to find a level's ceiling."""
    x = torch.empty(MIB, dtype=torch.int32, device="meta")
    code = codegen.compile(hierarchy.sum_words, x, target=target.name)
    assert (code.load_width, code.spill_bytes) == (16, 0)
