"""The serving kernels against their references, on a GPU or else under Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_kernel_properties import INTERPRETED, PLACE, halves, loops, random, runnable, sizes

from perfsuite import current_device
from perfsuite.kernels.serving import experts, gemv, launch_bound, paged_decode, persistent
from perfsuite.timing.check.compare import mismatch

few = settings(max_examples=6 if INTERPRETED else 3)
HAS_FP8 = INTERPRETED or current_device().has("fp8")


@pytest.mark.skipif(INTERPRETED or bool(current_device()), reason="they run in this process")
@pytest.mark.parametrize("topic", ["serving", "low_precision"])
def test_under_the_interpreter(topic):
    path = Path(__file__).with_name(f"test_{topic}_kernels.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qp", "no:cacheprovider", path],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout


@runnable
@loops
@few
@given(tokens=sizes(20), hidden=sizes(40), depth=sizes(300), dtype=halves)
@example(tokens=1, hidden=3, depth=4099, dtype=torch.float16)
def test_every_way_through_a_linear_layer(tokens, hidden, depth, dtype):
    x, weights = random((tokens, depth), dtype), random((2 * hidden, depth), dtype, "sliced")
    exact = gemv.linear_ref(x.double(), weights.double())
    assert mismatch(gemv.token_by_token(x[:2], weights), exact[:2].split(1)) is None
    for concatenated in (False, True):
        halves = gemv.gate_and_up(x, weights, concatenated=concatenated)
        assert mismatch(halves, exact.chunk(2, 1)) is None


@runnable
@loops
@few
@given(st.lists(st.just(0) | sizes(140), min_size=1, max_size=5).filter(any), sizes(140), halves)
@example([0, 129, 0, 1, 128, 0], 129, torch.float16)
@example([1, 65, 1, 1, 65], 16, torch.float16)  # every tile of the grid is needed
def test_grouped_experts(loads, rows, dtype):
    x, weights = random((sum(loads), 256), dtype), random((len(loads), rows, 256), dtype)
    exact = torch.cat(experts.looped_ref(x.double(), weights.double(), loads))
    assert mismatch(experts.grouped(x, weights, torch.tensor(loads, device=PLACE)), exact) is None


@given(tokens=st.integers(0, 20000), count=st.integers(1, 128))
def test_uneven_loads_place_every_token(tokens, count):
    loads = experts.uneven_loads(tokens, count)
    assert (len(loads), sum(loads)) == (count, tokens)
    assert sum(load == 0 for load in loads) >= count // 16


def test_idle_experts_cost_no_bytes():
    x, weights = torch.empty(5, 8), torch.empty(3, 4, 8)
    work = experts.experts_work(x, weights, [2, 0, 3])
    assert (work.flops, work.bytes) == (2 * 5 * 4 * 8, 4 * (2 * 4 * 8 + 5 * 8 + 5 * 4))


@runnable
@loops
@pytest.mark.parametrize("fp8", [False, True][: 1 + HAS_FP8], ids=lambda fp8: f"fp8={fp8}")
@few
@given(
    lengths=st.lists(sizes(200), min_size=1, max_size=3),
    heads=st.sampled_from([(1, 1), (2, 4), (1, 7), (1, 20)]),
    page=st.sampled_from([1, 16, 24, 128]),
    size=st.sampled_from([32, 64, 128]),
    dtype=halves,
    chunk=st.sampled_from([None, 64]),
)
@example(lengths=[1, 330, 64], heads=(1, 4), page=16, size=128, dtype=torch.float16, chunk=64)
def test_paged_decode(fp8, lengths, heads, page, size, dtype, chunk):
    key_heads, group = heads
    q = random((len(lengths), key_heads * group, size), dtype)
    cache = paged_decode.random_cache(lengths, key_heads, page, q)
    cache = paged_decode.in_fp8(cache) if fp8 else cache
    for pages, length in zip(cache.table.tolist(), lengths, strict=True):
        last, used = divmod(length - 1, page)
        for side in (cache.keys, cache.values):  # all ones is NaN, which must never be read
            side.view(torch.int8)[pages[last], :, used + 1 :] = -1
    with patch.object(paged_decode, "_MAX_CHUNKS_A_STEP", 4):  # so that joining takes steps
        ours = paged_decode.decode(q, cache, chunk)
    assert mismatch(ours, paged_decode.decode_ref(q, cache)) is None


def test_the_decode_reference_is_attention_over_the_pages_in_order():
    q, keys, values = torch.randn(1, 6, 32), torch.randn(2, 11, 32), torch.randn(2, 11, 32)
    cache = paged_decode.random_cache([11], 2, 4, q)
    for token in range(11):
        place = cache.table[0, token // 4], slice(None), token % 4
        cache.keys[place], cache.values[place] = keys[:, token], values[:, token]
    dense = torch.nn.functional.scaled_dot_product_attention(
        q[:, :, None], keys[None], values[None], enable_gqa=True
    )
    assert mismatch(paged_decode.decode_ref(q, cache), dense[:, :, 0]) is None


@runnable
@few
@given(tokens=sizes(5), width=sizes(3000), layers=sizes(4))
def test_fused_step(tokens, width, layers):
    x, weights = random((tokens, width), torch.float32), random((layers, width), torch.float32)
    exact = launch_bound.eager_step(x.double(), weights.double())
    assert mismatch(launch_bound.fused_step(x, weights), exact) is None


@pytest.mark.requires_gpu
def test_a_graph_reads_new_values_and_refuses_new_addresses():
    x, weights = random((2, 64), torch.float32), random((3, 64), torch.float32)
    replay = launch_bound.graphed(launch_bound.fused_step, x, weights)
    x.neg_()
    assert mismatch(replay(x, weights), launch_bound.eager_step(x, weights)) is None
    with pytest.raises(ValueError, match="move=False"):
        replay(x.clone(), weights)


@runnable
@loops
@pytest.mark.parametrize("stays", [False, True], ids=["launches", "persistent"])
@few
@given(layers=sizes(9), width=st.sampled_from([16, 64, 128] if INTERPRETED else [16, 256, 1024]))
def test_chain(stays, layers, width):
    x = random((1, width), torch.float32)[0]
    weights = random((layers, width, width), torch.float16) * width**-0.5
    ours = persistent.chain(x, weights, persistent=stays)
    assert mismatch(ours, persistent.chain_ref(x, weights)) is None


def test_shapes_that_do_not_fit_are_refused():
    empty = torch.empty
    cache = paged_decode.random_cache([5, 9], 2, 4, empty(32))
    for said, call in {
        "not one token": lambda: gemv.gemv(empty(2, 8), empty(4, 8)),
        "a depth that": lambda: experts.grouped(empty(3, 40), empty(2, 8, 40), empty(2)),
        "needs a load": lambda: experts.grouped(empty(3, 256), empty(2, 8, 256), empty(3)),
        "3 heads of 32 to 2": lambda: paged_decode.decode(empty(2, 3, 32), cache),
        "a length and pages": lambda: paged_decode.decode(empty(3, 2, 32), cache),
        "multiple of 64": lambda: paged_decode.decode(empty(2, 2, 32), cache, 100),
        "do not fit": lambda: launch_bound.fused_step(empty(2, 8), empty(3, 9)),
        "power of two": lambda: persistent.chain(empty(24), empty(2, 24, 24), persistent=True),
    }.items():
        with pytest.raises(ValueError, match=said):
            call()
