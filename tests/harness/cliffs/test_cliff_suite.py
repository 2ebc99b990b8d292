"""The shipped searches' strategies and builders, with the CPU's kernels in place of the GPU's."""

import random
import runpy
from types import SimpleNamespace

import pytest
import torch

from perfsuite.cliffs.shape_space import ShapeSpace
from perfsuite.kernels.attention import tuned_attention
from perfsuite.kernels.gemm import gemm
from perfsuite.plugin.cliffs.strategies import decoder
from perfsuite.plugin.project import suite_folder
from perfsuite.timing.check.compare import mismatch


@pytest.fixture
def searches(monkeypatch):
    randn = torch.randn
    monkeypatch.setattr(torch, "randn", lambda shape, device, dtype: randn(shape, dtype=dtype))
    monkeypatch.setattr(gemm, "matmul", torch.matmul)
    fused = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(tuned_attention, "forward", lambda *a: fused(*a[:3], is_causal=a[3]))
    return runpy.run_path(str(suite_folder() / "test_cliffs.py"))


@pytest.mark.parametrize(
    ("test", "arguments", "step"),
    [("test_gemm", [8], 8), ("test_cublas", [1], 1), ("test_attention", [], 1)],
)
def test_a_shipped_search_reaches_its_neighbours_and_builds_a_right_case(
    searches, test, arguments, step
):
    def measure(fn, *args, expect, work):
        return mismatch(fn(*args), expect), work.flops

    given = []
    searches[test](
        SimpleNamespace(find_cliffs=lambda *both, seconds: given.extend(both)), *arguments
    )
    shapes, build = given
    space = ShapeSpace(decoder(shapes), random.Random(0))
    shape = space.first_shapes[1]
    steps = {other.sizes[1] - shape.sizes[1] for other in space.neighbours(shape)}
    assert steps == {-step, 0, step}
    small = [shape.value._replace(**{shape.value._fields[1]: size}) for size in (8, 16)]
    (wrong, less), (_, more) = (build(measure, value) for value in small)
    assert wrong is None
    assert more > 1.9 * less
