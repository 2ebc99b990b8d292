"""The families that treat each element alone."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from benchmarks.codegen_corpus.family import Family, read, start_of, widen, write


@triton.jit
def swiglu(out, gate, up, n, BLOCK: tl.constexpr, EDIT: tl.constexpr):
    for block in range(tl.program_id(0), n // BLOCK, tl.num_programs(0)):
        places = start_of(block, BLOCK, EDIT) + tl.arange(0, BLOCK)
        values = widen(read(gate + places, places < n, EDIT), EDIT)
        values = values / (1 + tl.exp(-values))
        if EDIT != "unfused":
            values *= read(up + places, places < n, EDIT)
        write(out + places, values, EDIT)


@triton.jit
def multiply(out, factor, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, tl.load(out + places) * tl.load(factor + places))


def _launch_swiglu(out, gate, up, programs, **settings):
    blocks = len(out) // settings["BLOCK"]
    swiglu[(programs or blocks,)](out, gate, up, len(out), **settings)
    if settings["EDIT"] == "unfused":
        multiply[(blocks,)](out, up, settings["BLOCK"], num_warps=settings["num_warps"])


@triton.jit
def rope(out, x, angles, HEADS: tl.constexpr, HALF: tl.constexpr, EDIT: tl.constexpr):
    """Rotate the 32 heads of each token."""
    token, pairs = tl.program_id(0), tl.arange(0, HALF)[None, :]
    heads = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    places = start_of(token, 64 * HALF, EDIT) + heads * 2 * HALF + pairs
    angle = widen(tl.load(angles + token * HALF + pairs), EDIT)
    if EDIT == "fast_trigonometry":
        cos, sin = libdevice.fast_cosf(angle), libdevice.fast_sinf(angle)
    else:
        cos, sin = tl.cos(angle), tl.sin(angle)
    first = widen(read(x + places, heads < 32, EDIT), EDIT)
    second = widen(read(x + places + HALF, heads < 32, EDIT), EDIT)
    write(out + places, first * cos - second * sin, EDIT)
    write(out + places + HALF, second * cos + first * sin, EDIT)


def _launch_rope(out, x, angles, **settings):
    rope[(len(x), 32 // settings["HEADS"])](out, x, angles, HALF=angles.shape[-1], **settings)


def _rotated(x, angles):
    (first, second), cos, sin = x.float().chunk(2, -1), angles.float().cos(), angles.float().sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


SWIGLU = Family(
    "swiglu",
    lambda d: [(2**25 // d**2,)] * 3,
    lambda gate, up: torch.nn.functional.silu(gate.float()) * up,
    _launch_swiglu,
    [
        {"BLOCK": 1024, "num_warps": 4, "programs": None},
        {"BLOCK": 4096, "num_warps": 8, "programs": 1056},
    ],
    {
        "BLOCK": [128, 512, 1024, 4096, 16384],
        "num_warps": [1, 4, 8, 16],
        "programs": [4, 132, 1056, None],
    },
    "unfused fp64 unaligned masked int64 evict_first atomic relaxed_atomic zeroed chunks",
    batched=2,
)
ROPE = Family(
    "rope",
    lambda d: [(8192 // d, 32, 128), (8192 // d, 32, 128), (8192 // d, 1, 64)],
    _rotated,
    _launch_rope,
    [{"HEADS": 32, "num_warps": 4}, {"HEADS": 8, "num_warps": 2}],
    {"HEADS": [1, 4, 8, 32], "num_warps": [1, 2, 4, 8]},
    "fast_trigonometry fp64 unaligned int64 streaming relaxed_atomic copy small_op twice",
    batched=2,
)
