"""Rings of shared-memory slots, which one warp fills by TMA while warpgroups read them.

This is Gluon, Triton's lower-level language, for Hopper. Both ends count the blocks that have gone
through a ring, and that count gives the slot and the phase of its barriers.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import torch
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from perfsuite.kernels.attention import named_barriers

GROUP_ROWS = gl.constexpr(64)  # what one WGMMA covers
# A thread's registers in each warpgroup that multiplies, and last in the one that only loads.
_REGISTERS = {1: (232, 40), 2: (240, 240, 24), 3: (160, 160, 160, 32)}

# Newer releases of Triton have renamed these.
_tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
sync_warpgroup = getattr(gl, "barrier", None) or gl.thread_barrier

_ELEMENTS = {
    torch.float32: gl.float32,
    torch.float16: gl.float16,
    torch.bfloat16: gl.bfloat16,
    torch.float8_e4m3fn: gl.float8e4nv,
}


class Ring(NamedTuple):
    buffers: Any  # one for each tensor that a slot holds a block of
    full: Any  # an mbarrier for each slot
    free: Any  # the number of the first slot's named barrier
    threads: Any  # of the readers and the loader


def launch(groups: int) -> dict[str, int]:
    """Return the options of a kernel in which that many warpgroups multiply."""
    return {"num_warps": 4, "maxnreg": sum(_REGISTERS[groups]) // (groups + 1)}


@gluon.constexpr_function
def worker_warps(groups):  # type: ignore[no-untyped-def]
    """The first warpgroup is the kernel's own, so these are the others and the loader."""
    return [4] * (groups - 1) + [1]


@gluon.constexpr_function
def worker_registers(groups, spared=0):  # type: ignore[no-untyped-def]
    """Each warpgroup that multiplies may spare some for the loader."""
    *others, loader = _REGISTERS[groups][1:]
    return [*(count - spared for count in others), loader + groups * spared]


def blocks_of(x: Tensor, block: Sequence[int]) -> Any:
    """Describe a tensor to TMA, with the swizzle that WGMMA reads without bank conflicts."""
    layout = gl.NVMMASharedLayout.get_default_for(list(block), _ELEMENTS[x.dtype])
    return TensorDescriptor.from_tensor(x, list(block), layout)


def rows_of(x: Tensor, rows: SupportsIndex) -> Any:
    """Describe a contiguous [batch, heads, length, size] tensor, by blocks of one head's rows."""
    return blocks_of(x.view(-1, *x.shape[2:]), [1, operator.index(rows), x.shape[3]])


@gluon.constexpr_function
def product_layout(columns, depth=16):  # type: ignore[no-untyped-def]
    """How one warpgroup's registers hold the result of a WGMMA."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, depth])


@gluon.constexpr_function
def depth_of(dtype):  # type: ignore[no-untyped-def]
    """Return how many of these one WGMMA sums over, which is 32 bytes of them."""
    return 256 // dtype.primitive_bitwidth


@gluon.constexpr_function
def _stacked(count, shape):  # type: ignore[no-untyped-def]
    return [count, *shape]


@gluon.jit
def buffers_for(source, COUNT: gl.constexpr):  # type: ignore[no-untyped-def]
    return gl.allocate_shared_memory(
        source.dtype, _stacked(COUNT, source.block_shape), source.layout
    )


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr):  # type: ignore[no-untyped-def]
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(COUNT):
        mbarrier.init(made.index(i), count=ARRIVALS)
    return made


@gluon.jit
def ring_for(sources, SLOTS: gl.constexpr, READERS: gl.constexpr, TAKEN: gl.constexpr):  # type: ignore[no-untyped-def]
    """Make a ring for that many warpgroups. TAKEN counts the slots of the kernel's other rings."""
    FREE: gl.constexpr = named_barriers.FIRST + TAKEN
    gl.static_assert(FREE + SLOTS <= named_barriers.END)
    buffers = [buffers_for(source, SLOTS) for source in sources]
    return Ring(buffers, barriers(SLOTS, 1), FREE, gl.constexpr(128 * READERS + 32))


@gluon.jit
def _index_of(slots, count):  # type: ignore[no-untyped-def]
    return gl.cast(gl.cast(count, gl.uint32) % slots.shape[0], gl.int32)


@gluon.jit
def slot_of(slots, count):  # type: ignore[no-untyped-def]
    return slots.index(_index_of(slots, count))


@gluon.jit
def wait_for(slots, count, LAP: gl.constexpr = 0):  # type: ignore[no-untyped-def]
    """Wait until the barrier of block `count` is passed, or with LAP = -1 that of a lap before."""
    laps = gl.cast(gl.cast(count, gl.uint32) // slots.shape[0], gl.int32)
    mbarrier.wait(slot_of(slots, count), (laps + LAP) & 1)


@gluon.constexpr_function
def _bytes_of(sources):  # type: ignore[no-untyped-def]
    return sum(source.block_type.nbytes for source in sources)


@gluon.jit
def fill(ring, count, sources, places):  # type: ignore[no-untyped-def]
    was_filled = count >= ring.full.shape[0]
    named_barriers.wait(ring.free + _index_of(ring.full, count), ring.threads, was_filled)
    full = slot_of(ring.full, count)
    mbarrier.expect(full, _bytes_of(sources))
    for i in gl.static_range(len(sources)):
        _tma_load(sources[i], places[i], full, slot_of(ring.buffers[i], count))


@gluon.jit
def take(ring, count):  # type: ignore[no-untyped-def]
    wait_for(ring.full, count)
    return [slot_of(buffer, count) for buffer in ring.buffers]


@gluon.jit
def computed_here(x):  # type: ignore[no-untyped-def]
    """Keep the compiler from putting off the arithmetic behind `x`, and so holding its inputs."""
    return gl.inline_asm_elementwise("", "=f,0", [x], gl.float32, False, 1)


@gluon.jit
def packed(x):  # type: ignore[no-untyped-def]
    """Hide 8- or 16-bit values in whole registers. Bare, they are taken apart at a loop's edge."""
    COUNT: gl.constexpr = 32 // x.dtype.primitive_bitwidth  # only the first result holds anything
    PTX: gl.constexpr = "mov.b32 $0, $2;" if COUNT == 2 else "mov.b32 $0, $4;"
    OPERANDS: gl.constexpr = "=r,=r,r" if COUNT == 2 else "=r,=r,=r,=r,r"
    return gl.inline_asm_elementwise(PTX, OPERANDS, [x], gl.int32, True, COUNT)


@gluon.jit
def unpacked(words, like):  # type: ignore[no-untyped-def]
    COUNT: gl.constexpr = 32 // like.dtype.primitive_bitwidth
    OPERANDS: gl.constexpr = "=r,r,r" if COUNT == 2 else "=r,r,r,r,r"
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", OPERANDS, [words], like.dtype, True, COUNT)


@gluon.jit
def end_basic_block(count):  # type: ignore[no-untyped-def]
    """Keep the assembler from moving work across this point, by a loop that never repeats.

    It would remove an empty loop, and with a trap in its place the warpgroups spill.
    """
    gl.inline_asm_elementwise(
        "{ .reg .pred p; again: setp.lt.s32 p, $1, 0; @p nanosleep.u32 1; @p bra again; }",
        "=r,0", [count], gl.int32, False, 1,
    )  # fmt: skip


@gluon.jit
def hidden_zero(count):  # type: ignore[no-untyped-def]
    """Return a zero that the compiler cannot see, to keep an index's descriptors in the loop.

    Hoisted, they outgrow the uniform registers and spill.
    """
    return gl.inline_asm_elementwise("shr.u32 $0, $1, 31;", "=r,r", [count], gl.int32, True, 1)


@gluon.jit
def release(ring, count, held=True):  # type: ignore[no-untyped-def]
    named_barriers.arrive(ring.free + _index_of(ring.full, count), ring.threads, held)


@gluon.jit
def matrix(block):  # type: ignore[no-untyped-def]
    """Drop the leading 1 from a block of one head."""
    return block.reshape([block.shape[1], block.shape[2]])


@gluon.jit
def own_rows(block, INDEX: gl.constexpr):  # type: ignore[no-untyped-def]
    return block.slice(INDEX * GROUP_ROWS, GROUP_ROWS)


@gluon.jit
def store_through(staging, target, place, block):  # type: ignore[no-untyped-def]
    """Start a store by TMA, which leaves out whatever lies past the target's edge."""
    tma.store_wait(0)
    sync_warpgroup()  # only one thread knew that the last store had read the buffer
    staging.reshape(block.shape).store(block.to(target.dtype))
    fence_async_shared()
    sync_warpgroup()
    _tma_store(target, place, staging)


@gluon.jit
def zeros(COLUMNS: gl.constexpr, DEPTH: gl.constexpr = 16):  # type: ignore[no-untyped-def]
    return gl.zeros([GROUP_ROWS, COLUMNS], gl.float32, product_layout(COLUMNS, DEPTH))


@gluon.jit
def start_product(a, b):  # type: ignore[no-untyped-def]
    return warpgroup_mma(a, b, zeros(b.shape[1], depth_of(b.dtype)), use_acc=False, is_async=True)


@gluon.jit
def as_operand(x, total):  # type: ignore[no-untyped-def]
    """Make one product's result the left side of another, without moving it between threads."""
    IN_A_WORD: gl.constexpr = depth_of(x.dtype) // 8
    if IN_A_WORD == 4:  # the right side's depth must be reordered alike
        pairs = x.reshape([GROUP_ROWS, x.shape[1] // 16, 2, 4, 2])
        x = pairs.permute((0, 1, 3, 2, 4)).reshape(x.shape)
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, total.type.layout, IN_A_WORD)
    return gl.convert_layout(x, OPERAND, assert_trivial=True)
