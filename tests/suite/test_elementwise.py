"""Memory-bound work: the time is the bytes, so the kernel that moves fewest wins."""

import pytest
import torch

from perfsuite.kernels import elementwise

M = 2**20
BF16 = pytest.param(torch.bfloat16, id="bf16", marks=pytest.mark.requires_gpu("bf16"))
FP16 = pytest.param(torch.float16, id="fp16")
FP32 = pytest.param(torch.float32, id="fp32")
# Room for the input, the reference, eager's intermediates and the timer's copies.
COPIES = 8

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script_method")  # in torch.compile


def random_rows(card, rows, width, dtype):
    row_bytes = width * dtype.itemsize
    rows = card.fit(card.past_l2(rows, row_bytes), COPIES * row_bytes)
    return torch.randn(rows, width, device="cuda", dtype=dtype)


def compiled_afresh(fn):
    torch.compiler.reset()  # or after a few shapes, torch would stop compiling and run it eagerly
    return torch.compile(fn, dynamic=False)


def against_torch(perf, card, ours, reference, *args, work):
    expect = reference(*args)
    for name, fn in (
        ("torch", reference),
        ("tuned", ours),
        ("compiled", compiled_afresh(reference)),
    ):
        perf.measure(fn, *args, expect=expect, work=work, min_share=card.share(name), name=name)


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize(
    "values",
    [pytest.param(64 * M, id="64M", marks=pytest.mark.premerge), pytest.param(128 * M, id="128M")],
)
def test_fusion(perf, card, values, dtype):
    """relu, scale and bias in one kernel cross HBM once, where eager PyTorch crosses it thrice."""
    x = random_rows(card, values // M, M, dtype).flatten()
    args = (x, 1.5, 0.25)
    expect = elementwise.relu_scale_bias_ref(*args)
    work = elementwise.relu_scale_bias_work(x)
    eager, compiled, fused = (
        perf.measure(fn, *args, expect=expect, work=work, min_share=card.share(name), name=name)
        for name, fn in (
            ("eager", elementwise.relu_scale_bias_ref),
            ("compiled", compiled_afresh(elementwise.relu_scale_bias_ref)),
            ("fused", elementwise.relu_scale_bias),
        )
    )
    fused.assert_faster(eager, card.bound(2.7, elsewhere=2))
    compiled.assert_faster(eager, card.bound(2.7, elsewhere=1.5))
    if fused.launches is not None:  # launches are counted by the profiler, which may be in use
        assert (eager.launches, compiled.launches, fused.launches) == (3, 1, 1)


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize(("rows", "width"), [(65536, 1024), (16384, 8192)])
def test_softmax(perf, card, rows, width, dtype):
    """A row stays in registers between its maximum, its sum and its division."""
    x = random_rows(card, rows, width, dtype)
    work = elementwise.softmax_work(x)
    against_torch(perf, card, elementwise.softmax, elementwise.softmax_ref, x, work=work)


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize(("rows", "width"), [(32768, 4096), (16384, 8192)])
def test_rms_norm(perf, card, rows, width, dtype):
    """A row comes from HBM once, for both its norm and its scaling."""
    x = random_rows(card, rows, width, dtype)
    weight = torch.randn_like(x[0])
    work = elementwise.rms_norm_work(x, weight)
    against_torch(perf, card, elementwise.rms_norm, elementwise.rms_norm_ref, x, weight, work=work)


@pytest.mark.requires_gpu
@pytest.mark.ampere
@pytest.mark.parametrize("dtype", [BF16, FP32])
@pytest.mark.parametrize(("tokens", "width"), [(32768, 4096)])
def test_embedding(perf, card, tokens, width, dtype):
    """Whole rows in a random order are still read at the full bandwidth."""
    table = random_rows(card, 2 * tokens, width, dtype)
    # No row twice: one that came back from L2 would make the bytes depend on the order.
    ids = torch.randperm(len(table), device="cuda")[: len(table) // 2].clone()
    work = elementwise.embedding_work(ids, table)
    ours, reference = elementwise.embedding, elementwise.embedding_ref
    against_torch(perf, card, ours, reference, ids, table, work=work)


def check_code(codegen, kernel, width, dtype, target):
    x = torch.empty(16384, width, dtype=dtype, device="meta")
    args = {
        "relu_scale_bias": (x, 1.5, 0.25),
        "softmax": (x,),
        "rms_norm": (x, x[0]),
        "embedding": (torch.empty(8192, dtype=torch.int64, device="meta"), x),
    }
    code = codegen.compile(getattr(elementwise, kernel), *args[kernel], target=target)
    assert min(code.load_width, code.store_width) >= 16
    assert code.spill_bytes == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bf16", "fp32"])
@pytest.mark.parametrize("kernel", ["relu_scale_bias", "softmax", "rms_norm", "embedding"])
def test_code(codegen, target, kernel, dtype):
    """Only 16-byte accesses keep enough bytes in flight to reach the memory's bandwidth."""
    check_code(codegen, kernel, 8192, dtype, target.name)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32], ids=["bf16", "fp16", "fp32"]
)
@pytest.mark.parametrize("width", [1024, 4096, 8192])
@pytest.mark.parametrize("kernel", ["softmax", "rms_norm", "embedding"])
def test_widths_code(codegen, kernel, width, dtype):
    """A narrow row has few values for each thread, which must still be 16 bytes."""
    check_code(codegen, kernel, width, dtype, "sm_90")
