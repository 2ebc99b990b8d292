"""What running side by side needs of a real driver."""

import subprocess
import sys

import pytest
from test_tuner_configs import IMPORTS, TEST, TOGETHER, TUNED, compiled  # noqa: F401

pytestmark = pytest.mark.requires_gpu

CONTEXT = """
import torch
from perfsuite.gpu.cards import has_context, visible_gpus

visible_gpus(), torch.cuda.is_available(), torch.cuda.get_device_capability()
assert not has_context()
torch.ones(1, device="cuda")
assert has_context()
"""


def test_forks_fill_the_cache_under_the_keys_of_the_real_driver(scratch, compiled):  # noqa: F811
    scratch.pytester.makepyfile(test_it=IMPORTS + TUNED + TEST)
    scratch.pytester.runpytest_subprocess("-p", "perfsuite").assert_outcomes(passed=1)
    assert compiled() == TOGETHER


def test_asking_about_the_gpu_takes_none_of_its_memory():
    subprocess.run([sys.executable, "-c", CONTEXT], check=True)
