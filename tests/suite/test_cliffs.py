"""Searches for shapes that are far slower than their neighbours. They run only with -m cliffs."""

import functools
from typing import NamedTuple

import pytest
import torch
from hypothesis import strategies as st

from perfsuite.kernels.attention import attention, tuned_attention
from perfsuite.kernels.gemm import gemm

pytestmark = [pytest.mark.cliffs, pytest.mark.requires_gpu("bf16"), pytest.mark.usefixtures("card")]

HEADS, SECONDS = 16, 30


class Product(NamedTuple):
    m: int
    n: int
    k: int


class Heads(NamedTuple):
    batch: int
    length: int
    head_size: int
    causal: bool


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def products(multiple):
    size = st.integers(1024 // multiple, 6144 // multiple).map(lambda count: count * multiple)
    return st.builds(Product, size, size, size)


def product_case(matmul, measure, shape):
    a, b = random(shape.m, shape.k), random(shape.k, shape.n)
    return measure(matmul, a, b, expect=gemm.matmul_ref(a, b), work=gemm.matmul_work(a, b))


tuned_case = functools.partial(product_case, gemm.matmul)
cublas_case = functools.partial(product_case, gemm.cublas_matmul)
# Nearly every ragged shape has misaligned rows, which would hide the cliffs among aligned ones.
over_multiples = pytest.mark.parametrize("multiple", [8, 1], ids=["aligned", "ragged"])


@over_multiples
def test_gemm(perf, multiple):
    perf.find_cliffs(products(multiple), tuned_case, seconds=SECONDS)


@over_multiples
def test_cublas(perf, multiple):
    perf.find_cliffs(products(multiple), cublas_case, seconds=SECONDS)


def attention_case(measure, shape):
    q, k, v = (random(shape.batch, HEADS, shape.length, shape.head_size) for _ in "qkv")
    expect = attention.attention_ref(q, k, v, shape.causal)
    work = attention.attention_work(q, shape.causal)
    return measure(tuned_attention.forward, q, k, v, shape.causal, expect=expect, work=work)


@pytest.mark.usefixtures("recent_triton")
def test_attention(perf):
    lengths, head_sizes = st.integers(512, 4096), st.sampled_from([64, 128])
    shapes = st.builds(Heads, st.integers(1, 4), lengths, head_sizes, st.booleans())
    perf.find_cliffs(shapes, attention_case, seconds=SECONDS)
