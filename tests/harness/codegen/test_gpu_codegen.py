"""What is worked out with no GPU agrees with the GPU."""

import functools
import math
from pathlib import Path

import pytest
import torch
import triton
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from timed import record_of

from perfsuite import current_device
from perfsuite.codegen.launches import compile_launcher
from perfsuite.gpu import binary, triton_release
from perfsuite.gpu.cuda_source import compile_text
from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.occupancy import occupancy
from perfsuite.kernels import elementwise
from perfsuite.kernels.attention import attention, tuned_attention
from perfsuite.kernels.gemm import gemm
from perfsuite.kernels.probes import probes
from perfsuite.kernels.quantized import low_precision

pytestmark = pytest.mark.requires_gpu("bf16")


def launches(place):
    x = torch.randn(4096, 4096, device=place, dtype=torch.bfloat16)
    q = x.view(2, 16, 4096, 128)
    x8, x4 = x.to(torch.float8_e5m2), low_precision.to_mxfp4(x)
    return {
        "relu_scale_bias": (elementwise.relu_scale_bias, x, 1.5, 0.25),
        "misaligned": (elementwise.relu_scale_bias, x.view(-1)[1:], 1.5, 0.25),
        "softmax": (elementwise.softmax, x),
        "rms_norm": (elementwise.rms_norm, x, x[0]),
        "tuned": (gemm.matmul, x, x),
        "pointer": (gemm.matmul_pointer, x, x),
        "fp8": (gemm.matmul, x8, x8.T),
        "fp4": (low_precision.fp4_matmul, x4, x4),
        "attention": (attention.flash_attention, q, q, q, True),
        "specialised": (tuned_attention.forward, q, q, q, False),
        "spilled": (functools.partial(probes.smooth_rings, spill=True), x[:64].float(), 4),
        "transpose": (functools.partial(probes.transpose, padded=True), x.float()),
    }


@pytest.mark.parametrize("name", launches("meta"))
def test_offline_facts_are_those_of_the_launched_kernel(name):
    if name in ("specialised", "fp4") and (reason := triton_release.too_old_for_tuned_kernels()):
        pytest.skip(reason)
    fn, *args = launches("meta")[name]
    (offline,) = compile_launcher(fn, tuple(args), {}, current_device()).kernels
    (launched,) = record_of(*launches("cuda")[name]).facts.kernels
    assert launched.code == replace(offline, launch=None)
    assert (launched.count, math.prod(launched.grid)) == (offline.launch.count, offline.launch.grid)
    # These three come from the GPU's own record of the launch, not from the binary.
    assert (launched.registers, launched.shared_bytes) == (offline.registers, offline.shared_bytes)
    assert torch.Size(launched.block).numel() == offline.threads


def test_a_kernel_that_was_compiled_to_be_launched_needs_no_c_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    x, device = torch.randn(4096, device="cuda", dtype=torch.float64), current_device()
    triton.runtime.driver.active.get_current_target()  # the driver has a C module of its own
    launcher = elementwise.relu_scale_bias
    compile_launcher(launcher, (x.to("meta"), 1.5, 0.25), {}, device, [device.capability])
    monkeypatch.setenv("CC", "false")
    torch.testing.assert_close(
        launcher(x, 1.5, 0.25), torch.relu(x) * 1.5 + 0.25, atol=1e-5, rtol=0
    )


@functools.cache
def kernel_with(register_cap):
    from cuda.bindings import driver

    source = Path(probes.__file__).with_suffix(".cu")
    text = source.read_text().replace("__maxnreg__(40)", f"__maxnreg__({register_cap})")
    capability = current_device().capability
    cubin = compile_text(text, source, capability)
    torch.cuda.synchronize()
    _, module = driver.cuModuleLoadData(cubin)
    _, function = driver.cuModuleGetFunction(module, b"ring_spilled")
    opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    driver.cuFuncSetAttribute(function, opt_in, current_device().shared_limit)
    codes = {code.name: code for code in binary.read_cubin(cubin, capability)}
    return function, codes["ring_spilled"].registers


@settings(max_examples=2000)
@given(
    st.sampled_from([24, 32, 33, 64, 72, 100, 255]),
    st.integers(1, 1024),
    st.integers(0, 4096) | st.integers(0, 2**18),
)
def test_occupancy_is_the_cuda_runtimes(register_cap, threads, shared_bytes):
    from cuda.bindings import driver

    function, registers = kernel_with(register_cap)
    limits = architecture(current_device().capability).limits
    status, blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
        function, threads, shared_bytes
    )
    assert not status
    assert occupancy(limits, threads, registers, shared_bytes).blocks == blocks
