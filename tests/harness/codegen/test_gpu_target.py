"""--perf-target holds on a machine that has a GPU of its own."""

import pytest
from command import perfsuite

from perfsuite import current_device

pytestmark = pytest.mark.requires_gpu


def test_the_real_gpu_neither_answers_nor_is_timed(scratch):
    target = "sm_80" if current_device().capability != 80 else "sm_90"
    scratch.write(f"""
        from perfsuite.kernels import elementwise

        assert torch.cuda.get_device_capability() == ({target[3]}, 0)

        def test_code(codegen):
            codegen.compile(elementwise.softmax, torch.empty(64, 4096, device="cuda"))
            assert not torch.cuda.is_initialized()

        def test_time(perf):
            perf.measure(torch.relu, torch.ones(4096, device="cuda"))
    """)
    options = (f"--perf-target={target}", "--perf-update=new")
    done = perfsuite("run", ".", *options, CUDA_VISIBLE_DEVICES="0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(scratch.baselines()) == [f"baselines/{target}/test_it.json"]
