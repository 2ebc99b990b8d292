"""Right calls, each beside a wrong one that differs from it as little as possible."""

import contextlib
import functools
import itertools
import threading

import numpy as np
import pytest
import torch
from timed import problem_with, record_of

BF16 = torch.bfloat16


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def timed(fn, *args, **options):
    return record_of(fn, *args, timer="host", count=2, **options)


A = randn(32, 32)


@pytest.mark.parametrize("seed", range(5))
def test_a_sum_that_cancels_is_right_unless_it_drops_terms(seed):
    x = randn(10_000, seed=seed)
    x -= x.mean()
    assert problem_with(lambda x: x.view(100, -1).sum(0).sum(), x, expect=x.sum()) is None
    assert "relative error" in problem_with(lambda x: x[:-7].sum(), x, expect=x.sum())


def test_a_sum_that_does_not_cancel_keeps_its_tolerance():
    x = A.abs()
    assert problem_with(lambda x: x.sum() * 1.00015, x, expect=x.sum())


@pytest.mark.parametrize("fill", [-500, -1e4])
def test_a_modest_mask_hides_no_error(fill):
    x, mask = (8 * A).to(BF16), torch.full((32, 32), fill, dtype=BF16).triu(1)
    assert problem_with(torch.add, x, mask, expect=x.float() + mask) is None
    assert problem_with(lambda x, mask: x / 2 + mask, x, mask, expect=x + mask)


def test_a_small_row_may_hold_noise_but_may_not_be_left_out():
    x = randn(64, 64).to(BF16)
    x[5] *= 0.01
    rows = torch.arange(64)[:, None]
    assert "[5, " in problem_with(lambda x: x * (rows != 5), x, expect=x.float())
    assert problem_with(lambda x: x + 0.003, x, expect=x.float()) is None
    x[5] *= 0.001
    assert problem_with(lambda x: x * (rows != 5), x, expect=x.float()) is None


def test_a_call_that_returns_none_may_rewrite_the_answer_but_must_write_it():
    def product(a, out, rows):
        torch.mm(a[:rows], a, out=out[:rows])

    record = timed(product, A, A @ A, 32, expect=A @ A)
    assert (record.fault, record.checked) == (None, True)
    assert "unwritten" in problem_with(product, A, A @ A, 16, expect=A @ A)


def test_a_cache_that_the_call_updates_and_returns_is_no_kept_result():
    cache, position = torch.zeros(8, 32), torch.tensor(3)

    def append(row):
        cache[position] = row
        return cache, position.add_(1)

    right = cache.index_copy(0, position[None], A[:1]), position + 1
    assert timed(append, A[0], expect=right).fault is None


def test_a_backward_pass_may_read_only_what_its_graph_saved():
    x = A.clone().requires_grad_()

    def backward(loss, x):
        loss.backward(retain_graph=True)
        return x.grad

    assert problem_with(backward, x.exp().sum(), x, expect=A.exp()) is None


def test_an_output_may_be_computed_from_a_shape_but_not_read_from_bytes():
    def encoding(x):
        return torch.linspace(0, 1, len(x)).sin()

    assert problem_with(encoding, A, expect=encoding(A)) is None
    stored = (A @ A).numpy().tobytes()
    assert "stays the same" in problem_with(
        lambda a: torch.zeros(1024) + torch.frombuffer(bytearray(stored), dtype=a.dtype), A
    )


def test_a_python_float_is_as_precise_as_the_inputs():
    x = A.abs()
    right = x.double().sum().item()
    assert problem_with(lambda x: x.sum().item(), x, expect=right) is None
    assert problem_with(lambda x: x.float().sum().item(), x.double(), expect=right)


def test_a_table_may_be_returned_beside_what_is_computed():
    table = A.cos()
    assert problem_with(lambda x: (x * table, table.clone()), A, expect=(A * table, table)) is None


def test_autocast_around_the_test_allows_16_bits():
    with torch.autocast("cpu"):
        assert problem_with(torch.mm, A, A, expect=A.double() @ A.double()) is None


@pytest.mark.parametrize("turn", [0, 1])
def test_a_call_that_is_later_wrong_every_other_time_is_found_on_either_turn(turn):
    calls = itertools.count()

    def product(a):
        count = next(calls)
        return a.clone() if count > 20 and count % 2 == turn else a @ a

    assert "went wrong" in timed(product, A, expect=A @ A, setup=int).fault


@pytest.mark.parametrize("computes", [lambda n: n < 20, lambda n: n < 20 or n % 4 == 0])
def test_a_call_that_begins_to_keep_its_result_is_found(computes):
    calls, last = itertools.count(), [None]

    def product(a):
        if computes(next(calls)):
            last[0] = a @ a
        return last[0].clone()

    assert "kept from before" in timed(product, A, expect=A @ A).fault


def test_a_call_that_reads_its_input_at_a_fixed_address_is_not_taken_for_a_kept_result():
    x = A.clone()
    fixed = torch.from_dlpack(x.detach())
    assert timed(lambda x: fixed * 2, x, expect=A * 2).fault is None


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (torch.argsort, A),
        (lambda x: x.sort().values, (A * 99).long()),
        (lambda x: (x @ x).sum().item(), A),
    ],
    ids=["ignores a scale", "integers", "a float"],
)
def test_a_result_kept_by_content_is_found(fn, x):
    local = threading.local()
    local.results = {}

    def keeping(x):
        key = x[0].sum().item()
        if key not in local.results:
            local.results[key] = fn(x)
        result = local.results[key]
        return result.clone() if isinstance(result, torch.Tensor) else result

    assert "kept from before" in problem_with(keeping, x, expect=fn(x))
    assert problem_with(fn, x, expect=fn(x)) is None


@pytest.mark.parametrize("size", [None, 8])
def test_a_memoised_function_is_invalid_unless_setup_clears_it(size):
    total = functools.lru_cache(size)(lambda n: sum(range(n)))
    assert "kept from before" in problem_with(total, 1000)
    assert problem_with(total, 1000, setup=total.cache_clear) is None
    assert problem_with({"key": 1000.5}.get, "key") is None


def test_work_that_only_a_callable_expect_sets_off_is_found():
    class Product:
        def __init__(self, a, eagerly):
            self.a = a
            if eagerly:
                self.value = a @ a

        @functools.cached_property
        def value(self):
            return self.a @ self.a

    right = A @ A
    options = {"expect": lambda result: torch.allclose(result.value, right)}
    assert "only when the result is read" in problem_with(Product, A, False, **options)
    assert problem_with(Product, A, True, **options) is None


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: {"rows": [(row @ a for row in a)]},
        lambda a: zip(a, map(torch.neg, a), strict=True),
        lambda a: itertools.starmap(torch.mm, [(a, a)]),
        contextlib.contextmanager(lambda a: (yield a @ a)),
    ],
)
def test_any_lazy_result_is_refused(fn):
    assert "would not run" in problem_with(fn, A)


def test_results_that_the_test_keeps_are_not_left_spoilt():
    kept = []
    assert timed(lambda a: kept.append(a.abs()) or kept[-1], A, expect=A.abs()).fault is None
    assert all((one >= 0).all() for one in kept)


def test_a_trial_leaves_nothing_in_a_running_maximum():
    x = -A.abs()
    largest = x.clone()
    record = timed(lambda x: torch.maximum(largest, x, out=largest), x, expect=x.clone())
    assert record.fault is None
    assert torch.equal(largest, x)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(("mode", "wrap"), [("r", torch.from_numpy), ("r+", lambda x: x)])
def test_a_mapped_file_is_never_written(tmp_path, mode, wrap):
    path, seen = tmp_path / "values", set()
    A.numpy().tofile(path)
    x = wrap(np.memmap(path, np.float32, mode))
    assert problem_with(lambda x: seen.add(path.read_bytes()) or x * 2, x, expect=x * 2) is None
    assert seen == {A.numpy().tobytes()}
