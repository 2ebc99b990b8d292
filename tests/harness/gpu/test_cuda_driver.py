"""The driver gets the same calls through ctypes as through cuda-bindings, and code that it runs."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import perfsuite
from perfsuite.gpu import cuda_driver, cuda_headers, cuda_source, nvrtc
from perfsuite.gpu.compilation import Cubin

HERE = Path(__file__).parent
CALLS = """\
cuInit 0
00000000-0000-0000-0000-00000000000a 00000000-0000-0000-0000-00000000000b
cuInit 0
capabilities 86 90
1.98e+09 Hz, 3.35232e+12 B/s
cuInit 0
cuDevicePrimaryCtxRetain 10
cuCtxSetCurrent 0x7f0000000001
cuModuleLoadData PTX
cuModuleGetFunction 0x7f0000000002 perfsuite_trial
cuProfilerStart
cuLaunchKernel 0x7f0000000003 1x1x1 1x1x1 0 (nil) (nil)
cuCtxSynchronize
cuProfilerStop
cuModuleLoadData ELF
cuModuleGetFunction 0x7f0000000002 perfsuite_mark
cuLaunchKernel 0x7f0000000003 1x1x1 1x1x1 0 0x7f0000000004 (nil)
cuCtxResetPersistingL2Cache
cuCtxSetLimit stack 0
cuCtxSetLimit stack 1024
cuModuleLoadData ELF
cuModuleGetFunction 0x7f0000000002 k
cuFuncGetAttribute 0x7f0000000003
cuFuncSetAttribute 0x7f0000000003 dynamic 232000
arguments tensor -1099511627776 0.5
cuLaunchKernel 0x7f0000000003 2x3x1 4x5x6 65536 0x7f0000000004 (nil)
CUDA call failed: CUDA_ERROR_NOT_FOUND
""".splitlines()


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (headers,) = cuda_headers.in_package("triton", "backends/nvidia/include")
    options = ("-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1")
    source = HERE / "fake_libcuda.c"
    subprocess.run(["cc", *options, source, "-o", folder / "libcuda.so.1", "-ldl"], check=True)
    return folder


@pytest.mark.parametrize(
    ("bindings", "through"), [("none", "Libcuda"), ("12.9.4", "module"), ("13.0.1", "Libcuda")]
)
def test_each_call_reaches_the_driver(fake_driver, bindings, through):
    settings = {
        "LD_LIBRARY_PATH": f"{fake_driver}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "PYTHONPATH": str(Path(perfsuite.__file__).parents[1]),
        "DRIVER_CUDA": "12080",
    }
    command = [sys.executable, "-u", HERE / "driver_calls.py", bindings]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.strip() for line in done.stdout.splitlines()] == [f"through {through}", *CALLS]


def test_code_for_a_newer_cuda_is_not_handed_to_the_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda index: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(cuda_driver, "cuda_major", lambda: 12)
    monkeypatch.setattr(cuda_source, "_compile_file", lambda *_: Cubin(b"", "nvrtc", "13.0"))
    with pytest.raises(RuntimeError, match=r"Only nvrtc 13\.0 compiles k\.cu, .* runs CUDA 12"):
        cuda_source._module(Path("k.cu"), 0)


def test_torchs_own_nvrtc_is_tried_first_even_if_pathfinder_prefers_another(monkeypatch):
    if not str(torch.version.cuda).startswith("12."):
        pytest.skip("needs a build of torch for CUDA 12")
    (newer,) = cuda_headers.in_package("nvidia", "cu13/lib/libnvrtc.so.13")
    found = SimpleNamespace(abs_path=newer)
    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", lambda name: found)
    assert [one.version.partition(".")[0] for one in nvrtc._compilers()] == ["12", "13"]
