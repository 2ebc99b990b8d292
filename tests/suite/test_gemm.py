"""Matrix products: reuse in shared memory, reuse in L2, and how the tiles are loaded."""

import functools
import itertools

import pytest
import torch

from perfsuite import current_device
from perfsuite.kernels import shapes
from perfsuite.kernels.gemm import gemm
from perfsuite.kernels.gemm.gemm import Tiling

pytestmark = pytest.mark.usefixtures("recent_triton")

BF16 = pytest.param(torch.bfloat16, id="bf16")
FP16 = pytest.param(torch.float16, id="fp16")
E4M3 = pytest.param(torch.float8_e4m3fn, id="e4m3", marks=pytest.mark.requires_gpu("fp8"))
SQUARE_TILES = {
    16: Tiling(16, 16, 64, warps=1, stages=3),
    32: Tiling(32, 32, 64, warps=2, stages=3),
    64: Tiling(64, 64, 64, warps=4, stages=3),
    128: Tiling(128, 128, 64, warps=4, stages=3),
}
UNSWIZZLED = SQUARE_TILES[128]._replace(group=1)
premerge = functools.partial(pytest.param, marks=pytest.mark.premerge)


def pipeline_tiling():
    large = current_device().shared_limit >= gemm.LARGE_SHARED_BYTES
    return Tiling(128, 256, 64, warps=8, stages=3) if large else Tiling(128, 128, 32, 4, 3)


# Each step changes one thing from the step before.
STEPS = {
    "unpipelined": lambda a, b: gemm.matmul_pointer(a, b, pipeline_tiling()._replace(stages=1)),
    "cp_async": lambda a, b: gemm.matmul_pointer(a, b, pipeline_tiling()),
    "tma": lambda a, b: gemm.matmul_tma(a, b, pipeline_tiling(), persistent=False),
    "persistent": lambda a, b: gemm.matmul_tma(a, b, pipeline_tiling()),
}
MMA_SYNC = functools.partial(gemm.matmul_pointer, tiling=SQUARE_TILES[128], mma_sync=True)


def random(rows, columns, dtype):
    if dtype == torch.int8:
        return torch.randint(-128, 128, (rows, columns), device="cuda", dtype=dtype)
    drawn = torch.bfloat16 if dtype.itemsize == 1 else dtype
    return torch.randn(rows, columns, device="cuda", dtype=drawn).to(dtype)


class Product:
    """Two matrices, and a way to time any kernel on them."""

    def __init__(self, perf, card, a, b):
        self._perf, self._card, self.a, self.b = perf, card, a, b
        self._expect = gemm.matmul_ref(a, b)

    @classmethod
    def square(cls, perf, card, n, dtype):
        return cls(perf, card, random(n, n, dtype), random(n, n, dtype))

    @classmethod
    def linear(cls, perf, card, m, n, k, dtype):
        """Both operands are dense along the depth, as a linear layer keeps them."""
        return cls(perf, card, random(m, k, dtype), random(n, k, dtype).T)

    def measure_beside_cublas(self, name="tuned"):
        """Our tiles' re-reads are in the Work, so the report names the level that binds."""
        self.measure(name.replace("tuned", "cublas"), gemm.cublas_for(self.a))
        work = gemm.matmul_work(self.a, self.b, gemm.tuned_tiling(self.a, self.b))
        return self.measure(name, gemm.matmul, work)

    def measure(self, name, fn, work=None):
        work = work or gemm.matmul_work(self.a, self.b)
        share = self._card.share(name)
        return self._perf.measure(
            fn, self.a, self.b, expect=self._expect, work=work, min_share=share, name=name
        )


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16])
@pytest.mark.parametrize("n", [premerge(4096)])
def test_tile_size(perf, card, n, dtype):
    """A tile of side b, with values of s bytes, does b/s FLOPs for each byte that it loads."""
    product = Product.square(perf, card, n, dtype)
    by_side = []
    for side, tiling in SQUARE_TILES.items():
        work = gemm.matmul_work(product.a, product.b, tiling)
        assert work.flops / work.l2_bytes == side / dtype.itemsize
        kernel = functools.partial(gemm.matmul_pointer, tiling=tiling)
        by_side.append(product.measure(f"tile{side}", kernel, work))
    for smaller, larger in itertools.pairwise(by_side):
        # A GPU with slower tensor cores meets their roof at a smaller tile.
        larger.assert_faster(smaller, card.bound(1.75, h200=1.7, elsewhere=0.7))
    by_side[-1].assert_faster(by_side[0], card.bound(11, h200=10.5, elsewhere=1.5))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16])
@pytest.mark.parametrize("n", [premerge(16384)])
def test_swizzle(perf, card, n, dtype):
    """Tiles walked in bands share their inputs in L2. It shows once a matrix is far past L2."""
    n = card.fit(n, 8 * n * dtype.itemsize)
    product = Product.square(perf, card, n, dtype)
    work = gemm.matmul_work(product.a, product.b, UNSWIZZLED)
    off, on = (
        product.measure(name, functools.partial(gemm.matmul_pointer, tiling=tiling), work)
        for name, tiling in (("off", UNSWIZZLED), ("on", SQUARE_TILES[128]))
    )
    on.assert_faster(off, card.bound(1.25, h200=1.08, elsewhere=0.9))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("n", [premerge(4096), 8192])
def test_matmul(perf, card, n, dtype):
    """Our best kernel beside cuBLAS and, where it uses TMA, beside pointer loads.

    The ratio to cuBLAS is not asserted: a faster cuBLAS must not turn an upgrade red.
    """
    product = Product.square(perf, card, n, dtype)
    tuned = product.measure_beside_cublas()
    if current_device().has("tma"):  # elsewhere, the tuned kernel is the pointer one
        pointer = product.measure("pointer", gemm.matmul_pointer)
        h100, h200 = (1.15, 1) if n > 4096 else (1, 0.96)
        tuned.assert_faster(pointer, card.bound(h100, h200=h200, elsewhere=0.7))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("n", [premerge(4096)])
def test_pipeline(perf, card, n):
    """One tile, loaded ever better: ahead of its use, then by TMA, then across the tile's end."""
    product = Product.square(perf, card, n, torch.bfloat16)
    work = gemm.matmul_work(product.a, product.b, pipeline_tiling())
    steps = list(STEPS)[: None if current_device().has("tma") else 2]
    unpipelined, cp_async, *later = (product.measure(name, STEPS[name], work) for name in steps)
    cp_async.assert_faster(unpipelined, card.bound(2.05, elsewhere=1))
    for before, after in itertools.pairwise((cp_async, *later)):
        after.assert_faster(before, card.bound(0.9, elsewhere=0.7))


@pytest.mark.requires_gpu("wgmma")
@pytest.mark.hopper
@pytest.mark.parametrize("n", [premerge(4096)])
def test_tensor_instruction(perf, card, n):
    """WGMMA reads its operands from shared memory, where mma.sync needs them in registers."""
    product = Product.square(perf, card, n, torch.bfloat16)
    mma_sync = product.measure("mma_sync", MMA_SYNC)
    wgmma = product.measure("wgmma", functools.partial(MMA_SYNC, mma_sync=False))
    wgmma.assert_faster(mma_sync, card.bound(1.35, h200=1.5, elsewhere=0.9))


@pytest.mark.requires_gpu("bf16", "tf32", "int8")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("n", [premerge(4096)])
def test_dtypes(perf, card, n):
    """Half the bits give twice the rate, but INT8 gives some back by writing 4-byte sums."""
    tf32, bf16, int8 = (
        Product.linear(perf, card, n, n, n, dtype).measure_beside_cublas(f"{name}-tuned")
        for name, dtype in (("tf32", torch.float32), ("bf16", torch.bfloat16), ("int8", torch.int8))
    )
    bf16.assert_faster(tf32, card.bound(1.75, elsewhere=1.2))
    int8.assert_faster(bf16, card.bound(1.26, h200=1.32, elsewhere=1))


@pytest.mark.requires_gpu("bf16")
@pytest.mark.ampere
@pytest.mark.hopper
@pytest.mark.parametrize("dtype", [BF16, E4M3])
@pytest.mark.parametrize(
    "shape", [premerge(name) if name == "decode-batch" else name for name in shapes.PRODUCTS]
)
def test_shapes(perf, card, shape, dtype):
    """Small squares and a model's layers fill the SMs unevenly, and with few rows HBM binds."""
    m, n, k = shapes.PRODUCTS[shape]
    Product.linear(perf, card, card.fit(m, 16 * max(n, k)), n, k, dtype).measure_beside_cublas()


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


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [(torch.float32, 4096), (torch.int8, 4096), (torch.bfloat16, 4096), (torch.bfloat16, 128)],
    ids=["tf32", "int8", "bf16", "bf16-few-rows"],
)
def test_linear_code(codegen, target, dtype, rows):
    """Every type reaches the target's tensor cores, with the weights dense along the depth."""
    weight = torch.empty(4096, 4096, dtype=dtype, device="meta")
    code = codegen.compile(gemm.matmul, weight[:rows], weight.T, target=target.name)
    assert code.uses(target.copy)
    # Triton 3.6 leaves Blackwell's INT8 to mma.sync.
    older = dtype == torch.int8 and target.mma == "tcgen05" and code.uses("mma_sync")
    assert code.uses(target.mma) or older
    assert code.spill_bytes == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=["bf16", "e4m3"])
@pytest.mark.parametrize("shape", shapes.PRODUCTS)
def test_shapes_code(codegen, shape, dtype):
    """Whichever tile a shape gets on Hopper, it is loaded by TMA and fits the registers."""
    m, n, k = shapes.PRODUCTS[shape]
    a, b = (torch.empty(rows, k, dtype=dtype, device="meta") for rows in (m, n))
    code = codegen.compile(gemm.matmul, a, b.T, target="sm_90")
    assert (code.uses("tma"), code.uses("wgmma"), code.spill_bytes) == (True, True, 0)


@pytest.mark.parametrize("dtype", [BF16])
def test_ragged_code(codegen, target, dtype):
    """Misaligned rows are copied for TMA, or else loaded a value at a time, without spills."""
    a = torch.empty(4097, 4097, dtype=dtype, device="meta")
    code = codegen.compile(gemm.matmul, a, a.T, target=target.name)
    assert code.uses(target.mma)
    assert code.uses("tma") == (target.copy == "tma")
    assert code.spill_bytes == 0


@pytest.mark.parametrize("step", ["unpipelined", "cp_async"])
def test_pipeline_code(codegen, target, step):
    """With one stage nothing is loaded ahead, so the twin really lacks the pipeline."""
    code = compile_product(codegen, target, STEPS[step])
    assert code.uses("cp_async") == (step == "cp_async")
    assert code.spill_bytes == 0


def test_tma_step_code(codegen, tma_target):
    """The TMA step leaves no load to cp.async."""
    code = compile_product(codegen, tma_target, STEPS["tma"])
    assert (code.uses("tma"), code.uses("cp_async"), code.spill_bytes) == (True, False, 0)


def test_mma_sync_code(codegen, target):
    """The twin really has the older instruction, on the targets that have a newer one too."""
    code = compile_product(codegen, target, MMA_SYNC)
    assert code.uses("mma_sync")
    assert not any(map(code.uses, ("wgmma", "tcgen05")))
