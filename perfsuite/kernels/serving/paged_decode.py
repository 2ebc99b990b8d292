"""Attention for one new token of each sequence, over a cache of keys and values kept in pages."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.gemm.gemm import LARGE_SHARED_BYTES
from perfsuite.kernels.quantized.low_precision import to_fp8


class Cache(NamedTuple):
    keys: Tensor  # [pages, heads, tokens a page, size]
    values: Tensor
    table: Tensor  # [sequences, most pages]: where each page of a sequence is
    lengths: Tensor  # [sequences], each 1 or more
    scales: Tensor  # float32: one for the keys, and one for the values


class _Walk(NamedTuple):
    tile: int  # tokens a step
    warps: int
    stages: int = 5  # looking up the pages takes its share, which leaves two tiles in flight


_MAX_CHUNKS_A_STEP = 128


@triton.jit
def _low_byte(pairs):  # type: ignore[no-untyped-def]
    return pairs.to(tl.int8).to(tl.float8e4nv, bitcast=True).to(tl.float16)


@triton.jit(do_not_specialize=["chunks", "most_pages"])
def _attend_to_chunk(  # type: ignore[no-untyped-def]
    q_ptr, keys_ptr, values_ptr, table_ptr, lengths_ptr, scales_ptr, means_ptr, masses_ptr,
    scale, chunk, chunks, most_pages,
    HEADS: tl.constexpr, GROUP: tl.constexpr, ROWS: tl.constexpr, SIZE: tl.constexpr,
    PAGE: tl.constexpr, TILE: tl.constexpr, FP8: tl.constexpr,
):  # fmt: skip
    # One program serves all the query heads that share a key head, which is then read once.
    head, sequence, part = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS, tl.program_id(1)
    end = tl.minimum(tl.load(lengths_ptr + sequence), (part + 1) * chunk)
    if part * chunk >= end:
        return
    rows, columns = tl.arange(0, ROWS), tl.arange(0, SIZE)[None, :]
    queries, real = tl.program_id(0) * GROUP + rows, rows < GROUP
    q = tl.load(q_ptr + queries[:, None] * SIZE + columns, mask=real[:, None], other=0.0)
    if FP8:
        q = q.to(tl.float16)  # the hardware widens FP8 to this, and not to bfloat16
    scale *= tl.load(scales_ptr)
    top = tl.full((ROWS,), -float("inf"), tl.float32)
    mass = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, SIZE), tl.float32)
    even = tl.zeros((ROWS, SIZE // 2), tl.float32)
    odd = tl.zeros((ROWS, SIZE // 2), tl.float32)
    table_ptr += sequence * most_pages
    for start in range(part * chunk, end, TILE):
        tokens = start + tl.arange(0, TILE)
        inside = tokens < end
        if PAGE % TILE == 0:  # one look-up then serves the whole tile
            page = tl.load(table_ptr + start // PAGE).to(tl.int64)
            first = ((page * HEADS + head) * PAGE + start % PAGE) * SIZE
            starts = first + tl.arange(0, TILE)[:, None] * SIZE
        else:
            pages = tl.load(table_ptr + tokens // PAGE, mask=inside, other=0).to(tl.int64)
            starts = ((pages * HEADS + head) * PAGE + tokens % PAGE)[:, None] * SIZE
        keys = tl.load(keys_ptr + starts + columns, mask=inside[:, None], other=0.0)
        if FP8:
            # ldmatrix transposes only 16-bit values, so these travel in pairs and part late.
            row_ptrs = (values_ptr + starts).to(tl.pointer_type(tl.int16))
            pair_ptrs = row_ptrs + tl.arange(0, SIZE // 2)[None, :]
            pairs = tl.load(pair_ptrs, mask=inside[:, None], other=0)
        else:
            values = tl.load(values_ptr + starts + columns, mask=inside[:, None], other=0.0)
        scores = tl.where(inside[None, :], tl.dot(q, keys.to(q.dtype).T) * scale, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        fade, shares = tl.exp2(top - higher), tl.exp2(scores - higher[:, None])
        mass = mass * fade + tl.sum(shares, 1)
        if FP8:
            even = tl.dot(shares.to(q.dtype), _low_byte(pairs), even * fade[:, None])
            odd = tl.dot(shares.to(q.dtype), _low_byte(pairs >> 8), odd * fade[:, None])
        else:
            total = tl.dot(shares.to(q.dtype), values.to(q.dtype), total * fade[:, None])
        top = higher
    if FP8:
        total = tl.interleave(even, odd)
    parts = queries.to(tl.int64) * chunks + part
    tl.store(means_ptr + parts[:, None] * SIZE + columns, total / mass[:, None], mask=real[:, None])
    tl.store(masses_ptr + parts, top + tl.log2(mass), mask=real)


@triton.jit(do_not_specialize=["chunks"])
def _join_chunks(  # type: ignore[no-untyped-def]
    means_ptr, masses_ptr, lengths_ptr, scales_ptr, out_ptr, chunk, chunks,
    HEADS: tl.constexpr, SIZE: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    query, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    used = tl.minimum(tl.cdiv(tl.load(lengths_ptr + query // HEADS), chunk), chunks)
    top, mass, total = -float("inf"), 0.0, tl.zeros((SIZE,), tl.float32)
    for start in range(0, used, STEP):
        parts = start + tl.arange(0, STEP)
        places, inside = query * chunks + parts, parts < used
        masses = tl.load(masses_ptr + places, mask=inside, other=-float("inf"))
        mean_ptrs = means_ptr + places[:, None] * SIZE + columns[None, :]
        means = tl.load(mean_ptrs, mask=inside[:, None], other=0.0)
        higher = tl.maximum(top, tl.max(masses))
        fade, shares = tl.exp2(top - higher), tl.exp2(masses - higher)
        mass = mass * fade + tl.sum(shares)
        total = total * fade + tl.sum(means * shares[:, None], 0)
        top = higher
    tl.store(out_ptr + query * SIZE + columns, total * (tl.load(scales_ptr + 1) / mass))


def decode(q: Tensor, cache: Cache, chunk: int | None = 512) -> Tensor:
    """Attend with `q`, of [sequences, heads, size].

    Splitting each sequence into chunks gives every SM work, however few or uneven they are. With
    no `chunk`, one program takes a whole sequence.
    """
    _check(q, cache)
    (sequences, query_heads, size), (_, heads, page, _) = q.shape, cache.keys.shape
    most_pages, group = cache.table.shape[1], query_heads // heads
    fp8 = cache.keys.dtype == torch.float8_e4m3fn
    if chunk is None:  # so few programs must each keep much in flight
        walk = _Walk(128 if current_device().shared_limit >= LARGE_SHARED_BYTES else 64, warps=4)
        chunk = most_pages * page
    elif chunk <= 0 or chunk % 64:
        raise ValueError(f"A chunk must be a multiple of 64 tokens, not {chunk}.")
    elif fp8:  # two warps are the fastest on Hopper, but spill on Blackwell
        walk = _Walk(64, warps=4 if current_device().has("fp4") else 2)
    else:
        walk = _Walk(16, warps=1)
    chunks = triton.cdiv(most_pages * page, chunk)
    means = q.new_empty(sequences, query_heads, chunks, size, dtype=torch.float32)
    masses = q.new_empty(sequences, query_heads, chunks, dtype=torch.float32)  # as logarithms
    _attend_to_chunk[sequences * heads, chunks](
        q.contiguous(), *cache, means, masses,
        math.log2(math.e) / math.sqrt(size), chunk, chunks, most_pages,
        heads, group, max(triton.next_power_of_2(group), 16), size, page, walk.tile, fp8,
        num_warps=walk.warps, num_stages=walk.stages,
    )  # fmt: skip
    out = q.new_empty(q.shape)
    step = min(triton.next_power_of_2(chunks), _MAX_CHUNKS_A_STEP)
    _join_chunks[(sequences * query_heads,)](
        means, masses, cache.lengths, cache.scales, out, chunk, chunks,
        query_heads, size, step, num_warps=max(step // 16, 1),
    )  # fmt: skip
    return out


def _check(q: Tensor, cache: Cache) -> None:
    (sequences, query_heads, size), (_, heads, _, key_size) = q.shape, cache.keys.shape
    if size not in (32, 64, 128) or size != key_size or query_heads % heads:
        raise ValueError(
            f"Cannot attend with {query_heads} heads of {size} to {heads} of {key_size}: the size "
            "must be 32, 64 or 128, and each key head needs as many query heads."
        )
    alike = cache.keys.shape == cache.values.shape and cache.keys.dtype == cache.values.dtype
    if not (alike and len(cache.table) == len(cache.lengths) == sequences):
        raise ValueError("The cache needs a value for each key, and a length and pages a sequence.")
    if not all(part.is_contiguous() for part in cache):
        raise ValueError("The cache must be contiguous.")


def decode_ref(q: Tensor, cache: Cache) -> Tensor:
    _, heads, page, size = cache.keys.shape
    bits = torch.uint8 if cache.keys.element_size() == 1 else cache.keys.dtype
    outputs = []
    for query, pages, length in zip(q, cache.table, cache.lengths.tolist(), strict=True):
        keys, values = (
            side.view(bits)[pages[: math.ceil(length / page)]]  # torch 2.8 cannot index FP8
            .view(side.dtype)
            .float()
            .transpose(0, 1)
            .flatten(1, 2)[:, :length]
            for side in (cache.keys, cache.values)
        )
        scores = query.float().reshape(heads, -1, size) @ keys.mT * (cache.scales[0] / size**0.5)
        outputs.append(scores.softmax(-1) @ values * cache.scales[1])
    return torch.stack(outputs).reshape(q.shape)


def decode_work(q: Tensor, cache: Cache) -> Work:
    (_, query_heads, size), (_, heads, page, _) = q.shape, cache.keys.shape
    tokens = int(cache.lengths.sum())
    return Work(
        flops=4 * tokens * query_heads * size,  # two products
        bytes=2 * tokens * heads * size * cache.keys.element_size()  # keys and values
        + tokens // page * cache.table.element_size()
        + 2 * q.nbytes,  # the queries and the output
        dtype=q.dtype,
    )


def ragged_lengths(sequences: int, longest: int) -> list[int]:
    """Lengths spread evenly up to `longest`, in a fixed shuffle. Few fill their last page."""
    ranks = torch.randperm(sequences, generator=torch.Generator().manual_seed(0)).tolist()
    return [max(longest * (rank + 1) // sequences - (7 * rank + 3) % 16, 1) for rank in ranks]


def random_cache(lengths: Sequence[int], heads: int, page: int, like: Tensor) -> Cache:
    """Fill a cache whose pages are shuffled, as after long use. `like` is a query."""
    counts = [math.ceil(length / page) for length in lengths]
    keys, values = (like.new_empty(sum(counts), heads, page, like.shape[-1]) for _ in range(2))
    owned = torch.randperm(sum(counts), dtype=torch.int32).split(counts)
    table = torch.nn.utils.rnn.pad_sequence(list(owned), batch_first=True).to(like.device)
    ones = like.new_ones(2, dtype=torch.float32)
    return Cache(keys.normal_(), values.normal_(), table, table.new_tensor(lengths), ones)


def in_fp8(cache: Cache) -> Cache:
    """Quantise to E4M3, with one scale for the keys and one for the values."""
    e4m3, sides = torch.float8_e4m3fn, (cache.keys, cache.values)
    scales = torch.stack([side.abs().amax() for side in sides]).float() / torch.finfo(e4m3).max
    keys, values = (
        to_fp8(side.float() / scale, e4m3) for side, scale in zip(sides, scales, strict=True)
    )
    return cache._replace(keys=keys, values=values, scales=cache.scales * scales)
