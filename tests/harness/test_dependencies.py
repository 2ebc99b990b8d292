"""Installing perfsuite leaves a supported torch, and all that it pins, as they are."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from perfsuite.gpu.usability import CUDA_12_TORCH

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
REQUIRED = {one.name: one.specifier for one in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    "installed",
    [
        *("torch==2.8.0", "torch==2.8.0+cu126", "torch==2.8.0a0+5228986c39", CUDA_12_TORCH),
        *("torch==2.16.0", "triton==3.4.0", "triton==3.9.0", "numpy==1.26.4"),
        *("nvidia-cuda-nvrtc==13.0.48", "nvidia-cuda-nvrtc==13.2.86"),
    ],
)
def test_an_installed_version_is_accepted(installed):
    name, version = installed.split("==")
    assert REQUIRED[name].contains(version, prereleases=True)  # as pip asks of an installed one


@pytest.mark.parametrize("version", ["2.7.1", "2.7.1+cu128"])
def test_an_older_torch_is_not(version):
    assert not REQUIRED["torch"].contains(version, prereleases=True)


def test_nothing_is_required_that_a_torch_for_another_cuda_would_load():
    bound_to_one_cuda = r"cuda-(bindings|python|toolkit)|.*-cu\d+"
    assert [name for name in REQUIRED if re.fullmatch(bound_to_one_cuda, name)] == []


def test_the_manual_lists_every_dependency_for_an_install_without_triton():
    page = (ROOT / "docs/runners.md").read_text("utf-8").replace("\\\n", "")
    listed = re.search(r"^pip install (click .*)", page, re.MULTILINE)[1].split()
    assert set(listed) == REQUIRED.keys() - {"torch", "triton", "nvidia-cuda-nvrtc"}
