"""The families that reduce or scan rows."""

import torch
import triton
import triton.language as tl

from benchmarks.codegen_corpus.family import Family, read, start_of, widen, write


@triton.jit
def rms_norm(y, x, w, n, BLOCK: tl.constexpr, EDIT: tl.constexpr):
    start, columns = start_of(tl.program_id(0), n, EDIT), tl.arange(0, BLOCK)
    squares = widen(tl.zeros((BLOCK,), tl.float32), EDIT)
    for at in range(0, n, BLOCK):
        values = widen(read(x + start + at + columns, at + columns < n, EDIT), EDIT)
        squares += values * values
    mean = tl.sum(squares) / n + 1e-6
    if EDIT == "fp64_statistic":
        root = tl.sqrt(mean.to(tl.float64)).to(tl.float32)
    else:
        root = tl.sqrt(mean)
    for at in range(0, n, BLOCK):
        values = widen(read(x + start + at + columns, at + columns < n, EDIT), EDIT)
        values = tl.div_rn(values, root) if EDIT == "exact_division" else values * (1 / root)
        write(y + start + at + columns, values * tl.load(w + at + columns), EDIT)


@triton.jit
def rms_norm_one_pass(y, x, w, N: tl.constexpr):
    columns = tl.arange(0, N)
    values = tl.load(x + tl.program_id(0) * N + columns).to(tl.float32)
    values *= tl.rsqrt(tl.sum(values * values) / N + 1e-6)
    tl.store(y + tl.program_id(0) * N + columns, values * tl.load(w + columns))


def _launch_rms_norm(y, x, w, **settings):
    if settings["EDIT"] == "one_pass":
        rms_norm_one_pass[(len(x),)](y, x, w, len(w), num_warps=settings["num_warps"])
    else:
        rms_norm[(len(x),)](y, x, w, len(w), **settings)


@triton.jit
def cross_entropy(gradient, logits, n, BLOCK: tl.constexpr, EDIT: tl.constexpr):
    """Write the gradient of each row's loss, where row r has the label r."""
    start, columns = start_of(tl.program_id(0), n, EDIT), tl.arange(0, BLOCK)
    peak = widen(tl.full((), -1e30, tl.float32), EDIT)
    mass = widen(tl.zeros((), tl.float32), EDIT)
    if EDIT == "three_passes":
        for at in range(0, n, BLOCK):
            peak = tl.maximum(peak, tl.max(tl.load(logits + start + at + columns).to(tl.float32)))
    for at in range(0, n, BLOCK):
        values = widen(read(logits + start + at + columns, at + columns < n, EDIT), EDIT)
        higher = peak if EDIT == "three_passes" else tl.maximum(peak, tl.max(values))
        mass, peak = mass * tl.exp(peak - higher) + tl.sum(tl.exp(values - higher)), higher
    for at in range(0, n, BLOCK):
        values = widen(read(logits + start + at + columns, at + columns < n, EDIT), EDIT)
        if EDIT == "log_sum":
            shares = tl.exp(values - (peak + tl.log(mass)))
        else:
            shares = tl.exp(values - peak) / mass
        shares -= tl.where(at + columns == tl.program_id(0), 1.0, 0.0)
        write(gradient + start + at + columns, shares, EDIT)


def _cross_entropy_gradient(logits):
    gradient = logits.float().softmax(-1)
    gradient.diagonal().sub_(1)
    return gradient


@triton.jit
def softmax(y, x, rows, n, N: tl.constexpr, ROWS: tl.constexpr, EDIT: tl.constexpr):
    columns = tl.arange(0, N)[None, :]
    first, step = tl.program_id(0) * ROWS, tl.num_programs(0) * ROWS
    for row in tl.range(first, rows, step, num_stages=3 if EDIT == "pipelined" else 1):
        places = start_of(row + tl.arange(0, ROWS), n, EDIT)[:, None] + columns
        values = widen(read(x + places, columns < n, EDIT), EDIT)
        if EDIT != "unshifted":
            values -= tl.max(values, 1, keep_dims=True)
        powers = tl.exp(values)
        write(y + places, powers / tl.sum(powers, 1, keep_dims=True), EDIT)


def _launch_softmax(y, x, programs, **settings):
    rows, n = x.shape
    softmax[(programs or rows // settings["ROWS"],)](y, x, rows, n, n, **settings)


@triton.jit
def scan(y, x, rows, n, BLOCK: tl.constexpr, STAGES: tl.constexpr, EDIT: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        start, carry = start_of(row, n, EDIT), widen(tl.zeros((), tl.float32), EDIT)
        for at in tl.range(0, n, BLOCK, num_stages=STAGES):
            values = widen(read(x + start + at + columns, at + columns < n, EDIT), EDIT)
            write(y + start + at + columns, tl.cumsum(values, 0) + carry, EDIT)
            carry += tl.sum(values)


def _launch_scan(y, x, programs, **settings):
    scan[(programs or len(x),)](y, x, *x.shape, **settings)


@triton.jit
def column_sums(
    out, x, rows, n, N: tl.constexpr, ROWS: tl.constexpr, STAGES: tl.constexpr, EDIT: tl.constexpr
):
    columns = tl.arange(0, N)
    total = widen(tl.zeros((ROWS, N), tl.float32), EDIT)
    for row in tl.range(
        tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS, num_stages=STAGES
    ):
        places = start_of(row + tl.arange(0, ROWS), n, EDIT)[:, None] + columns[None, :]
        values = widen(read(x + places, columns[None, :] < n, EDIT), EDIT)
        if EDIT == "atomic_each_step":
            tl.atomic_add(out + columns, tl.sum(values, 0))
        else:
            total += values
    if EDIT == "atomic_at_end":
        tl.atomic_add(out + columns, tl.sum(total, 0))
    elif EDIT != "atomic_each_step":
        write(out + tl.program_id(0) * N + columns, tl.sum(total, 0), EDIT)


def _launch_column_sums(out, x, programs, **settings):
    atomic = "atomic" in settings["EDIT"]
    partial = out if atomic else x.new_empty(programs, len(out))
    column_sums[(programs,)](partial, x, *x.shape, len(out), **settings)
    if not atomic:
        torch.sum(partial, 0, out=out)


@triton.jit
def norm_backward(
    dx, x, dy, w, dw, rows, n, N: tl.constexpr, STAGES: tl.constexpr, EDIT: tl.constexpr
):
    columns = tl.arange(0, N)
    weight = widen(tl.load(w + columns), EDIT)
    total = widen(tl.zeros((N,), tl.float32), EDIT)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=STAGES):
        places = start_of(row, n, EDIT) + columns
        values = widen(read(x + places, columns < n, EDIT), EDIT)
        upstream = widen(read(dy + places, columns < n, EDIT), EDIT)
        if EDIT == "reloaded":
            weight = tl.load(w + columns, volatile=True).to(tl.float32)
        scale = 1 / tl.sqrt(tl.sum(values * values) / n + 1e-6)
        normed, weighted = values * scale, upstream * weight
        write(dx + places, (weighted - normed * (tl.sum(weighted * normed) / n)) * scale, EDIT)
        if EDIT == "shared_sum":
            tl.atomic_add(dw + columns, upstream * normed)
        else:
            total += upstream * normed
    if EDIT != "shared_sum":
        tl.store(dw + tl.program_id(0) * N + columns, total.to(tl.float32))


def _launch_norm_backward(dx, x, dy, w, programs, **settings):
    shared = settings["EDIT"] == "shared_sum"
    make = x.new_zeros if shared else x.new_empty
    dw = make(1 if shared else programs, len(w), dtype=torch.float32)
    norm_backward[(programs,)](dx, x, dy, w, dw, *x.shape, len(w), **settings)
    return dw if shared else dw.sum(0)


def _norm_gradient(x, dy, w):
    x, weighted = x.float(), dy.float() * w
    scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return (weighted - x * scale * (weighted * x * scale).mean(-1, keepdim=True)) * scale


RMS_NORM = Family(
    "rms_norm",
    lambda d: [(8192 // d, 8192), (8192 // d, 8192), (8192,)],
    lambda x, w: x * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w,
    _launch_rms_norm,
    [
        {"BLOCK": 8192, "num_warps": 8, "maxnreg": None},
        {"BLOCK": 1024, "num_warps": 4, "maxnreg": None},
    ],
    {"BLOCK": [256, 1024, 4096, 8192], "num_warps": [1, 4, 8, 32], "maxnreg": [32, 48]},
    "one_pass fp64 fp64_statistic exact_division unaligned masked int64 streaming relaxed_atomic "
    "upcast small_op chunks",
)
CROSS_ENTROPY = Family(
    "cross_entropy",
    lambda d: [(2048 // d, 32768)] * 2,
    _cross_entropy_gradient,
    lambda out, x, **settings: cross_entropy[(len(x),)](out, x, x.shape[1], **settings),
    [
        {"BLOCK": 32768, "num_warps": 32, "maxnreg": None},
        {"BLOCK": 4096, "num_warps": 8, "maxnreg": None},
    ],
    {"BLOCK": [1024, 4096, 16384, 32768], "num_warps": [4, 8, 16, 32], "maxnreg": [32]},
    "three_passes log_sum fp64 unaligned masked int64 evict_first upcast zeroed twice",
)
SOFTMAX = Family(
    "softmax",
    lambda d: [(16384 // d, 4096)] * 2,
    lambda x: x.float().softmax(-1),
    _launch_softmax,
    [
        {"ROWS": 1, "num_warps": 4, "programs": None, "maxnreg": None},
        {"ROWS": 2, "num_warps": 8, "programs": 528, "maxnreg": None},
    ],
    {
        "ROWS": [1, 2, 8],
        "num_warps": [1, 4, 8, 32],
        "programs": [32, 132, 528, None],
        "maxnreg": [32],
    },
    "pipelined unshifted fp64 unaligned masked int64 streaming atomic upcast chunks",
)
SCAN = Family(
    "scan",
    lambda d: [(2048 // d, 16384)] * 2,
    lambda x: x.cumsum(-1),
    _launch_scan,
    [
        {"BLOCK": 2048, "num_warps": 4, "STAGES": 1, "programs": None},
        {"BLOCK": 4096, "num_warps": 8, "STAGES": 3, "programs": 264},
    ],
    {
        "BLOCK": [256, 2048, 4096, 16384],
        "num_warps": [2, 4, 8, 16],
        "STAGES": [1, 2, 3],
        "programs": [8, 64, 264, None],
    },
    "fp64 unaligned masked clamped atomic copy chunks",
    dtype=torch.float32,
)
COLUMN_SUMS = Family(
    "column_sums",
    lambda d: [(2048,), (32768 // d, 2048)],
    lambda x: x.sum(0),
    _launch_column_sums,
    [
        {"ROWS": 1, "num_warps": 4, "STAGES": 1, "programs": 1056},
        {"ROWS": 4, "num_warps": 8, "STAGES": 3, "programs": 132},
    ],
    {
        "ROWS": [1, 4, 16],
        "num_warps": [2, 4, 8, 16],
        "STAGES": [1, 3],
        "programs": [16, 128, 132, 264, 1056],
    },
    "atomic_each_step atomic_at_end fp64 unaligned masked evict_first twice",
    dtype=torch.float32,
)
NORM_BACKWARD = Family(
    "norm_backward",
    lambda d: [(8192 // d, 4096)] * 3 + [(4096,)],
    _norm_gradient,
    _launch_norm_backward,
    [
        {"num_warps": 8, "STAGES": 1, "programs": 528, "maxnreg": None},
        {"num_warps": 16, "STAGES": 3, "programs": 132, "maxnreg": None},
    ],
    {
        "num_warps": [1, 4, 8, 16],
        "STAGES": [1, 2, 3],
        "programs": [24, 132, 264, 528],
        "maxnreg": [40, 64],
    },
    "shared_sum reloaded fp64 unaligned masked clamped copy small_op chunks",
    batched=2,
)
