"""`perfsuite counters` under the real Nsight Compute. It needs a GPU that nothing else uses."""

import subprocess
import sys
from pathlib import Path

import pytest

from perfsuite.counters.collection import working_ncu
from perfsuite.errors import InputError
from perfsuite.plugin.project import suite_folder
from perfsuite.store.runs import read_run

pytestmark = pytest.mark.requires_gpu("bf16")
MIB = 2**20
EFFECTS = (
    "test_gemm.py::test_swizzle[16384-bf16]",
    "test_probes.py::test_transpose[8192]",
    "test_probes.py::test_bank_conflicts[96]",
    "test_attention.py::test_forward[4096-128-bf16-full]",
)


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """The counters of each case, by its test's name without parameters, and its own."""
    folder = tmp_path_factory.mktemp("counters")
    try:
        working_ncu(folder)
    except InputError as error:
        pytest.skip(str(error))
    tests = [*(suite_folder() / test for test in EFFECTS), Path(__file__).parent / "ncu/calls.py"]
    run_file = folder / "run.json"
    command = [sys.executable, "-m", "perfsuite", "counters", *tests, f"--perf-json={run_file}"]
    subprocess.run(command, check=False)  # a verdict on their times is not the subject
    records = [case.record for case in read_run(run_file).cases]
    return {(one.test.partition("[")[0], one.name): one.facts.counters for one in records}


def test_swizzle_cuts_dram_traffic(counted):
    assert counted["test_swizzle", "on"].dram_bytes < counted["test_swizzle", "off"].dram_bytes / 2


@pytest.mark.parametrize(
    ("test", "plain", "padded"),
    [("test_transpose", "32x32", "32x33"), ("test_bank_conflicts", "32-way", "padded")],
)
def test_padding_removes_the_conflicts(counted, test, plain, padded):
    assert counted[test, plain].conflicts_matter
    assert not counted[test, padded].conflicts_matter


def test_flash_attention_moves_a_fraction_of_naives_bytes(counted):
    flash, naive = (counted["test_forward", name] for name in ("tuned", "naive"))
    assert flash.dram_bytes < naive.dram_bytes / 5


@pytest.mark.parametrize(
    ("test", "kernels", "mebibytes"),
    [
        ("test_in_place", 1, 512),
        ("test_three_kernels", 3, 1536),
        ("test_backward", 1, 768),
        ("test_graph", 2, 1024),
    ],
)
def test_a_call_is_counted_once_and_alone(counted, test, kernels, mebibytes):
    counters = counted[test, None]
    assert counters.kernels == kernels
    assert counters.l2_bytes == pytest.approx(mebibytes * MIB, rel=0.02)
