"""Small kernels, each with a switch that plants one kind of fault in its compiled code."""

import os

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


@triton.jit
def _axpy(x_ptr, y_ptr, n, SCALE: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr = 1):
    tl.static_assert(BLOCK <= 4096, "the block is too large")
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets * STEP, offsets < n)
    y = tl.load(y_ptr + offsets, offsets < n)
    tl.store(y_ptr + offsets, x * SCALE + y, offsets < n)


def axpy(x, scale=1.0, step=1, block=1024):
    y = torch.empty_like(x)
    _axpy[(triton.cdiv(len(x), block),)](x, y, len(x), scale, block, step)


def tuned_axpy(x, blocks):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    tuner = triton.autotune(configs, key=["n"])(_axpy)
    tuner[lambda config: (triton.cdiv(len(x), config["BLOCK"]),)](x, x, len(x), SCALE=2.0)
    return tuner


@triton.jit
def _dot(a_ptr, b_ptr, c_ptr, k, M: tl.constexpr, N: tl.constexpr, PEEK: tl.constexpr):
    rows, columns, depth = tl.arange(0, M), tl.arange(0, N), tl.arange(0, 64)
    total = tl.zeros((M, N), tl.float32)
    for done in range(0, k, 64):
        a = tl.load(a_ptr + rows[:, None] * k + done + depth[None, :])
        b = tl.load(b_ptr + columns[None, :] * k + done + depth[:, None])
        total = tl.dot(a, b, total)
        if PEEK:  # using the sum at each step makes the loop wait for it
            total = tl.maximum(total, -1e30)
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], total)


def dot(a, m=64, n=64, peek=False, **options):
    _dot[(1,)](a, a, meta(m, n, dtype=torch.float32), a.shape[1], m, n, peek, **options)


@triton.jit
def _cube(x_ptr, y_ptr, n, FAULT: tl.constexpr):
    for start in range(tl.program_id(0) * 512, n, tl.num_programs(0) * 512):
        offsets = start + tl.arange(0, 512)
        x = tl.load(x_ptr + offsets).to(tl.float64 if FAULT == "fp64" else tl.float32)
        if FAULT == "atomic":
            tl.atomic_add(y_ptr + offsets, x * x * x)
        else:
            tl.store(y_ptr + offsets, x * x * x)


def cube(x, fault="", programs=1024, launches=1, copy=False):
    x = x.clone() if copy else x.view(-1, 2).flatten().contiguous().detach()
    for _ in range(launches):
        _cube[(programs,)](x, torch.empty_like(x), len(x), fault)


@triton.jit
def _sine(x_ptr):
    offsets = tl.arange(0, 1024)
    tl.store(x_ptr + offsets, tl.sin(tl.load(x_ptr + offsets)))


def sine(x):
    _sine[(1,)](x)


@triton.jit
def _copy_tile(source, target):
    target.store([0, 0], source.load([0, 0]))


def tuned_copy(x):
    """The configurations set the descriptors' block, as autotuned TMA kernels do."""

    def sized(rows):
        def hook(arguments):
            for name in ("source", "target"):
                arguments[name].block_shape = [rows, 64]

        return triton.Config({}, num_warps=rows // 16, pre_hook=hook)

    tuner = triton.autotune([sized(64), sized(128)], key=[])(_copy_tile)
    tuner[(1,)](*(TensorDescriptor.from_tensor(x, [1, 1]) for _ in range(2)))


def fatal(x):
    """Launch a kernel whose compilation ends the process, as a failed assertion in LLVM does."""
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.jit_cache_hook = lambda **details: os.abort()
        sine(x.float())


def ring(values):
    """CUDA C++ for blocks of 512 threads, each of which keeps `values` floats live."""
    return f"""
    extern "C" __global__ void __launch_bounds__(512, 1) ring(float* x, int steps) {{
      float v[{values}];
    #pragma unroll
      for (int i = 0; i < {values}; ++i) v[i] = x[i * 512 + threadIdx.x];
    #pragma unroll 1
      for (int step = 0; step < steps; ++step) {{
    #pragma unroll
        for (int i = 0; i < {values}; ++i) v[i] *= v[(i + 1) % {values}];
      }}
    #pragma unroll
      for (int i = 0; i < {values}; ++i) x[i * 512 + threadIdx.x] = v[i];
    }}
    """
