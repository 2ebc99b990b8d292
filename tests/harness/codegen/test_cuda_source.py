"""CUDA C++ as people write it: the toolkit's headers, macros, host code and other compilers."""

import shutil
import subprocess
from pathlib import Path

import planted
import pytest

from perfsuite.codegen import records
from perfsuite.gpu import binary, nvrtc
from perfsuite.gpu.compilation import CompileError, Unit
from perfsuite.gpu.cuda_source import compile_unit
from perfsuite.model.records import CodeRecord

BLANK = CodeRecord(module="m", test="t", name=None, device="sm_90", inputs="")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

LIBRARIES = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/cub.cuh>
#include <cuda/pipeline>
#include <cuda.h>
#include <cuda_runtime.h>
namespace cg = cooperative_groups;
extern "C" __global__ void staged(const float4* x, float* out, const CUtensorMap* map) {
  __shared__ float4 tile[128];
  auto pipe = cuda::make_pipeline();
  pipe.producer_acquire();
  cuda::memcpy_async(tile + threadIdx.x, x + threadIdx.x, cuda::aligned_size_t<16>(16), pipe);
  pipe.producer_commit();
  pipe.consumer_wait();
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ Reduce::TempStorage storage;
  *out = Reduce(storage).Sum(cg::reduce(warp, tile[threadIdx.x].x, cg::plus<float>()));
}
"""
STANDARD = {
    "c": """
        #include <assert.h>
        #include <float.h>
        #include <limits.h>
        #include <math.h>
        #include <stddef.h>
        #include <stdint.h>
        #include <stdio.h>
        static_assert(sizeof(uintptr_t) == 8 && UINT32_MAX == 4294967295u && INT_MAX == 2147483647);
        static_assert(FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_MIN_EXP == -125);
        static_assert(DBL_EPSILON == 0x1p-52 && FLT_MANT_DIG == 24 && INFINITY > FLT_MAX);
        __global__ void k(float* x, uint8_t n) { assert(x != NULL); printf("%f", M_PI * *x + NAN); }
    """,
    "c++": """
        #include <algorithm>
        #include <cmath>
        #include <cstdint>
        #include <limits>
        #include <type_traits>
        static_assert(std::is_same_v<std::uint8_t, uint8_t>);
        __global__ void k(float* x) {
          *x = std::max(std::sqrt(*x), std::numeric_limits<float>::min()) + INFINITY;
        }
    """,
}
WITH_HOST_CODE = """
#include "tile.cuh"
extern "C" __global__ void fill(float* x) {
  __shared__ float tile[TILE * ROWS];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[threadIdx.x ^ FLAG];
}
#ifdef HOST
void launch(float* x) { fill<<<1, 32>>>(x); }
#endif
"""


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr("perfsuite.gpu.nvcc.find", lambda: None)


def test_cooperative_groups_pipelines_and_cub_need_no_toolkit(no_nvcc):
    record = records.of_source(BLANK, LIBRARIES)
    assert record.fault is None
    assert next(one for one in record.kernels if one.name == "staged").uses("cp_async")


@pytest.mark.parametrize("language", STANDARD)
def test_the_standard_headers_need_no_toolkit(no_nvcc, language):
    assert records.of_source(BLANK, STANDARD[language]).fault is None


@pytest.mark.parametrize("tool", ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)])
def test_folders_and_macros_reach_the_compiler(scratch, tool):
    folder = scratch.root / "my headers, $(new)"
    folder.mkdir()
    (folder / "tile.cuh").write_text("constexpr int ROWS = 4;")
    (scratch.root / "fill.cu").write_text(WITH_HOST_CODE)
    defines = {"TILE": "(16, 64)", "FLAG": None, "HOST" if tool == "nvcc" else "UNUSED": True}
    scratch.write(f"""
        def test_it(codegen):
            code = codegen.compile(
                "fill.cu", target="sm_90", include_dirs=[{folder.name!r}], defines={defines}
            )
            assert code.shared_bytes == 64 * 4 * 4
    """)
    scratch.run("--perf-update=new").assert_outcomes(passed=1)
    assert f'"{tool} '.encode() in scratch.baselines()["baselines/sm_90/test_it.json"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("__global__ void k() {}\nvoid run() { k<<<1, 1>>>(); }", "has host code, which only nvcc"),
        ("#include <vector>\n__global__ void k() {}", "only nvcc compiles"),
        ('#include "mine.h"\n__global__ void k() {}', "include_dirs="),
    ],
)
def test_without_nvcc_the_message_says_what_is_missing(no_nvcc, source, words):
    assert words in records.of_source(BLANK, source).fault


@needs_nvcc
def test_a_mistake_in_a_file_with_host_code_is_named_by_its_line():
    source = "#include <vector>\n__global__ void k() { oops(); }"
    fault = records.of_source(BLANK, source, defines=("A", "B=2")).fault
    assert 'source.cu(2): error: identifier "oops" is undefined' in fault


@needs_nvcc
def test_a_kernel_in_an_anonymous_namespace_keeps_its_name():
    source = "namespace { __global__ void k() {} }\nvoid run() { k<<<1, 1>>>(); }"
    assert records.of_source(BLANK, source).kernels[0].name == "_ZN12_GLOBAL__N_11kEv"


class OldNvrtc:
    version, capabilities = "12.6", frozenset({80, 90})

    def compile(self, unit, capability):
        raise CompileError("cuda_fp8.hpp(1498): error: this header is newer than I am")


@pytest.mark.parametrize("capability", [90, 100])
def test_an_old_nvrtc_in_the_process_gives_way_to_a_newer_one(no_nvcc, monkeypatch, capability):
    newer = next(one for one in nvrtc._compilers() if 100 in one.capabilities)
    monkeypatch.setattr(nvrtc, "_compilers", lambda: iter([OldNvrtc(), newer]))
    cubin = compile_unit(Unit("__global__ void k() {}", Path("k.cu")), capability)
    assert cubin.version == newer.version


def test_with_only_an_old_nvrtc_the_test_is_skipped_and_told_why(scratch, no_nvcc, monkeypatch):
    monkeypatch.setattr(nvrtc, "_compilers", lambda: iter([OldNvrtc()]))
    scratch.write(
        "def test_it(codegen): codegen.compile('__global__ void k() {}', target='sm_100')"
    )
    result = scratch.run()
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*NVRTC 12.6 cannot compile for sm_100, so run `pip install*"])


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ("'{}', include_dirs=['none']", "include_dirs names none, and there is no such folder."),
        ("'{}', include_dirs=[1]", "include_dirs must be a list of folders, not 1."),
        ("'{}', defines={'A B': 1}", "Each of defines must be NAME or NAME=VALUE*"),
        ("'{}', defines=['A=1\\n#error']", "Each of defines must be NAME or NAME=VALUE*"),
        ("print, defines=['A']", "With include_dirs or defines, fn must be CUDA C++*"),
    ],
)
def test_bad_input(scratch, options, sentence):
    scratch.write(f"def test_it(codegen): codegen.compile({options}, target='sm_90')")
    scratch.run().stdout.fnmatch_lines(["*_ test_it _*", sentence], consecutive=True)


@needs_nvcc
def test_an_architecture_that_cannot_be_decoded_does_not_lose_the_others(scratch, monkeypatch):
    (scratch.root / "ring.cu").write_text(planted.ring(8))
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 90)]
    subprocess.run(["nvcc", "-fatbin", *targets, "ring.cu"], cwd=scratch.root, check=True)
    read_cubin = binary.read_cubin

    def read_only_hopper(cubin, capability):
        if capability != 90:
            raise binary.UnreadableBinaryError("nvdisasm fatal: Cannot decode architecture")
        return read_cubin(cubin, capability)

    monkeypatch.setattr(binary, "read_cubin", read_only_hopper)
    scratch.write("""
        def test_all(codegen): assert len(codegen.inspect("ring.fatbin", name="ring").kernels) == 1
        def test_one(codegen): codegen.inspect("ring.fatbin", target="sm_80")
    """)
    result = scratch.run()
    result.assert_outcomes(passed=1, failed=1)
    assert list(scratch.cases) == ["test_all::ring-sm_90"]
    result.stdout.fnmatch_lines(["Cannot inspect ring.fatbin: nvdisasm*", "*sm_80 was not judged*"])
