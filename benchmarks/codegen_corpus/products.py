"""The families that multiply matrices."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks.codegen_corpus.family import Family, read, start_of, widen, write


@triton.jit
def _tile(c, a, b, tile, m, n, k, one, BM, BN, BK, EDIT: tl.constexpr):
    GROUP: tl.constexpr = 1 if EDIT == "ungrouped" else 8
    first = tile // (GROUP * (n // BN)) * GROUP
    height = min(m // BM - first, GROUP)
    within = tile % (GROUP * (n // BN))
    top, left = (first + within % height) * BM, within // height * BN
    rows, columns, depths = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    if EDIT != "tma":
        a += start_of(rows, k, EDIT)[:, None] + depths[None, :]
        b += start_of(columns, k, EDIT)[None, :] + depths[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    if EDIT == "while":
        at = 0
        while at < k:
            total = tl.dot(tl.load(a + at), tl.load(b + at), total)
            at += BK
    else:
        for at in range(0, k, BK):
            if EDIT == "tma":
                x, y = a.load([top, at]), b.load([left, at]).T
            else:
                x = read(a + at, depths[None, :] < k - at, EDIT)
                y = read(b + at, depths[:, None] < k - at, EDIT)
            if EDIT == "tf32":
                x, y = x.to(tl.float32), y.to(tl.float32)
            if EDIT == "scaled_steps":
                total += tl.dot(x, y) * one
            else:
                total = tl.dot(x, y, total)
    if EDIT == "fp64":
        total = (total.to(tl.float64) * one + 1e-30).to(tl.float32)
    write(c + rows[:, None] * n + columns[None, :], total, EDIT)


@triton.jit
def gemm(
    c, a, b, m, n, k, one, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EDIT: tl.constexpr
):
    _tile(c, a, b, tl.program_id(0), m, n, k, one, BM, BN, BK, EDIT)


@triton.jit
def persistent_gemm(
    c, a, b, m, n, k, one, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EDIT: tl.constexpr
):
    tiles = (m // BM) * (n // BN)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=EDIT == "flattened"):
        _tile(c, a, b, tile, m, n, k, one, BM, BN, BK, EDIT)


def _launch_gemm(c, a, b, programs=None, **settings):
    (m, n), k = c.shape, a.shape[1]
    if settings["EDIT"] == "tma":
        a = TensorDescriptor.from_tensor(a, [settings["BM"], settings["BK"]])
        b = TensorDescriptor.from_tensor(b, [settings["BN"], settings["BK"]])
    tiles = (m // settings["BM"]) * (n // settings["BN"])
    kernel = persistent_gemm if programs else gemm
    kernel[(min(programs or tiles, tiles),)](c, a, b, m, n, k, 1.0, **settings)


@triton.jit
def attention(
    out, q, k, v, n, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, EDIT: tl.constexpr
):
    head = start_of(tl.program_id(1), n * D, EDIT)
    rows, columns, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    queries = head + rows[:, None] * D + d[None, :]
    query = tl.load(q + queries)
    peak, mass = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for at in tl.range(0, n, BN, num_stages=1 if EDIT == "unpipelined" else None):
        keys, inside = head + (at + columns)[:, None] * D + d[None, :], (at + columns)[:, None] < n
        if EDIT == "reloaded":
            query = tl.load(q + queries, volatile=True)
        scores = tl.dot(query, read(k + keys, inside, EDIT).T)
        if EDIT == "fp64":
            scores = (scores.to(tl.float64) * (1.4426950408889634 / D**0.5)).to(tl.float32)
        else:
            scores *= (1.0 if EDIT == "exp" else 1.4426950408889634) / D**0.5
        higher = tl.maximum(peak, tl.max(scores, 1))
        if EDIT == "exp":
            weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        else:
            weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        mass, peak = mass * decay + tl.sum(weights, 1), higher
        value = read(v + keys, inside, EDIT)
        if EDIT == "tf32":
            total = tl.dot(weights, value.to(tl.float32), total * decay[:, None])
        else:
            total = tl.dot(weights.to(tl.float16), value, total * decay[:, None])
    write(out + queries, total / mass[:, None], EDIT)


def _launch_attention(out, q, k, v, **settings):
    heads, n, d = q.shape
    attention[(n // settings["BM"], heads)](out, q, k, v, n, d, **settings)


@triton.jit
def gemv(
    y, w, x, k, ROWS: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, EDIT: tl.constexpr
):
    rows, depths = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, BK)
    w += start_of(rows, k, EDIT)[:, None] + depths[None, :]
    total = widen(tl.zeros((ROWS, 1 if EDIT == "reduced_each_step" else BK), tl.float32), EDIT)
    for at in tl.range(tl.program_id(1) * BK, k, tl.num_programs(1) * BK, num_stages=STAGES):
        products = widen(read(w + at, depths[None, :] < k - at, EDIT), EDIT)
        products *= widen(tl.load(x + at + depths), EDIT)[None, :]
        if EDIT == "reduced_each_step":
            total += tl.sum(products, 1, keep_dims=True)
        else:
            total += products
    write(y + rows, tl.sum(total, 1), "relaxed_atomic" if EDIT == "split_atomic" else EDIT)


def _launch_gemv(y, w, x, **settings):
    splits = 4 if settings["EDIT"] == "split_atomic" else 1
    gemv[(len(y) // settings["ROWS"], splits)](y, w, x, len(x), **settings)


GEMM = Family(
    "gemm",
    lambda d: [(4096 // d, 4096 // d), (4096 // d, 2048 // d), (4096 // d, 2048 // d)],
    lambda a, b: a @ b.T,
    _launch_gemm,
    [
        {"BM": 128, "BN": 128, "BK": 64, "num_warps": 8, "num_stages": 3, "maxnreg": None},
        {"BM": 64, "BN": 128, "BK": 32, "num_warps": 4, "num_stages": 4, "maxnreg": None},
    ],
    {
        "BM": [32, 64, 128, 256],
        "BN": [64, 128, 256],
        "BK": [32, 64, 128],
        "num_warps": [2, 4, 8],
        "num_stages": [1, 2, 3, 4],
        "maxnreg": [96],
    },
    "ungrouped masked unaligned while tma tf32 scaled_steps fp64 atomic clamped copy chunks",
)
PERSISTENT_GEMM = Family(
    "persistent_gemm",
    lambda d: [(8192 // d, 4096 // d), (8192 // d, 1024 // d), (4096 // d, 1024 // d)],
    lambda a, b: a @ b.T,
    _launch_gemm,
    [
        {"BM": 128, "BN": 256, "BK": 64, "num_warps": 8, "num_stages": 3, "programs": 132},
        {"BM": 128, "BN": 64, "BK": 64, "num_warps": 4, "num_stages": 4, "programs": 264},
    ],
    {
        "BM": [64, 128],
        "BN": [64, 128, 256],
        "BK": [32, 64],
        "num_warps": [4, 8],
        "num_stages": [1, 2, 3, 4],
        "programs": [16, 128, 132, 264, None],
    },
    "flattened tma while masked int64 scaled_steps relaxed_atomic zeroed twice",
)
ATTENTION = Family(
    "attention",
    lambda d: [(max(32 // d, 8), 2048 // d, 128)] * 4,
    lambda q, k, v: (q @ k.mT / 128**0.5).softmax(-1) @ v,
    _launch_attention,
    [
        {"BM": 128, "BN": 64, "num_warps": 8, "num_stages": 3, "maxnreg": None},
        {"BM": 64, "BN": 32, "num_warps": 4, "num_stages": 2, "maxnreg": None},
    ],
    {
        "BM": [32, 64, 128, 256],
        "BN": [32, 64, 128],
        "num_warps": [4, 8],
        "num_stages": [1, 2, 3, 4],
        "maxnreg": [128],
    },
    "exp fp64 tf32 masked unaligned unpipelined reloaded int64 atomic copy chunks",
    batched=3,
)
GEMV = Family(
    "gemv",
    lambda d: [(8192 // d,), (8192 // d, 8192), (8192,)],
    lambda w, x: w.float() @ x.float(),
    _launch_gemv,
    [
        {"ROWS": 4, "BK": 1024, "num_warps": 4, "STAGES": 1},
        {"ROWS": 32, "BK": 256, "num_warps": 8, "STAGES": 3},
    ],
    {
        "ROWS": [1, 4, 32, 256],
        "BK": [64, 256, 1024],
        "num_warps": [2, 4, 8],
        "STAGES": [1, 3],
    },
    "reduced_each_step split_atomic fp64 unaligned masked evict_first upcast small_op chunks",
)
