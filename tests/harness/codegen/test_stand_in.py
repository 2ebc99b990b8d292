"""What a launcher may ask of the stand-in, and what it may not."""

import planted
import pytest
import torch
from planted import meta
from torch._dynamo.device_interface import CudaInterface
from torch.utils._triton import has_triton

from perfsuite.codegen.launches import compile_launcher
from perfsuite.hardware.targets import TARGETS


def kernels_of(fn, *args, target="sm_90"):
    return compile_launcher(fn, args, {}, TARGETS[target]).kernels


def test_torchs_other_queries_answer_for_each_target():
    def ask():
        seen.append(CudaInterface.Worker.get_device_properties().major)
        assert torch.version.cuda
        assert has_triton()
        assert torch.accelerator.current_accelerator(check_available=True).type == "cuda"
        assert (torch.accelerator.device_count(), torch.accelerator.current_device_index()) == (
            1,
            0,
        )
        assert torch.get_device_module() is torch.cuda
        torch.accelerator.synchronize()

    def state():
        return (
            torch.version.cuda,
            torch.accelerator.current_accelerator(),
            torch.get_device_module(),
        )

    seen, before = [], state()
    for target in ("sm_80", "sm_120"):
        kernels_of(ask, target=target)
    assert (seen, state()) == ([8, 12], before)


@pytest.mark.parametrize(("target", "version"), [("sm_90", "12.6"), ("sm_100", "13.0")])
def test_the_cuda_version_is_one_that_runs_on_the_target(monkeypatch, target, version):
    monkeypatch.setattr("torch.version.cuda", "12.6")
    seen = []
    kernels_of(lambda: seen.append(torch.version.cuda), target=target)
    assert seen == [version]


READS = {
    "item": lambda x: x.sum().item(),
    "equal": lambda x: torch.equal(x, x),
    "allclose": lambda x: torch.allclose(x, x),
    "bool": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "numpy": lambda x: x.numpy(),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "bincount": lambda x: x.long().bincount(),
    "repeat_interleave": lambda x: x.repeat_interleave(x.long()),
}


@pytest.mark.parametrize("read", READS)
def test_reading_a_meta_tensor_gets_a_hint_that_works(read):
    with pytest.raises(RuntimeError, match=r"^This launcher reads values, so give it CPU tensors"):
        kernels_of(READS[read], meta(8).float())
    kernels_of(READS[read], torch.ones(8))


def test_another_error_gets_no_hint():
    with pytest.raises(RuntimeError) as raised:
        kernels_of(lambda x: x.view(3), meta(8))
    assert "CPU tensors" not in str(raised.value)


@torch.library.custom_op("perfsuite_tests::wrapped", mutates_args=["x"])
def wrapped(x: torch.Tensor) -> None:
    torch.library.wrap_triton(planted._sine)[(1,)](x)


def test_a_kernel_under_wrap_triton_is_compiled():
    assert [one.name for one in kernels_of(wrapped, meta(1024).float())] == ["_sine"]
