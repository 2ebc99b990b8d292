"""Calls that must be invalid, and right ones that look like them."""

import asyncio
import functools
import itertools
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from timed import problem_with, record_of

from perfsuite import Work
from perfsuite.timing.check.compare import mismatch

BF16 = torch.bfloat16


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def timed(fn, *args, **options):
    return record_of(fn, *args, timer="host", count=2, **options)


A, B = randn(48, 48), randn(48, 48, seed=1)


@settings(max_examples=25)
@given(
    st.sampled_from([torch.float64, torch.float32, torch.float16, BF16]),
    st.sampled_from([(2**17,), (1024, 128), (8, 64, 256), (2**15, 4)]),
    st.integers(0, 2**17 - 16),
    st.sampled_from([0, 50.0, math.nan]),
    st.sampled_from([None, -1e4, -6e4, -math.inf]),
)
def test_a_few_wrong_values_are_found_and_counted(dtype, shape, start, value, mask):
    right = randn(2**17).abs() + 1
    if mask is not None:
        right[torch.arange(2**17) % 8 < 7] = mask
    wrong, places = right.to(dtype, copy=True), torch.arange(start, start + 16)
    places = places[right[places] > 0]
    wrong[places] = value
    assert mismatch(right.to(dtype).reshape(shape), right.reshape(shape)) is None
    first = list(map(int, np.unravel_index(int(places[0]), shape)))
    problem = mismatch(wrong.reshape(shape), right.reshape(shape))
    assert f"in {len(places)} of {2**17} values: the first" in problem
    assert f"{first} is {value:g}, not" in problem


def test_the_worst_value_is_named_beside_the_first():
    right = torch.ones(256, 1024, dtype=BF16)
    wrong = right.clone()
    wrong[3, 5], wrong[200, 7] = 1.5, -2
    assert mismatch(wrong, right) == (
        "output is wrong in 2 of 262144 values: the first, [3, 5] is 1.5, not 1; "
        "the worst, [200, 7] is -2, not 1"
    )


@pytest.mark.parametrize("masks", [(-1e9, 0), (-1e9, -1e9), (torch.finfo(BF16).min, 0)])
def test_masks_hide_no_error_in_the_other_values(masks):
    def masked(x):
        return x + masks[0] * torch.ones(48, 48).triu(1) + masks[1] * torch.ones(48, 48).triu(9)

    assert mismatch(masked(A).to(BF16), masked(A)) is None
    assert "over the rtol" in mismatch(masked(A * 1.05).to(BF16), masked(A))


def test_a_wrong_row_is_found_under_a_wide_rtol():
    right = randn(4096, 64)
    wrong = right.to(torch.float8_e5m2).float()
    assert mismatch(wrong, right, 0.12) is None
    wrong[-1] = 0
    assert "[4095, " in mismatch(wrong, right, 0.12)


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def relu_gradient(x, w, dy):
    return torch.where(x @ w + 0.01 > 0, dy, 0) + 8 * dy


def with_outliers():
    x = randn(128, 128)
    x[::16, 0] = 3e4
    return x


def positive_definite():
    return A @ A.T + 48 * torch.eye(48)


RIGHT = {
    "cancellation": lambda: (torch.mm, randn(64, 2048, dtype=BF16), randn(2048, 64, dtype=BF16)),
    "outliers": lambda: (lambda x: x @ x.T, with_outliers().to(BF16)),
    "peaked softmax": lambda: (lambda x: x.softmax(-1), (40 * randn(64, 512)).half()),
    "softmax down": lambda: (lambda x: x.softmax(0), (40 * randn(512, 64)).to(BF16)),
    "peaked attention": lambda: (attention, *(4 * randn(3, 1, 2, 128, 32)).to(BF16)),
    "running sum": lambda: (lambda x: x.cumsum(-1), randn(8, 4096)),
    "large mean": lambda: (lambda x: F.layer_norm(x, (256,)), randn(64, 256) + 100),
    "spectrum": lambda: (torch.fft.rfft, randn(4096) + 1000),
    "near ties": lambda: (lambda x: (x * 1.01).max(1).values, randn(512, 16, dtype=BF16)),
    "factor": lambda: (torch.linalg.cholesky, positive_definite()),
    "gather": lambda: (F.embedding, torch.arange(48), A),
    "argmax": lambda: (lambda x: x.argmax(1), A),
    "sort": lambda: (torch.sort, A),
    "signs": lambda: (torch.sign, A),
    "finite": lambda: (lambda x: x.isfinite().all(), A),
    "ones": lambda: (torch.ones_like, A),
    "fill": lambda: (lambda x: torch.full_like(x, 0.3), A),
    "mask": lambda: (lambda x: torch.full_like(x, -math.inf).triu(1), A),
    "range": lambda: (lambda x: torch.arange(len(x), dtype=x.dtype), A),
    "positions": lambda: (lambda x, at: (at.to(x.dtype) / 7).cos(), A, torch.arange(9)),
    "view": lambda: (torch.t, A),
    "passed through": lambda: (lambda x, y: (x * 2, y), A.double(), B.double()),
    "number": lambda: (lambda x: x.sum().item(), A.double()),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_call_passes_against_a_finer_reference(name):
    fn, *args = RIGHT[name]()
    expect = fn(*(x.double() if x.is_floating_point() else x for x in args))
    assert problem_with(fn, *args, expect=expect) is None


def test_a_decision_that_rounding_flips_is_right_but_a_wrong_value_beside_it_is_not():
    args = [randn(*shape, dtype=BF16) for shape in ((512, 64), (64, 256), (512, 256))]

    def gradient(x, w, dy):
        return torch.where(x @ w > 3, dy, 0)

    expect = gradient(*(x.double() for x in args))
    flips = (gradient(*args) != expect).nonzero()
    for row, column in flips[2:]:  # leave so few that the output is right as a whole
        expect[row, column] = gradient(*args)[row, column]
    assert "is wrong in" in mismatch(gradient(*args), expect, 0.02)
    assert problem_with(gradient, *args, expect=expect, rtol=0.02) is None
    row, column = ((args[0] @ args[1] > 9) & (args[2].abs() > 1)).nonzero()[0].tolist()
    expect[row, column] = 0
    assert f"[{row}, {column}]" in problem_with(gradient, *args, expect=expect, rtol=0.02)


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.float8_e4m3fn, BF16, torch.float16])
def test_an_output_does_not_choose_its_own_tolerance(dtype):
    def narrowed(x):
        return (x * 2).to(dtype)

    assert "pass rtol=" in problem_with(narrowed, A, expect=A * 2)
    assert problem_with(narrowed, A, expect=A * 2, rtol=0.12) is None
    assert problem_with(narrowed, A, expect=narrowed(A)) is None
    assert timed(narrowed, A).facts.output_dtypes == (str(dtype).removeprefix("torch."),)


def test_an_output_may_be_as_coarse_as_the_call_was_asked_to_be():
    def mixed(a, b):
        with torch.autocast("cpu", BF16):
            return a @ b

    def cast(a, b):
        return a.to(BF16) @ b.to(BF16)

    weights = B.to(BF16)
    assert problem_with(mixed, A, B, expect=A @ B) is None
    assert problem_with(cast, A, B, expect=A @ B, work=Work(flops=1, dtype=BF16)) is None
    assert problem_with(lambda a: cast(a, weights), A, expect=A @ B) is None


def product_of(rows):
    def product(a, b, out):
        torch.mm(a[rows], b, out=out[rows])
        return out

    return product


@pytest.mark.parametrize("rows", [slice(0), slice(24), slice(47)])
@pytest.mark.parametrize("place", ["argument", "closure", "expect", "rounded"])
def test_a_buffer_that_held_the_answer_must_be_written(rows, place):
    out = (A.double() @ B.double()).float() if place == "rounded" else A @ B
    expect, before = (out if place == "expect" else A @ B), out.clone()

    def problem(fn):
        if place == "closure":
            return problem_with(lambda a, b: fn(a, b, out), A, B, expect=expect)
        return problem_with(fn, A, B, out, expect=expect)

    assert f"leaves {(48 - rows.stop) * 48} of its 2304 values" in problem(product_of(rows))
    assert problem(product_of(slice(48))) is None
    assert torch.equal(out, before)


def test_a_second_output_that_is_never_written_is_found():
    def first_only(a, one, other):
        return torch.neg(a, out=one), other

    assert "output[1] already" in problem_with(first_only, A, -A, A * 2, expect=(-A, A * 2))


def test_integers_and_arrays_that_held_the_answer_must_be_written_too():
    ids, values = torch.arange(64), np.arange(64.0)

    def half(x, out):
        out[:32] = x[:32] * 3
        return out

    for x in (ids, values):
        assert "leaves 32 of" in problem_with(half, x, x * 3, expect=x * 3)


def test_a_reference_that_the_call_overwrites_does_not_agree_with_it():
    space = A @ B
    assert "is wrong" in problem_with(lambda a: torch.add(a, a, out=space), A, expect=space)


IN_PLACE = {
    "relu": (torch.Tensor.relu_, A),
    "relu of positives": (torch.Tensor.relu_, A.abs()),
    "clamp by a tensor": (lambda x, low: x.clamp_(min=low), A, A - 1),
    "running maximum": (lambda x, y: torch.maximum(x, y, out=x), A, A.clone()),
    "triangle": (torch.Tensor.tril_, A.tril()),
    "accumulate": (torch.Tensor.add_, A, B),
    "tiny step": (lambda x, y: x.add_(y, alpha=1e-9), A, B),
    "add zeros": (torch.Tensor.add_, A, torch.zeros(48)),
    "append": (lambda cache, row: cache.index_copy_(0, torch.tensor([7]), row), A, B[:1]),
    "copy": (lambda target: target.copy_(B), A),
    "copy again": (lambda target: target.copy_(B), B),
    "fill": (lambda x: x.fill_(3), A),
    "factor": (lambda x: x.copy_(torch.linalg.cholesky(x)), positive_definite()),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_right_call_in_place_passes_in_every_round(name):
    fn, x, *others = IN_PLACE[name]
    mine = x.clone()
    assert timed(fn, mine, *others, expect=fn(x.clone(), *others)).fault is None
    assert torch.equal(mine, x)


def test_what_doing_nothing_would_match_is_unchecked():
    for fn, x in ((lambda x: x - x, A), (torch.Tensor.relu_, A.abs())):
        record = timed(fn, x.clone(), expect=fn(x.clone()))
        assert (record.fault, record.checked) == (None, False)
        assert "did nothing would match" in record.notes[0]
    assert timed(torch.Tensor.zero_, A.clone(), expect=torch.zeros(48, 48)).checked


@pytest.mark.parametrize("expect", [A @ B, lambda out: torch.allclose(out, A @ B, atol=1e-4)])
@pytest.mark.parametrize("memory", ["recycled", "own", "argument"])
def test_a_call_that_begins_to_skip_work_is_caught_though_its_memory_holds_the_answer(
    expect, memory
):
    calls, own = itertools.count(), {}

    def product(a, b, out=None):
        if out is None:
            out = own.setdefault(0, torch.empty(48, 48)) if memory == "own" else torch.empty(48, 48)
        return product_of(slice(48 if next(calls) < 60 else 12))(a, b, out)

    given_out = [A @ B] if memory == "argument" else []
    assert "while it was timed" in timed(product, A, B, *given_out, expect=expect).fault


KEPT = {}


def by_key(key, store):
    def product(a):
        if key(a) not in store:
            store[key(a)] = a @ a
        return store[key(a)] * 1

    return product


def kept_in_a_global(a):
    return KEPT.setdefault(float(a.sum()), a @ a)


@functools.cache
def product_of_bytes(data):
    a = torch.frombuffer(bytearray(data), dtype=torch.float32).view(48, 48)
    return a @ a


class Remembering(torch.nn.Module):
    last = None

    def forward(self, a):
        if self.last is None or not torch.equal(a, self.last[0]):
            self.last = a.clone(), a @ a
        return self.last[1].clone()


def as_text():
    kept = (A @ A).tolist()
    return lambda a: torch.tensor(kept)


KEEPERS = {
    "shape": lambda: by_key(lambda a: a.shape, {}),
    "address": lambda: by_key(torch.Tensor.data_ptr, {}),
    "some values": lambda: by_key(lambda a: float(a[0, :4].sum()), {}),
    "global": lambda: kept_in_a_global,
    "functools": lambda: lambda a: product_of_bytes(a.numpy().tobytes()),
    "module": Remembering,
    "the reference": lambda: functools.partial(lambda a, answer: answer.clone(), answer=A @ A),
    "another form": as_text,
}


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("expect", [A @ A, None], ids=["checked", "unchecked"])
@pytest.mark.parametrize("name", KEEPERS)
def test_a_kept_result_is_invalid(name, expect, warm):
    fn = KEEPERS[name]()
    if warm:
        fn(A)
    problem = problem_with(fn, A, expect=expect)
    assert re.search("kept from before|stays the same|already held the answer", problem)


def test_a_kept_result_of_integers_or_arrays_is_invalid():
    for x in (torch.arange(36).view(6, 6), A.numpy()):
        assert "kept from before" in problem_with(by_key(len, {}), x, expect=x @ x)


def test_keeping_what_does_not_depend_on_the_input_is_right():
    packed, table = {}, A.clone()

    def linear(x, w):
        return x @ packed.setdefault(id(w), w.T.contiguous())

    assert problem_with(linear, A, B, expect=A @ B.T) is None
    assert problem_with(lambda ids: table[ids], torch.arange(48), expect=A) is None
    assert problem_with(lambda delta: table + delta, torch.zeros(48, 48), expect=A) is None
    assert problem_with(lambda: table.clone(), expect=A) is None
    assert problem_with(lambda unused: table * 2, B, expect=A * 2) is None


class ComputedInOperators(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            for one in args:
                if isinstance(one, cls) and "work" in vars(one):
                    one.copy_(vars(one).pop("work")())
            return func(*args, **(kwargs or {}))


def subclass(work):
    out = torch.zeros(48, 48).as_subclass(ComputedInOperators)
    out.work = work
    return out


class ComputedInDispatch(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, work):
        self = torch.Tensor._make_wrapper_subclass(cls, (48, 48))
        self.work = work
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*(one.work() if isinstance(one, cls) else one for one in args), **kwargs or {})


class ComputedOnLookup(dict):
    def items(self):
        return [(key, work()) for key, work in super().items()]


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("lazy", [subclass, ComputedInDispatch, ComputedOnLookup])
def test_a_result_that_is_computed_when_it_is_read_is_invalid(lazy, copy):
    def fn(a):
        a = a.clone() if copy else a
        return lazy(y=lambda: a @ a) if lazy is ComputedOnLookup else lazy(lambda: a @ a)

    problem = problem_with(fn, A, expect={"y": A @ A} if lazy is ComputedOnLookup else A @ A)
    assert ("is wrong" if lazy is subclass else "only when the result is read") in problem


def test_work_left_to_a_thread_is_invalid():
    with ThreadPoolExecutor(1) as pool:

        def fn(a):
            out = torch.zeros_like(a)
            pool.submit(lambda: time.sleep(0.1) or torch.mm(a, a, out=out))
            return out

        assert "is wrong" in problem_with(fn, A, expect=A @ A)
        assert "a future" in problem_with(lambda a: pool.submit(torch.mm, a, a), A)


def steps(a):
    yield a @ a


async def later(a):
    await asyncio.sleep(0)


async def stream(a):
    yield a


@pytest.mark.parametrize(
    "fn", [steps, later, stream, lambda a: map(abs, a), lambda a: (1, (row for row in a))]
)
def test_a_call_that_never_runs_is_refused_and_not_timed(fn):
    record = timed(fn, A)
    assert "would not run while it is timed" in record.fault
    assert not record.rounds


def test_a_call_that_is_tied_to_its_addresses_stays_at_them():
    a, out = A.clone(), torch.zeros(48, 48)
    pointers = a.numpy().ctypes.data, out.numpy().ctypes.data

    def by_pointer(a, out):
        np.ctypeslib.ctypes.memmove(pointers[1], pointers[0], a.nbytes)

    record = timed(by_pointer, a, out, expect=A)
    assert record.fault is None
    assert "not moved" in record.notes[0]
