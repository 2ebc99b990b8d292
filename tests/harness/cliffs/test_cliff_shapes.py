"""Getting nearby shapes out of a strategy, and writing shapes as Python."""

import collections
import dataclasses
import enum
import random
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.cliffs.shape_space import ShapeSpace
from perfsuite.cliffs.shapes import lies_between, shape_of
from perfsuite.errors import InputError
from perfsuite.plugin.cliffs.reproducer import CaseWriter
from perfsuite.plugin.cliffs.strategies import decoder

Pair = collections.namedtuple("Pair", "rows causal")


class Layout(enum.IntEnum):
    ROWS = 1
    COLUMNS = 2


@dataclasses.dataclass(kw_only=True, repr=False)
class Tile:
    size: object
    label: object
    derived: int = dataclasses.field(init=False, default=7)


def space_of(strategy, seed=0):
    return ShapeSpace(decoder(strategy), random.Random(seed))


@st.composite
def dependent(draw):
    rows = draw(st.integers(300, 4000))
    return rows, draw(st.integers(300, rows))


N = st.integers(256, 8192)
# Each strategy, some sizes that it can give, and the sizes next to those.
WAYS = {
    "plain": (N, (3000,), {(2999,), (3001,)}),
    "offset": (st.integers(2000, 2100), (2100,), {(2099,)}),
    "mapped": (st.integers(32, 1024).map(lambda n: 8 * n), (3000,), {(2992,), (3008,)}),
    "filtered": (N.filter(lambda n: n % 8 == 0), (3000,), {(2992,), (3008,)}),
    "listed": (st.sampled_from(range(128, 8192, 128)), (3072,), {(2944,), (3200,)}),
    "powers": (st.integers(4, 14).map(lambda power: 2**power), (1024,), {(512,), (2048,)}),
    "tied": (N.map(lambda n: (n, 4 * n)), (500, 2000), {(499, 1996), (501, 2004)}),
    "labelled": (st.builds(Pair, N, st.booleans()), (3000,), {(2999,), (3001,)}),
    "dictionary": (
        st.fixed_dictionaries(
            {"n": N, "dtype": st.sampled_from([torch.half, torch.float]), "k": N}
        ),
        (700, 5000),
        {(699, 5000), (701, 5000), (700, 4999), (700, 5001)},
    ),
    "dependent": (dependent(), (3000, 700), {(2999, 700), (3001, 700), (3000, 699), (3000, 701)}),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_shape_is_reached_and_so_are_those_next_to_it(way):
    strategy, goal, nearest = WAYS[way]
    space = space_of(strategy)
    reached = [space.toward(start, goal) for start in space.first_shapes[1:11]]
    arrived = [shape for shape in reached if shape.sizes == goal]
    assert len(arrived) >= 5
    assert nearest <= {other.sizes for other in space.neighbours(arrived[0])}


def test_no_shape_is_made_up():
    def allowed(pair):
        return pair[0] % 3 == 0 and pair[0] * pair[1] <= 10**7

    space, draw = space_of(st.tuples(N, N).filter(allowed)), random.Random(0)
    for one, other in zip(space.first_shapes[:8], space.first_shapes[8:], strict=False):
        middle = next(space.between(one, other))
        assert lies_between(middle, one, other)
        wild = space.toward(one, [draw.randint(-9000, 9000), draw.randint(0, 20000)])
        for shape in (middle, wild, *space.neighbours(one)):
            assert allowed(shape.value)
            assert all(256 <= size <= 8192 for size in shape.sizes)


def test_a_list_in_no_order_has_shapes_between_too():
    space = space_of(st.sampled_from([2056, 512, 2040, 9000, 2048]))
    by_size = {shape.value: shape for shape in space.first_shapes}
    assert {shape.value for shape in space.between(by_size[2040], by_size[2056])} == {2048}
    assert not list(space.between(by_size[2040], by_size[2048]))


def test_labels_are_not_sizes():
    shape = shape_of({"n": np.int64(5), "on": True, "layout": Layout.ROWS, "p": 0.5, "k": [6]})
    assert shape.sizes == (6, 5)
    assert shape_of(Pair(5, True)).kind == shape_of(Pair(6, True)).kind
    assert shape_of(Pair(5, True)).kind != shape_of(Pair(5, False)).kind


def test_a_builder_may_take_its_shape_apart():
    label = object()
    shape = shape_of({"n": [1, 2], "label": label})
    shape.fresh_value()["n"].clear()
    assert shape.fresh_value() == {"n": [1, 2], "label": label}


@pytest.mark.parametrize(
    ("strategy", "complaint"),
    [
        (range(8), "must be a Hypothesis strategy"),
        (st.integers(min_value=1), "bound each one"),
        (st.booleans(), "no whole number"),
        (st.integers(9, 1), "gives no shape"),
        (N.filter(lambda n: n is None), "gave no shape in"),
        (N.map(np.zeros), "cannot hold a ndarray"),
    ],
)
def test_a_strategy_that_cannot_be_searched_is_refused(strategy, complaint):
    with pytest.raises(InputError, match=complaint):
        space_of(strategy)


LEAVES = st.one_of(
    st.integers(-9, 2**33),
    st.text(max_size=4),
    st.floats(allow_nan=False),
    st.sampled_from(
        [None, True, Layout.COLUMNS, torch.bfloat16, torch.Size([2, 3]), torch.relu, np.float32]
    ),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.lists(inner, max_size=2).map(tuple),
        st.dictionaries(st.text(max_size=2), inner, max_size=2),
        st.builds(Pair, inner, inner),
        st.builds(Tile, size=inner, label=inner),
    ),
    max_leaves=5,
)


@given(VALUES, st.booleans())
def test_a_written_shape_reads_back_with_or_without_the_names_it_needs(value, sees_names):
    seen = []
    names = dict(globals()) if sees_names else {}
    names |= {"build": lambda measure, shape: seen.append(shape), "sys": sys}
    names["perf"] = collections.namedtuple("Perf", "measure")(None)
    exec("frame = sys._getframe()", names)
    lines = CaseWriter(None, names["frame"]).measuring(shape_of(value))
    assert all(line.isprintable() for line in lines)
    assert len(lines) == 1 or not sees_names
    exec("\n".join(lines), names)
    assert seen == [value]
