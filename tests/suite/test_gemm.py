"""Matrix products: reuse in shared memory, reuse in L2, and how the tiles are loaded."""

import functools
import itertools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels import gemm
from perfsuite.kernels.gemm import Tiling

BF16 = pytest.param(torch.bfloat16, id="bf16")
FP16 = pytest.param(torch.float16, id="fp16")
SQUARE_TILES = {
    16: Tiling(16, 16, 64, warps=1, stages=3),
    32: Tiling(32, 32, 64, warps=2, stages=3),
    64: Tiling(64, 64, 64, warps=4, stages=3),
    128: Tiling(128, 128, 64, warps=4, stages=3),
}
UNSWIZZLED = SQUARE_TILES[128]._replace(group=1)


class Product:
    """Two random square matrices, and a way to time any kernel on them."""

    def __init__(self, perf, card, n, dtype):
        self._perf, self._card = perf, card
        self.a, self.b = (torch.randn(n, n, device="cuda", dtype=dtype) for _ in range(2))
        self._expect = gemm.matmul_ref(self.a, self.b)

    def measure(self, name, fn, work=None):
        work = work or gemm.matmul_work(self.a, self.b)
        share = self._card.share(name)
        return self._perf.measure(
            fn, self.a, self.b, expect=self._expect, work=work, min_share=share, name=name
        )


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16])
@pytest.mark.parametrize("n", [4096])
def test_tile_size(perf, card, n, dtype):
    """A tile of side b, with values of s bytes, does b/s FLOPs for each byte that it loads."""
    product = Product(perf, card, n, dtype)
    by_side = []
    for side, tiling in SQUARE_TILES.items():
        work = gemm.matmul_work(product.a, product.b, tiling)
        assert work.flops / work.l2_bytes == side / dtype.itemsize
        kernel = functools.partial(gemm.matmul_pointer, tiling=tiling)
        by_side.append(product.measure(f"tile{side}", kernel, work))
    for smaller, larger in itertools.pairwise(by_side):
        # A card with slower tensor cores meets their roof at a smaller tile.
        larger.assert_faster(smaller, card.bound(1.75, elsewhere=0.7))
    by_side[-1].assert_faster(by_side[0], card.bound(11, elsewhere=1.5))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16])
@pytest.mark.parametrize("n", [16384])
def test_swizzle(perf, card, n, dtype):
    """Tiles walked in bands share their inputs in L2. It shows once a matrix is far past L2."""
    n = card.fit(n, 8 * n * dtype.itemsize)
    product = Product(perf, card, n, dtype)
    off, on = (
        product.measure(name, functools.partial(gemm.matmul_pointer, tiling=tiling))
        for name, tiling in (("off", UNSWIZZLED), ("on", SQUARE_TILES[128]))
    )
    on.assert_faster(off, card.bound(1.25, elsewhere=0.9))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("n", [4096, 8192])
def test_matmul(perf, card, n, dtype):
    """Our best kernel beside cuBLAS and, where it uses TMA, beside pointer loads.

    The ratio to cuBLAS is not asserted: a faster cuBLAS must not turn an upgrade red.
    """
    product = Product(perf, card, n, dtype)
    product.measure("cublas", torch.matmul)
    tuned = product.measure("tuned", gemm.matmul)
    if current_device().has("tma"):  # elsewhere, the tuned kernel is the pointer one
        pointer = product.measure("pointer", gemm.matmul_pointer)
        tuned.assert_faster(pointer, card.bound(1.15 if n > 4096 else 1, elsewhere=0.7))


def compile_product(codegen, target, fn, dtype=torch.bfloat16):
    a = torch.empty(4096, 4096, dtype=dtype, device="meta")
    return codegen.compile(fn, a, a, target=target.name)


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_tuned_code(codegen, target, dtype):
    """The tuned kernel takes each target's best way to load tiles and to multiply them."""
    code = compile_product(codegen, target, gemm.matmul, dtype)
    assert code.uses(target.copy)
    assert code.uses(target.mma)
    assert code.spill_bytes == 0


@pytest.mark.parametrize(
    "tiling",
    [*SQUARE_TILES.values(), UNSWIZZLED],
    ids=[*(f"tile{side}" for side in SQUARE_TILES), "unswizzled"],
)
def test_pointer_code(codegen, target, tiling):
    """Pointer loads become a cp.async pipeline. The newer tensor instructions need 64 rows."""
    code = compile_product(codegen, target, functools.partial(gemm.matmul_pointer, tiling=tiling))
    assert code.uses("cp_async")
    assert code.uses(target.mma if tiling.m >= 64 else "mma_sync")
    assert (code.load_width, code.spill_bytes) == (16, 0)
