"""The device timer against kernels of known length, and its range over fresh processes.

python -m benchmarks.timer_accuracy [PROCESSES]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

PROCESSES = 5


@pytest.fixture
def beside_do_bench(perf, record_property):
    """Time a call with perfsuite and then with Triton's do_bench, in the same process."""
    from triton.testing import do_bench

    def measure(fn, *args, **options):
        ours = perf.measure(fn, *args, **options).time_us
        theirs = 1000 * do_bench(lambda: fn(*args), return_mode="median")
        record_property("times_us", [ours, theirs])

    return measure


@pytest.mark.parametrize("where", ["alone", "behind 200 us of Python", "on a side stream"])
def test_spin_10_us(beside_do_bench, where):
    import torch

    from perfsuite.timing.instruments import spin

    stream = torch.cuda.Stream() if "side" in where else torch.cuda.current_stream()

    def call():
        end = time.perf_counter() + (200e-6 if "Python" in where else 0)
        while time.perf_counter() < end:
            pass
        with torch.cuda.stream(stream):
            spin(10)

    beside_do_bench(call)


@pytest.mark.parametrize("kernel", ["tuned", "cublas"])
def test_gemm_8192(beside_do_bench, kernel):
    import torch

    from perfsuite.kernels.gemm import matmul

    a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    beside_do_bench(matmul if kernel == "tuned" else torch.matmul, a, b)


def one_process() -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        options = [f"--junitxml={results}", "-ojunit_family=xunit1", f"--perf-baselines={folder}"]
        command = [sys.executable, "-m", "pytest", "-q", "--perf-strict", "--perf-update=all"]
        done = subprocess.run([*command, *options, __file__], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return {
            case.attrib["name"]: json.loads(reading.attrib["value"])
            for case in ElementTree.parse(results).iter("testcase")
            for reading in case.iter("property")
        }


def main() -> None:
    runs = [one_process() for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else PROCESSES)]
    print(f"Median µs, and the range over {len(runs)} processes")
    print(f"{'':45}{'perfsuite':>20}{'do_bench':>20}")
    for name in runs[0]:
        cells = []
        for times in zip(*(run[name] for run in runs), strict=True):
            median = statistics.median(times)
            cells.append(f"{median:.2f} ({(max(times) - min(times)) / median:.2%})")
        print(f"{name:45}{cells[0]:>20}{cells[1]:>20}")


if __name__ == "__main__":
    main()
