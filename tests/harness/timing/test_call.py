"""Checking, restoring, moving and describing a call's arguments, on CPU tensors."""

import dataclasses
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timed import problem_with, state_of
from torch.multiprocessing.reductions import StorageWeakRef

from perfsuite.errors import InputError
from perfsuite.gpu.inputs import describe
from perfsuite.timing.call import Call
from perfsuite.timing.check.compare import mismatch

X = torch.linspace(-3, 3, 64).reshape(8, 8)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (X.bfloat16(), X),
        (X, X.half()),
        (X.to(torch.float8_e4m3fn), X),
        ((X, {"a": [X, 3, None]}), [X, {"a": (X, 3, None)}]),
        (X.masked_fill(X > 0, -math.inf), X.masked_fill(X > 0, -math.inf)),
        (X.numpy(), X),
        (X * 1j, X * 1j),
        (X.sum() + 1, 1.0),
        (0.1 + 0.2, 0.3),
        (torch.zeros(3), torch.zeros(3)),
        (torch.empty(0), torch.empty(0)),
        (torch.arange(3), np.arange(3)),
        (10**30, 10**30),
        ("text", "text"),
    ],
)
def test_right_outputs(actual, expected):
    assert mismatch(actual, expected) is None


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (X * 1.001, X, "relative error is 0.001"),
        ((X * 1.05).bfloat16(), X.bfloat16(), "over the rtol of 0.01"),
        (X * math.nan, X, "NaN"),
        (X * math.nan, X * math.nan, "NaN"),
        (X / 0, X, "infinities"),
        (X * 1e-30, X * 0, "is wrong"),
        (X * 1j, X * -1j, "is wrong"),
        (X[:1], X[:1].expand(8, 8), "has shape [1, 8], not [8, 8]"),
        (torch.arange(10**6), torch.arange(10**6).clamp(1), "differs in 1 of"),
        ((X, {"a": -X}), (X, {"a": X}), "output[1]['a'] is wrong"),
        ((X,), (X, X), "not a sequence of 2"),
        ((X, X), X, "not a tensor"),
        (X, None, "not None"),
        (3, 4, "output is 3, not 4"),
    ],
)
def test_wrong_outputs(actual, expected, words):
    assert words in mismatch(actual, expected)


def test_rtol_replaces_the_default():
    assert mismatch(X * 1.001, X, 0.01) is None
    assert mismatch(X.bfloat16(), X, 0) is not None


def test_an_in_place_call_is_checked_after_one_application():
    def scale(x):
        x.mul_(3)

    assert problem_with(scale, X.clone(), expect=3 * X) is None
    assert "is wrong" in problem_with(scale, X.clone(), expect=9 * X)
    assert "changed none of its arguments" in problem_with(lambda x: None, X, expect=X)


def test_an_autotuners_extra_runs_do_not_spoil_the_check():
    repeats = itertools.chain([50], itertools.repeat(1))
    x = X.clone()
    assert problem_with(lambda x: x.add_(next(repeats)), x, expect=X + 1) is None


def test_a_reference_that_aliases_an_input_is_not_overwritten_into_agreement():
    x = X.clone()
    assert "is wrong" in problem_with(torch.Tensor.neg_, x, expect=x)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (lambda out: torch.testing.assert_close(out, X), "raised AssertionError"),
        (lambda out: torch.allclose(out, X), "returned False"),
        (lambda out: out == X, "returned False"),
        (lambda out: [True, torch.allclose(out, X)], "returned False"),
        (lambda out: pytest.fail("no"), "raised Failed: no"),
    ],
)
def test_a_callable_may_raise_or_return_false(check, words):
    assert words in problem_with(torch.neg, X, expect=check)


def test_a_callable_that_returns_a_figure_has_checked_nothing():
    with pytest.raises(InputError, match="must raise or return a boolean"):
        problem_with(torch.neg, X, expect=lambda out: (out - X).abs().max())


def test_a_list_that_is_overwritten_is_restored():
    seen = []
    assert problem_with(lambda x: seen.append(x[0]) or x.sort(), [2, 1], expect=[1, 2]) is None
    assert set(seen) == {2}


def test_gradients_do_not_pile_up():
    x = X.clone().requires_grad_()
    assert problem_with(lambda x: (x.sin().sum().backward(), x.grad)[1], x, expect=X.cos()) is None


@given(st.integers(0, 7), st.integers(1, 3), st.booleans(), st.booleans())
def test_moving_keeps_values_strides_aliasing_and_alignment(offset, step, transposed, inference):
    with torch.inference_mode(inference):
        base = X.clone()
        view = (base.T if transposed else base)[offset:, ::step]
    before = view.clone(), view.stride(), view.data_ptr()
    state = state_of({"base": base}, [view])
    places = set()
    for _ in range(3):
        state.mover.move()
        places.add(view.data_ptr())
        assert torch.equal(view, before[0])
        assert view.stride() == before[1]
        assert view.data_ptr() % 64 == before[2] % 64
        assert view.untyped_storage().data_ptr() == base.data_ptr()
    assert len(places - {before[2]}) == 3
    state.put_back()
    assert view.data_ptr() == before[2]


@dataclasses.dataclass
class Cache:
    keys: torch.Tensor
    counts: np.ndarray


def test_nested_inputs_are_restored_wherever_they_have_moved():
    cache, layer = Cache(X.clone(), np.zeros(3)), torch.nn.BatchNorm1d(8)

    def step(layer, state):
        state[0].counts += 1
        layer(state[0].keys.add_(1))

    call = Call(step, (layer,), {"state": [cache]}, None)
    call.first()
    for _ in range(2):
        call.state.mover.move()
        call.prepare()
        call()
        assert torch.equal(cache.keys, X + 1)
        assert (cache.counts[0], layer.num_batches_tracked) == (1, 1)
    call.state.put_back()
    assert torch.equal(cache.keys, X)
    assert (cache.counts[0], layer.num_batches_tracked) == (0, 0)


def test_a_retained_graph_survives_moving():
    x = X.clone().requires_grad_()
    y = x.exp()
    state_of(x, y).mover.move()
    assert torch.allclose(torch.autograd.grad(y.sum(), x)[0], X.exp())


def test_an_output_that_the_call_resizes_is_left_alone():
    out = torch.empty(0)
    assert problem_with(lambda x, out: torch.neg(x, out=out), X, out, expect=-X) is None


def test_inputs_are_described_by_what_decides_their_time():
    assert describe((X, X.T, 3), {"b": [True], "a": 0.5}) == (
        "float32[8,8] on cpu, float32[8,8] strides [1,8] on cpu, 3, a=0.5, b=[True]"
    )


def test_what_varies_between_runs_is_left_out(tmp_path):
    def arguments(seed):
        data = np.random.default_rng(seed).random(100).tolist()
        folder = tmp_path / str(seed)
        return object(), lambda: seed, folder, str(folder), 2**47 + seed, data, Path

    assert describe(arguments(1), {}) == describe(arguments(2), {})


def test_long_and_circular_arguments_get_short_distinct_descriptions():
    circle = [X] * 100
    circle.append(circle)
    assert len(describe((circle,), {})) <= 240
    assert describe((circle, 1), {}) != describe((circle, 2), {})


@pytest.mark.parametrize(("workspace", "held"), [(0, 30), (900, 10)])
def test_earlier_places_leave_room_for_the_calls_workspace(monkeypatch, workspace, held):
    monkeypatch.setattr("perfsuite.timing.memory.room_bytes", lambda device: 1000 * 4096)
    x = torch.zeros(10 * 4096, dtype=torch.uint8)
    state, places = state_of(x), []
    for _ in range(30):
        places.append(StorageWeakRef(x.untyped_storage()))
        state.mover.move(None, workspace * 4096)
    assert sum(not place.expired() for place in places[1:]) + 1 in (held, held + 1)
