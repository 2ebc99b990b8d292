"""What pays in serving a model, even on an A800: none of it needs TMA or WGMMA."""

import functools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels.serving import experts, gemv, launch_bound, paged_decode, persistent

needs_bf16 = pytest.mark.requires_gpu("bf16")
# 32 query heads share 8 key heads, as in many models of about 8 billion weights.
QUERY_HEADS, KEY_HEADS, HEAD_SIZE, PAGE = 32, 8, 128, 16
EXPERTS, EXPERT_ROWS, EXPERT_DEPTH = 64, 1536, 2048


def premerge(*values):
    return pytest.param(*values, marks=pytest.mark.premerge)


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def on_meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, device="meta", dtype=dtype)


@pytest.fixture
def measure(perf, card):
    """`perf.measure`, with the least share that goes with the name."""

    def named(name, fn, *args, **options):
        return perf.measure(fn, *args, min_share=card.share(name), name=name, **options)

    return named


def linear_layer(card, tokens, rows, depth):
    weights = random(card.fit(card.past_l2(rows, 2 * depth), 8 * depth), depth)
    x = random(tokens, depth)
    return x, weights, gemv.linear_ref(x, weights), gemv.linear_work(x, weights)


@needs_bf16
@pytest.mark.ampere
@pytest.mark.parametrize(("rows", "depth"), [premerge(28672, 8192)])
def test_gemv(measure, card, rows, depth):
    """One token does two FLOPs a weight, so its product must run at the speed of HBM."""
    x, weights, expect, work = linear_layer(card, 1, rows, depth)
    measure("tuned", gemv.gemv, x, weights, expect=expect, work=work)
    measure("cublas", gemv.linear_ref, x, weights, expect=expect, work=work)


@needs_bf16
@pytest.mark.ampere
@pytest.mark.parametrize("tokens", [premerge(16)])
def test_batching(measure, card, tokens):
    """A batch reads the weights once, so its tokens cost hardly more than one."""
    x, weights, expect, work = linear_layer(card, tokens, 14336, 4096)
    gemvs = measure("gemvs", gemv.token_by_token, x, weights, expect=expect.split(1), work=work)
    tuned = measure("tuned", gemv.linear, x, weights, expect=expect, work=work)
    measure("cublas", gemv.linear_ref, x, weights, expect=expect, work=work)
    tuned.assert_faster(gemvs, tokens * card.bound(0.8, elsewhere=0.3))


@needs_bf16
@pytest.mark.ampere
@pytest.mark.parametrize("tokens", [premerge(16)])
def test_concatenated(measure, card, tokens):
    """W1 and W3 as one matrix fill the GPU once, where two products each fill and drain it."""
    hidden, depth = 1792, 4096  # one GPU's share of a layer that is split eight ways
    x, weights = random(tokens, depth), random(2 * hidden, depth)
    expect, work = gemv.linear_ref(x, weights), gemv.linear_work(x, weights)
    separate, tuned = (
        measure(
            name,
            functools.partial(gemv.gate_and_up, concatenated=name == "tuned"),
            x,
            weights,
            expect=expect.chunk(2, 1),
            work=work,
        )
        for name in ("separate", "tuned")
    )
    measure("cublas", gemv.linear_ref, x, weights, expect=expect, work=work)
    tuned.assert_faster(separate, card.bound(1.3, elsewhere=0.9))


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("layers", [premerge(16)])
def test_launch_bound(perf, card, layers):
    """Tiny kernels wait for the host. Fusing launches fewer, and a graph launches all at once."""
    x, weights = random(8, 4096, dtype=torch.float32), random(layers, 4096, dtype=torch.float32)
    expect = launch_bound.eager_step(x.double(), weights.double())
    steps = {
        "eager": launch_bound.eager_step,
        "fused": launch_bound.fused_step,
        "graph": launch_bound.graphed(launch_bound.eager_step, x, weights),
        "fused_graph": launch_bound.graphed(launch_bound.fused_step, x, weights),
    }
    # No least share: the host's speed sets these times, and no roof of the GPU's.
    options = {"work": launch_bound.step_work(x, weights), "timer": "host", "move": False}
    eager, fused, graph, fused_graph = (
        perf.measure(step, x, weights, expect=expect, name=name, **options)
        for name, step in steps.items()
    )
    assert (fused.launches, graph.launches) in ((layers, 1), (None, None))
    # The same GPU meets faster and slower hosts, so these bounds leave more room than most.
    fused.assert_faster(eager, card.bound(2.5, elsewhere=1.2))
    graph.assert_faster(eager, card.bound(3, elsewhere=1.2))
    fused_graph.assert_faster(fused, card.bound(4, elsewhere=1.2))


@needs_bf16
@pytest.mark.ampere
@pytest.mark.parametrize("tokens", [premerge(1024), 16384])
def test_experts(measure, card, tokens):
    """Most experts have too few tokens to fill the GPU. One launch runs them side by side."""
    loads = experts.uneven_loads(tokens, EXPERTS)
    x, weights = random(tokens, EXPERT_DEPTH), random(EXPERTS, EXPERT_ROWS, EXPERT_DEPTH)
    expect, work = experts.looped_ref(x, weights, loads), experts.experts_work(x, weights, loads)
    loop, _ = (
        measure(name, functools.partial(fn, loads=loads), x, weights, expect=expect, work=work)
        for name, fn in (("loop", experts.looped), ("cublas", experts.looped_ref))
    )
    on_card = torch.tensor(loads, device="cuda", dtype=torch.int32)
    tuned = measure(
        "tuned", experts.grouped, x, weights, on_card, expect=torch.cat(expect), work=work
    )
    tuned.assert_faster(loop, card.bound(2.4, h200=2.4 if tokens == 1024 else 2.1, elsewhere=0.9))


@needs_bf16
@pytest.mark.ampere
@pytest.mark.parametrize(("sequences", "longest"), [premerge(64, 4096), (4, 65536)])
def test_paged_decode(measure, card, sequences, longest):
    """Decode reads shuffled pages at the speed of HBM, if long sequences are split among the SMs.

    An FP8 cache then halves the bytes.
    """
    longest = card.fit(longest, sequences * 32 * KEY_HEADS * HEAD_SIZE)
    q = random(sequences, QUERY_HEADS, HEAD_SIZE)
    cache = paged_decode.random_cache(
        paged_decode.ragged_lengths(sequences, longest), KEY_HEADS, PAGE, q
    )
    expect, work = paged_decode.decode_ref(q, cache), paged_decode.decode_work(q, cache)
    tuned = measure("tuned", paged_decode.decode, q, cache, expect=expect, work=work)
    whole = functools.partial(paged_decode.decode, chunk=None)
    unsplit = measure("unsplit", whole, q, cache, expect=expect, work=work)
    if current_device().has("fp8"):
        cache = paged_decode.in_fp8(cache)
        options = {
            "expect": paged_decode.decode_ref(q, cache),
            "work": paged_decode.decode_work(q, cache),
        }
        fp8 = measure("fp8", paged_decode.decode, q, cache, **options)
        assert (paged_decode.decode(q, cache) - expect).norm() < 0.043 * expect.norm()
        fp8.assert_faster(tuned, card.bound(1.55, h200=1.4, elsewhere=0.9))
    h100, h200 = (0.96, 1) if sequences > 4 else (2.9, 3.1)
    tuned.assert_faster(unsplit, card.bound(h100, h200=h200, elsewhere=0.8))


@needs_bf16
@pytest.mark.ampere
@pytest.mark.parametrize(("layers", "width"), [premerge(64, 1024)])
def test_persistent(measure, card, layers, width):
    """A kernel that stays loads the next layer while it waits, where each launch starts cold.

    The device timer leaves out the gaps between launches, so this is its least gain.
    """
    x, weights = random(width, dtype=torch.float32), random(layers, width, width) * width**-0.5
    expect, work = persistent.chain_ref(x, weights), persistent.chain_work(x, weights)
    many, one = (functools.partial(persistent.chain, persistent=stays) for stays in (False, True))
    launches = measure("launches", many, x, weights, expect=expect, work=work)
    tuned = measure("tuned", one, x, weights, expect=expect, work=work)
    tuned.assert_faster(launches, card.bound(1.03, h200=1, elsewhere=0.6))


def assert_portable(code):
    """It loads 16 bytes at a time and without TMA, and does not spill."""
    assert not code.uses("tma")
    assert (code.load_width, code.spill_bytes) == (16, 0)


@pytest.mark.parametrize(("tokens", "rows"), [(1, 14336), (16, 14336), (16, 1792), (256, 1536)])
def test_linear_code(codegen, target, tokens, rows):
    """One token stays on the CUDA cores, and a batch goes to the tensor cores by cp.async."""
    x, weights = on_meta(tokens, 4096), on_meta(rows, 4096)
    code = codegen.compile(gemv.linear, x, weights, target=target.name)
    assert_portable(code)
    assert code.uses("cp_async") == (code.uses("mma_sync") or code.uses(target.mma)) == (tokens > 1)


def test_launch_bound_code(codegen, target):
    """The whole layer is one kernel."""
    x, weights = on_meta(8, 4096, dtype=torch.float32), on_meta(16, 4096, dtype=torch.float32)
    code = codegen.compile(launch_bound.fused_step, x, weights, target=target.name)
    assert_portable(code)
    assert len(code.kernels) == 1


@pytest.mark.parametrize("tokens", [1024, 16384])
def test_experts_code(codegen, target, tokens):
    """Finding its expert must not cost a program its cp.async pipeline."""
    x, weights = on_meta(tokens, EXPERT_DEPTH), on_meta(EXPERTS, EXPERT_ROWS, EXPERT_DEPTH)
    loads = on_meta(EXPERTS, dtype=torch.int32)
    code = codegen.compile(experts.grouped, x, weights, loads, target=target.name)
    assert_portable(code)
    assert code.uses("cp_async")
    assert code.uses("mma_sync") or code.uses(target.mma)


def check_decode_code(codegen, target, dtype, **options):
    pages = on_meta(8192, KEY_HEADS, PAGE, HEAD_SIZE, dtype=dtype)
    table = on_meta(64, 4096 // PAGE, dtype=torch.int32)
    lengths, scales = on_meta(64, dtype=torch.int32), on_meta(2, dtype=torch.float32)
    cache = paged_decode.Cache(pages, pages, table, lengths, scales)
    q = on_meta(64, QUERY_HEADS, HEAD_SIZE)
    code = codegen.compile(paged_decode.decode, q, cache, kwargs=options, target=target.name)
    assert_portable(code)
    assert code.uses("cp_async")
    assert code.uses("mma_sync")


@pytest.mark.parametrize("chunk", [512, None], ids=["tuned", "unsplit"])
def test_paged_decode_code(codegen, target, chunk):
    """Loads that go through the page table are still pipelined."""
    check_decode_code(codegen, target, torch.bfloat16, chunk=chunk)


def test_paged_decode_fp8_code(codegen, fp8_target):
    """An FP8 cache is widened after its loads, which stay 16 bytes wide."""
    check_decode_code(codegen, fp8_target, torch.float8_e4m3fn)


@pytest.mark.parametrize("stays", [False, True], ids=["launches", "persistent"])
def test_persistent_code(codegen, target, stays):
    """Each program holds its rows of a layer in registers, even on a GPU with few SMs."""
    x, weights = on_meta(1024, dtype=torch.float32), on_meta(64, 1024, 1024)
    options = {"persistent": stays}
    assert_portable(
        codegen.compile(persistent.chain, x, weights, kwargs=options, target=target.name)
    )
