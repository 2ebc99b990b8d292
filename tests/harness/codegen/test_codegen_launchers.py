"""Ordinary launchers, compiled for a GPU that is not there."""

import functools
import shutil
import subprocess

import planted
import pytest
import torch
import triton
from planted import meta
from torch.utils._triton import has_triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from perfsuite import current_device
from perfsuite.codegen import records
from perfsuite.codegen.launches import compile_launcher
from perfsuite.hardware.targets import TARGETS
from perfsuite.model.records import CodeRecord

BLANK = CodeRecord(module="m", test="t", name=None, device="sm_90", inputs="")


def kernels_of(fn, *args, target="sm_90", **kwargs):
    return compile_launcher(fn, args, kwargs, TARGETS[target]).kernels


@pytest.mark.parametrize("place", ["meta", "cpu"])
def test_the_specialisation_is_the_launchs(place):
    x = torch.empty(4112, dtype=torch.float16, device=place)
    widths = [kernels_of(planted.axpy, view)[0].loads for view in (x, x[1:4097], x[:4097])]
    assert widths == [{16: 2}, {2: 8, 16: 1}, {2: 16}]


def test_several_kernels_come_in_order_and_a_loop_compiles_once():
    def launcher(x):
        for _ in range(500):
            planted.axpy(x)
        planted.sine(x.float())
        planted.axpy(x, scale=2.0)

    assert [one.name for one in kernels_of(launcher, meta(4096))] == ["_axpy", "_sine", "_axpy"]


def test_a_sync_counts_among_the_launchers_operators():
    def launcher(x):
        planted.axpy(x)
        torch.cuda.synchronize()
        torch.accelerator.synchronize(x.device)

    compiled = compile_launcher(launcher, (meta(4096),), {}, TARGETS["sm_90"])
    assert compiled.operators["synchronize"] == 2


def test_each_autotuned_configuration_is_compiled_but_those_ruled_out():
    small, large = kernels_of(planted.tuned_axpy, meta(4096), [256, 1024, 8192])
    assert small.label == "_axpy[BLOCK=256, num_warps=4, num_stages=3]"
    assert (small.load_width, large.load_width) == (4, 16)


def test_descriptors_are_compiled_as_each_configuration_set_them():
    small, large = kernels_of(planted.tuned_copy, meta(256, 256))
    assert small.uses("tma")
    assert [one.shared_bytes // (64 * 2) for one in (small, large)] == [64, 128]
    assert not kernels_of(planted.tuned_copy, meta(256, 256), target="sm_89")[0].uses("tma")


def test_a_stack_frame_is_not_a_spill():
    source = """__global__ void pick(float* x, int at) {
      float local[64];
      for (int i = 0; i < 64; ++i) local[i] = x[i];
      x[0] = local[at] + sinf(x[1]);
    }"""
    (kernel,) = records.of_source(BLANK, source).kernels
    assert kernel.stack_bytes >= 256
    assert kernel.spill_bytes == kernels_of(planted.sine, meta(1024).float())[0].spill_bytes == 0


@pytest.mark.parametrize("place", ["meta", "cpu"])
def test_every_query_answers_for_the_target(place):
    def launcher(x):
        assert x.is_cuda
        assert torch.cuda.get_device_capability(x.device) == (8, 9)
        assert torch.cuda.get_device_properties("cuda").multi_processor_count == 58
        assert torch.cuda.get_device_name() == "NVIDIA L4"
        assert triton.runtime.driver.active.get_current_target().arch == 89
        assert (current_device().has("fp8"), current_device().has("tma")) == (True, False)
        with torch.cuda.device(x.device):
            planted.axpy(torch.zeros(4096, device="cuda") + torch.ones(4096).cuda() + x.to("cuda"))
        torch.cuda.synchronize()

    assert len(kernels_of(launcher, torch.empty(4096, device=place), target="sm_89")) == 1


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.ops.perfsuite_tests.sine(x)

    @staticmethod
    def backward(ctx, gradient):
        if gradient.is_cuda and gradient.device.type == "cuda":
            planted.axpy(torch.empty(4096, device=gradient.device))
        return gradient


@torch.library.custom_op("perfsuite_tests::sine", mutates_args=(), device_types="cuda")
def sine_operator(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    out = torch.empty(x.shape, device=x.device)
    planted.sine(out)
    return out


sine_operator.register_fake(torch.empty_like)


@pytest.mark.parametrize("place", ["meta", "cpu"])
def test_custom_operators_and_backward_passes_take_their_gpu_paths(place):
    x = torch.empty(1024, device=place, requires_grad=True)
    kernels = kernels_of(lambda x: Sine.apply(x).sum().backward(), x)
    assert [one.name for one in kernels] == ["_sine", "_axpy"]


@functools.cache
def cached_capability():
    return torch.cuda.get_device_capability()


def test_no_cache_keeps_a_targets_answer():
    seen, before = [], has_triton()
    for target in ("sm_80", "sm_90"):
        kernels_of(lambda: seen.append((cached_capability(), has_triton())), target=target)
    assert seen == [((8, 0), True), ((9, 0), True)]
    assert (cached_capability.cache_info().currsize, has_triton()) == (0, before)


def test_streams_and_the_autotuners_choice_can_be_used():
    def launcher(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert planted.tuned_axpy(x, [256, 1024]).best_config.kwargs == {"BLOCK": 256}

    assert len(kernels_of(launcher, meta(4096))) == 2


def test_a_launcher_may_size_its_grid_from_the_compiled_kernel():
    def launcher(x):
        kernel = planted._sine.warmup(x, grid=(1,))
        kernel._init_handles()
        kernel[(65536 // kernel.n_regs + kernel.metadata.shared, 1, 1)](x)

    assert len(kernels_of(launcher, meta(1024).float())) == 1


@pytest.mark.parametrize("raises", [False, True])
def test_triton_and_torch_are_left_as_they_were(raises):
    def state():
        triton_state = JITFunction.run, Autotuner.run, dict(vars(triton.runtime.driver))
        caches = len(planted._axpy.device_caches)
        return *triton_state, caches, current_device(), torch.cuda.device, meta(1).is_cuda

    def launcher(x):
        planted.axpy(x)
        assert not raises

    before = state()
    if raises:
        with pytest.raises(AssertionError):
            kernels_of(launcher, meta(4096))
    else:
        kernels_of(launcher, meta(4096))
    assert state() == before


TENSOR_CORES = """
#include <mma.h>
#include "sizes.cuh"
using namespace nvcuda::wmma;
__global__ void product(const half* x, float* out) {  // µ
  fragment<matrix_a, N, N, N, half, row_major> a;
  fragment<matrix_b, N, N, N, half, col_major> b;
  fragment<accumulator, N, N, N, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, x, N);
  load_matrix_sync(b, x, N);
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, N, mem_row_major);
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_source_file_finds_its_headers_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "sizes.cuh").write_text("constexpr int N = 16;")
    (tmp_path / "product.cu").write_text(TENSOR_CORES, encoding, newline="\r\n")
    record = records.of_source(BLANK, tmp_path / "product.cu")
    assert record.fault is None
    assert record.compiler.startswith("nvrtc ")
    assert record.kernels[0].uses("mma.sync")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_built_extension_gives_a_record_for_each_architecture(tmp_path):
    (tmp_path / "ring.cu").write_text(planted.ring(8))
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in ("80", "90a")]
    build = ["nvcc", "-shared", "-Xcompiler=-fPIC", *targets, "ring.cu", "-o", "ring.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    found = records.of_built_file(BLANK, tmp_path / "ring.so", None)
    assert [(one.device, one.kernels[0].name) for one in found] == [
        ("sm_80", "ring"),
        ("sm_90", "ring"),
    ]
    assert records.of_built_file(BLANK, tmp_path / "ring.so", "sm_90") == found[1:]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_relocatable_code_lists_kernels_alone_with_their_own_shared_memory(tmp_path):
    (tmp_path / "apart.cu").write_text("""
        __device__ __noinline__ float helper(float x) { return x * x; }
        extern "C" __global__ void staged(float* x) {
          __shared__ float tile[1024];
          tile[threadIdx.x] = x[threadIdx.x];
          __syncthreads();
          x[threadIdx.x] = helper(tile[1023 - threadIdx.x]);
        }""")
    subprocess.run(["nvcc", "-dc", "-arch=sm_90", "apart.cu"], cwd=tmp_path, check=True)
    (record,) = records.of_built_file(BLANK, tmp_path / "apart.o", None)
    assert [(one.name, one.shared_bytes) for one in record.kernels] == [("staged", 4096)]


def test_launches_are_counted_however_they_are_made():
    def launcher(x):
        planted._sine[lambda arguments: (len(arguments["x_ptr"]), 2)](x)
        planted._sine[(0,)](x)
        planted._sine.warmup(x, grid=(1,))[(4, 1, 1)](x)

    (kernel,) = kernels_of(launcher, meta(8, dtype=torch.float32))
    assert (kernel.launch.count, kernel.launch.blocks, kernel.launch.sm_count) == (2, 20, 132)


def test_a_grid_that_depends_on_values_is_unknown():
    x = meta(8, dtype=torch.float32)
    (kernel,) = kernels_of(lambda: planted._sine[(x.sum().int(),)](x))
    assert kernel.launch is None
