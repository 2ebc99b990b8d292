"""A GPU that torch cannot use is an error. The driver and torch answer here as the real ones do."""

import pynvml
import pytest
import torch
from click.testing import CliRunner

from perfsuite.cli.doctor import doctor
from perfsuite.gpu import usability
from perfsuite.model.runs import exit_status
from perfsuite.store.runs import read_run

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12080). Please update"


def raising(error):
    def call(*args, **kwargs):
        raise error

    return call


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def machine(*, cuda="13.0", driver=12080, nvml=None, start=TOO_OLD, gpus=1, on_bus=False):
        nvml_init = raising(pynvml.NVMLError(nvml)) if nvml else lambda: None
        monkeypatch.setattr(pynvml, "nvmlInit", nvml_init)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: gpus)
        monkeypatch.setattr(pynvml, "nvmlSystemGetCudaDriverVersion", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: start is None)
        monkeypatch.setattr(torch.cuda, "init", raising(RuntimeError(start)) if start else int)
        if on_bus:
            (tmp_path / "0000:01:00.0").mkdir()
            (tmp_path / "0000:01:00.0/vendor").write_text("0x10de\n")
            (tmp_path / "0000:01:00.0/class").write_text("0x030200\n")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("perfsuite.gpu.cards.visible_gpus", tuple)
    monkeypatch.setattr(usability, "_PCI_DEVICES", tmp_path)
    usability.problem.cache_clear()
    yield machine
    usability.problem.cache_clear()


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({}, "built for CUDA 13.0, and the driver supports up to CUDA 12.8. Upgrade the driver"),
        ({}, "-m pip install torch==2.10.0` does. To run"),
        ({"driver": 11080}, "up to CUDA 11.8. Upgrade the driver. To run"),
        ({"cuda": None}, "a build without CUDA. Install a CUDA build"),
        ({"nvml": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}, 'version mismatch". Reboot'),
        ({"nvml": pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "on_bus": True}, "Not Loaded"),
        ({"cuda": "12.9", "start": "No CUDA GPUs are available"}, "Check CUDA_VISIBLE_DEVICES"),
    ],
)
def test_each_cause_is_named_with_its_remedy(machine, state, words):
    machine(**state)
    assert words in usability.problem()


@pytest.mark.parametrize(
    "state",
    [
        {"nvml": pynvml.NVML_ERROR_LIBRARY_NOT_FOUND},
        {"nvml": pynvml.NVML_ERROR_DRIVER_NOT_LOADED},
        {"gpus": 0},
    ],
)
def test_a_machine_with_no_gpu_has_no_problem(machine, state):
    machine(**state)
    assert usability.problem() is None


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_gpus_that_were_hidden_are_no_problem(machine, monkeypatch, visible):
    machine()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert usability.problem() is None


@pytest.mark.parametrize("launches", [True, False])
def test_an_architecture_that_the_build_omits_is_tried(machine, monkeypatch, launches):
    machine(driver=13000, start=None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 9))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_86" if launches else "sm_90"])
    refusal = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    monkeypatch.setattr(torch, "ones", (lambda *a, **k: None) if launches else raising(refusal))
    problem = usability.problem()
    assert problem is None if launches else "for sm_90, and none runs on sm_89" in problem


@pytest.mark.parametrize(
    "marker",
    ["@pytest.mark.requires_gpu", "", "@pytest.mark.skipif(True, reason='no CUDA')"],
)
def test_a_test_that_needs_the_gpu_fails_the_run(simulated, machine, marker):
    machine()
    simulated.write(f"{marker}\ndef test_it(perf): perf.measure(int)")
    result = simulated.run()
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["Error: This machine has a GPU that torch * cannot use: *"])
    result.stdout.no_fnmatch_line("*GPU was found*")
    assert exit_status(read_run(simulated.run_file)) == 2


def test_tests_that_need_no_gpu_are_left_alone(simulated, machine):
    machine()
    simulated.write("""
        def test_host(perf): perf.measure(time.sleep, 0.002, timer="host")

        @pytest.mark.requires_gpu
        def test_gpu(perf): pass
    """)
    assert simulated.run("-m", "not requires_gpu").ret == pytest.ExitCode.OK


def test_doctor_gives_the_cause(machine):
    machine()
    result = CliRunner().invoke(doctor)
    assert result.exit_code == 1
    assert "the driver supports up to CUDA 12.8" in result.output
