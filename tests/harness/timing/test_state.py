"""Every sample starts from the same state, and the test finds its objects as it left them."""

import array
import collections
import dataclasses
import functools
import random
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from timed import problem_with, record_of

X = torch.linspace(-3, 3, 64).reshape(8, 8)


def timed(fn, *args, **options):
    record = record_of(fn, *args, timer="host", count=2, **options)
    assert record.fault is None
    return record


def as_argument(fn, *objects):
    return fn, *objects


def in_closure(fn, *objects):
    return (lambda: fn(*objects),)


def in_partial(fn, *objects):
    return (functools.partial(fn, *objects),)


def in_bound_method(fn, *objects):
    class Runner:
        def __init__(self):
            self.objects = objects

        def run(self):
            return fn(*self.objects)

    return (Runner().run,)


everywhere = pytest.mark.parametrize("held", [as_argument, in_closure, in_partial, in_bound_method])


@everywhere
@pytest.mark.parametrize("kind", [torch.clone, lambda x: x.numpy().copy()])
def test_an_array_is_restored_however_the_call_holds_it(held, kind):
    x, seen = kind(X), set()

    def step(x):
        seen.add(float(x.sum()))
        x += 1
        return x

    timed(*held(step, x), expect=X + 1)
    assert max(seen) < 1
    assert (x == kind(X)).all()


def test_what_a_closure_holds_is_not_part_of_the_baselines_key():
    assert timed(*in_closure(torch.neg, X)).inputs == ""


@everywhere
def test_gradients_of_a_graphs_leaves_do_not_accumulate(held):
    x, started_with = X.clone().requires_grad_(), []
    x.register_hook(lambda _: started_with.append(x.grad is None))
    timed(*held(lambda y: y.backward(X, retain_graph=True), x.sin()))
    assert set(started_with) == {True}
    assert x.grad is None


class Product(torch.autograd.Function):
    """Its backward pass writes the gradients over views that it saved."""

    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a.view(-1), b.view(-1))
        return a * b

    @staticmethod
    def backward(context, dy):
        a, b = (one.data.view_as(dy) for one in context.saved_tensors)
        da, db = dy * b, dy * a
        return a.copy_(da).clone(), b.copy_(db).clone()


def test_saved_tensors_that_the_backward_pass_overwrites_are_restored():
    a, b = X.clone().requires_grad_(), X.exp().requires_grad_()

    def backward(y, a, dy):
        y.backward(dy, retain_graph=True)
        return a.grad

    timed(backward, Product.apply(a, b), a, X, expect=X * X.exp())
    assert torch.equal(a, X)
    assert torch.equal(b, X.exp())


@everywhere
@pytest.mark.parametrize("steps_before", [0, 2])
def test_an_optimizer_neither_advances_nor_starts_afresh(held, steps_before):
    model, seen = torch.nn.Linear(8, 8), []
    optimizer = torch.optim.AdamW(model.parameters())

    def step(model, optimizer):
        seen.append(int(optimizer.state.get(model.weight, {}).get("step", 0)))
        model(X).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(steps_before):
        step(model, optimizer)
    weight = model.weight.detach().clone()
    timed(*held(step, model, optimizer))
    assert set(seen[steps_before + 1 :]) == {steps_before or 1}
    assert [int(one["step"]) for one in optimizer.state.values()] == [2, 2][:steps_before]
    assert torch.equal(model.weight, weight)


DRAWS = {
    "torch": lambda _: float(torch.rand(())),
    "python": lambda _: random.random(),
    "numpy": lambda _: np.random.rand(),
    "torch's own": lambda own: float(torch.rand((), generator=own[0])),
    "numpy's own": lambda own: own[1].random(),
}


@pytest.mark.parametrize("source", DRAWS)
def test_every_sample_draws_the_same_numbers_and_leaves_them_to_the_test(source):
    own, drawn = (torch.Generator(), np.random.default_rng()), set()
    timed(lambda: drawn.add(DRAWS[source](own)))
    assert drawn == {DRAWS[source](own)}


def test_seeded_dropout_matches_its_reference():
    torch.manual_seed(1)
    expect = F.dropout(X, 0.5)
    torch.manual_seed(1)
    assert timed(F.dropout, X, 0.5, expect=expect).checked


class Layer:
    def __init__(self):
        self.keys, self.ready = None, False

    def add(self, row):
        if not self.ready:
            self.keys, self.ready = row[:0], True
        self.keys = torch.cat([self.keys, row])
        return len(self.keys)


class LayeredCache:
    def __init__(self):
        self.layers, self.tokens = [], 0

    def add(self, row):
        if not self.layers:
            self.layers.append(Layer())
        self.tokens += 1
        assert self.layers[0].add(row) == self.tokens
        return self.tokens


class ListCache:
    __slots__ = ("rows", "tokens")

    def __init__(self):
        self.rows, self.tokens = [], 0

    def add(self, row):
        self.rows.append(row)
        self.tokens += 1
        assert len(self.rows) == self.tokens
        return self.tokens


@dataclasses.dataclass
class StaticCache:
    keys: torch.Tensor = dataclasses.field(default_factory=lambda: torch.zeros(16, 8))
    position: int = 0

    def add(self, row):
        self.keys[self.position] = row[0]
        self.position += 1
        return self.position


@everywhere
@pytest.mark.parametrize("filled", [0, 3])
@pytest.mark.parametrize("kind", [Layer, LayeredCache, ListCache, StaticCache])
def test_a_cache_has_the_same_length_in_every_sample_and_afterwards(held, kind, filled):
    cache = kind()
    for _ in range(filled):
        cache.add(X[:1])
    timed(*held(kind.add, cache, X[:1]), expect=filled + 1)
    assert cache.add(X[:1]) == filled + 1


def test_a_recurrent_state_in_a_variable_is_put_back():
    hidden = X

    def step():
        nonlocal hidden
        hidden = hidden.tanh()
        return hidden

    timed(step, expect=X.tanh())
    assert hidden is X


def test_a_list_is_emptied_only_if_the_call_reads_it():
    history, results = [], []
    timed(lambda x: history.append(x + 1) or torch.cat(history), X, expect=X + 1)
    timed(lambda x: results.append(x + 1) or x + 1, X, expect=X + 1)
    assert not history
    assert len(results) > 10


def test_what_the_first_call_sets_up_is_not_set_up_again():
    class Lazy(torch.nn.Module):
        table = last = None

        def forward(self, x):
            if self.table is None:
                built.append(1)
                self.table = X.exp()
            self.last = x * self.table
            return self.last

    built = []
    timed(Lazy(), X, expect=X * X.exp())
    assert built == [1]


GROWN = X


def grow_a_global(x):
    global GROWN
    GROWN = torch.cat([GROWN, x])
    return GROWN.sum()


def test_growth_that_cannot_be_undone_is_refused_by_name_unless_setup_undoes_it():
    assert "GROWN grows with each call" in problem_with(grow_a_global, X)
    assert len(GROWN) < 100
    reset = functools.partial(setattr, sys.modules[__name__], "GROWN", X)
    assert problem_with(grow_a_global, X, setup=reset) is None


class Output:
    def __init__(self, logits, cache):
        self.logits, self.cache, self.hook, self.lock = logits, cache, lambda: None, object()


def test_plain_objects_are_compared_by_their_fields():
    def model(x, scale=1):
        cache = LayeredCache()
        cache.add(x[:1] * scale)
        return Output(x + 1, cache)

    assert problem_with(model, X, expect=model(X)) is None
    assert "output.cache.layers[0].keys is wrong" in problem_with(model, X, expect=model(X, 2))
    assert "make expect a callable" in problem_with(object, expect=object())


def test_nested_tensors_and_other_libraries_arrays_are_compared():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__ = tensor.__dlpack__
            self.__dlpack_device__ = tensor.__dlpack_device__
            self.shape, self.dtype = tensor.shape, "float32"

        def __dlpack__(self): ...

    nested = torch.nested.nested_tensor([X[:2], X], layout=torch.jagged)
    assert problem_with(torch.sin, nested, expect=nested.sin()) is None
    assert "output[0] is wrong" in problem_with(torch.sin, nested, expect=nested.cos())
    assert problem_with(lambda x: Foreign(-x), X, expect=Foreign(-X)) is None
    assert "is wrong" in problem_with(lambda x: Foreign(-x), X, expect=X)


@pytest.mark.parametrize(
    "kind", [list, set, collections.deque, functools.partial(array.array, "i")]
)
@pytest.mark.parametrize("held", ["closure", "attribute"])
def test_a_container_that_the_call_uses_up_is_refilled(kind, held):
    items = kind(range(5))
    owner = dataclasses.make_dataclass("Owner", ["items"])(items)
    timed((lambda: items.pop()) if held == "closure" else (lambda: owner.items.pop()))
    assert sorted(items) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("start", [[], [7]])
@pytest.mark.parametrize("passed", [False, True])
def test_a_list_that_setup_refills_is_filled_once(start, passed):
    items, seen = list(start), set()

    def take(given=items):
        seen.add(len(given))
        given.pop()

    timed(take, *[items] * passed, setup=lambda: items.append(1))
    assert (seen, items) == ({len(start) + 1}, start)


def test_a_list_that_sorts_itself_is_checked_and_unsorted_again():
    items = [3, 1, 2]
    assert timed(items.sort, expect=[1, 2, 3]).checked
    assert items == [3, 1, 2]


def test_a_python_generator_that_is_passed_in_is_restored():
    timed(random.Random.random, random.Random(1), expect=random.Random(1).random())


def test_a_schedule_and_a_scaler_start_each_step_afresh():
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    scaler, rate = torch.amp.GradScaler("cpu"), optimizer.param_groups[0]["lr"]

    def step():
        loss = model(X).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        return loss

    timed(step, expect=model(X).sum())
    assert (schedule.last_epoch, optimizer.param_groups[0]["lr"]) == (0, rate)


def test_lazy_modules_and_meta_tensors_are_timed():
    assert timed(torch.nn.LazyLinear(2), X, expect=lambda y: y.shape == (8, 2)).checked
    assert timed(torch.neg, X.to("meta"), expect=lambda y: y.is_meta).checked


@pytest.mark.parametrize("change", [torch.Tensor.t_, lambda x: setattr(x, "data", x.data + 1) or x])
def test_a_tensor_that_each_call_reshapes_or_points_elsewhere_is_put_back(change):
    x = X[:4].clone()
    timed(change, x, expect=change(x.clone()))
    assert torch.equal(x, X[:4])


@pytest.mark.parametrize("first_write", [2, 30])
def test_memory_that_only_later_calls_write_is_put_back(first_write):
    weights, calls = X.clone(), []
    timed(lambda: calls.append(0) or weights.add_(int(len(calls) >= first_write)).sum())
    assert torch.equal(weights, X)


def test_a_cache_that_starts_as_no_attribute_and_a_list_of_tokens_are_put_back():
    class Cache:
        rows = None

    def decode(cache):
        cache.rows = X.clone() if cache.rows is None else torch.cat([cache.rows, X])
        request.tokens.append(7)
        return len(cache.rows), len(request.tokens)

    cache, request = Cache(), dataclasses.make_dataclass("Request", ["tokens"])([1, 2])
    timed(decode, cache, expect=(8, 3))
    assert (cache.rows, request.tokens) == (None, [1, 2])
