"""Calls that free and gather their tensors' storage, as FSDP does."""

import itertools

import pytest
import torch
from timed import record_of

COUNT = 2**16


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.requires_gpu)])
def full(request):
    return lambda value: torch.full((COUNT,), float(value), device=request.param)


def resize(tensor, count=0):
    tensor.untyped_storage().resize_(count * tensor.itemsize)


def gather(whole, shard):
    resize(whole, COUNT)
    return whole.copy_(shard)


def assert_passes(fn, *args, **options):
    record = record_of(fn, *args, timer="host", **options)
    assert (record.fault, record.checked) == (None, "expect" in options)


@pytest.mark.parametrize("starts_freed", [False, True])
@pytest.mark.parametrize("in_setup", [False, True])
@pytest.mark.parametrize("checked", [False, True])
def test_a_call_may_free_the_inputs_that_were_gathered_for_it(
    full, starts_freed, in_setup, checked
):
    a, b, shards = full(0), full(0), (full(3), full(1))

    def gather_both():
        gather(a, shards[0])
        gather(b, shards[1])

    def step(a, b):
        if not in_setup:
            gather_both()
        result = a - b
        resize(a)
        resize(b)
        return result

    for tensor in (a, b) if starts_freed else ():
        resize(tensor)
    options = {"expect": full(2)} if checked else {}
    assert_passes(step, a, b, setup=gather_both if in_setup else None, **options)
    gather_both()
    assert torch.equal(a - b, full(2))


@pytest.mark.parametrize("starts_freed", [False, True])
def test_a_gather_may_have_its_output_freed_by_setup(full, starts_freed):
    whole = full(0)
    if starts_freed:
        resize(whole)
    assert_passes(gather, whole, full(3), setup=lambda: resize(whole), expect=full(3))


def test_what_is_left_of_a_shrunk_input_keeps_its_values(full):
    x, kept = full(1), COUNT // 2

    def step(x):
        result = x[:kept] * 2
        resize(x, kept)
        return result

    def grow():
        resize(x, COUNT)
        x[kept:] = 1

    assert_passes(step, x, setup=grow, expect=full(2)[:kept])
    grow()
    assert torch.equal(x, full(1))


@pytest.mark.parametrize("first", [2, 3, 5, 12, 40])
@pytest.mark.parametrize("count", [0, COUNT // 2, 2 * COUNT])
def test_a_later_call_may_be_the_first_to_resize(full, first, count):
    calls = itertools.count(1)

    def step(x, y):
        if x.untyped_storage().nbytes() >= x.nbytes:
            x.add_(1)
        if next(calls) >= first:
            resize(x, count)
        return y * 2

    assert_passes(step, full(1), full(1), expect=full(2))
