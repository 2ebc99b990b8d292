"""The hardware's numbered barriers, at which some warps arrive without waiting and others wait.

Before each arrival at an mbarrier, Triton makes a warpgroup's four warps wait for each other.
Here each warp arrives by itself.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# Triton keeps the lower numbers: one for each of up to three warpgroups, and one for them all.
FIRST, END = gl.constexpr(4), gl.constexpr(16)


@gluon.jit
def arrive(number, threads, when=True):  # type: ignore[no-untyped-def]
    """`threads` counts those that arrive and those that wait."""
    _issue("{ .reg .pred p; setp.ne.s32 p, $3, 0; @p bar.arrive $1, $2; }", number, threads, when)


@gluon.jit
def wait(number, threads, when=True):  # type: ignore[no-untyped-def]
    _issue("{ .reg .pred p; setp.ne.s32 p, $3, 0; @p bar.sync $1, $2; }", number, threads, when)


@gluon.jit
def _issue(PTX: gl.constexpr, number, threads, when):  # type: ignore[no-untyped-def]
    operands = [gl.cast(number, gl.int32), gl.cast(threads, gl.int32), gl.cast(when, gl.int32)]
    gl.inline_asm_elementwise(PTX, "=r,r,r,r,~{memory}", operands, gl.int32, False, 1)
