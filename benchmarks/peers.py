"""perfsuite beside pytest-benchmark, Triton's do_bench and NVBench, on the same kernels.

python -m benchmarks.peers [PROCESSES]

Each tool runs with its defaults, and NVBench (`pip install cuda-bench`) in a process of its own.
NVBench goes on for up to 15 s a case when its noise target is not met; here it is stopped at 2 s.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pytest

PROCESSES = 5
TOOLS = ("perfsuite", "do_bench", "pytest-benchmark", "NVBench")
# The true length of each kernel in µs, where it is known.
KERNELS = {
    "Spin 10 µs": 10,
    "The same behind 200 µs of Python": 10,
    "The same on a side stream": 10,
    "Our GEMM, 8192": None,
    "cuBLAS GEMM, 8192": None,
}


def call_for(kernel: str) -> tuple[Callable[..., object], tuple[object, ...]]:
    import torch

    from perfsuite.kernels.gemm.gemm import matmul
    from perfsuite.timing.instruments import spin

    if "GEMM" in kernel:
        a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
        fn, args = matmul if "Our" in kernel else torch.matmul, (a, b)
    else:
        side = torch.cuda.Stream() if "side" in kernel else None

        def fn() -> None:
            end = time.perf_counter() + (200e-6 if "Python" in kernel else 0)
            while time.perf_counter() < end:
                pass
            with torch.cuda.stream(side):
                spin(10)

        args = ()
    fn(*args)  # compiling is no tool's time
    torch.cuda.synchronize()
    return fn, args


def note(kernel: str, tool: str, time_us: float, seconds: float) -> None:
    with open(os.environ["READINGS"], "a", encoding="utf-8") as readings:
        print(json.dumps([kernel, tool, time_us, seconds]), file=readings)


# The peers go first, because launches cost more once perfsuite has attached CUPTI.
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("tool", ["pytest-benchmark", "do_bench", "perfsuite"])
def test_time(perf, benchmark, tool, kernel):
    import torch
    from triton.testing import do_bench

    fn, args = call_for(kernel)
    start = time.perf_counter()
    if tool == "perfsuite":
        time_us = perf.measure(fn, *args).time_us
    elif tool == "do_bench":
        time_us = 1e3 * do_bench(lambda: fn(*args), return_mode="median")
    else:
        benchmark(lambda: (fn(*args), torch.cuda.synchronize()))
        time_us = 1e6 * benchmark.stats.get("median")
    note(kernel, tool, time_us, time.perf_counter() - start)


def run_nvbench(results: str) -> None:
    import torch
    from cuda import bench

    def register(kernel: str) -> None:
        fn, args = call_for(kernel)

        def launch(given: bench.Launch) -> None:
            with torch.cuda.stream(torch.cuda.ExternalStream(given.get_stream().addressof())):
                fn(*args)

        bench.register(lambda state: state.exec(launch, batched=False)).set_name(kernel)

    for kernel in KERNELS:
        register(kernel)
    bench.run_all_benchmarks(["nvbench", "--devices", "0", "--timeout", "2", "--json", results])


def one_process(folder: Path) -> None:
    def run(*arguments: str) -> None:
        done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)

    run("pytest", "-q", "--perf-no-baselines", __file__)
    run("benchmarks.peers", "nvbench", f"{folder}/nvbench.json")
    for one in json.loads((folder / "nvbench.json").read_bytes())["benchmarks"]:
        summaries = {part["tag"]: part["data"] for part in one["states"][0]["summaries"]}
        tags = ("nv/cold/time/gpu/mean", "nv/cold/walltime")
        mean_s, seconds = (float(summaries[tag][0]["value"]) for tag in tags)
        note(one["name"], "NVBench", 1e6 * mean_s, seconds)


def main(processes: int) -> None:
    times, seconds = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["READINGS"] = f"{folder}/readings"
        for _ in range(processes):
            one_process(Path(folder))
        for line in Path(folder, "readings").read_text("utf-8").splitlines():
            kernel, tool, time_us, spent = json.loads(line)
            times[kernel, tool].append(time_us)
            seconds[tool].append(spent)

    def cell(kernel: str, tool: str) -> str:
        seen, truth = times[kernel, tool], KERNELS[kernel]
        median = statistics.median(seen)
        error = f", error {median - truth:+.1f}" if truth else ""
        return f"{median:.{2 if truth else 0}f}{error} ({(max(seen) - min(seen)) / median:.2%})"

    print(f"Median µs and, in brackets, the range over {processes} processes\n")
    print("| |", " | ".join(TOOLS), "|\n" + "|---" * (len(TOOLS) + 1) + "|")
    for kernel in KERNELS:
        print(f"| {kernel} |", " | ".join(cell(kernel, tool) for tool in TOOLS), "|")
    spent = (f"{statistics.median(seconds[tool]):.2f}" for tool in TOOLS)
    print("| Seconds a case |", " | ".join(spent), "|")


if __name__ == "__main__":
    if sys.argv[1:2] == ["nvbench"]:
        run_nvbench(sys.argv[2])
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else PROCESSES)
