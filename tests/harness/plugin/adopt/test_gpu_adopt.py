"""Adopted scripts on a real GPU."""

import pytest

pytestmark = pytest.mark.requires_gpu()

SCRIPT = """
import os, torch, triton, triton.language as tl
from triton.testing import do_bench, do_bench_cudagraph

@triton.autotune([triton.Config({"BLOCK": size}) for size in (1024, 2048)], key=["n"])
@triton.jit
def scale(x, out, n, PASSES: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < n)
    for _ in range(PASSES):
        value = tl.sin(value)
    tl.store(out + at, value, at < n)

def ours(x):
    out, n = torch.empty_like(x), x.numel()
    scale[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, int(os.environ["PASSES"]))
    return out

x = torch.randn(2**24, device="cuda")
leaf = x.clone().requires_grad_()
y = leaf.exp()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    x.cos()
do_bench(lambda: ours(x))
do_bench_cudagraph(lambda: x.neg())
do_bench(lambda: y.backward(x, retain_graph=True), grad_to_none=[leaf])
do_bench(graph.replay)
do_bench(lambda: sorted(range(10_000)))
"""


def test_a_slower_kernel_fails_its_own_case_and_is_named(scratch, monkeypatch):
    (scratch.root / "bench.py").write_text(SCRIPT)
    monkeypatch.setenv("PASSES", "1")
    scratch.run("--perf-adopt", "bench.py", "--perf-update=new")
    timers = [case["timer"] for case in scratch.cases.values()]
    assert timers == ["device"] * 4 + ["host"]  # and none is the autotuner's
    monkeypatch.setenv("PASSES", "40")
    scratch.run("--perf-adopt", "bench.py", "--perf-tolerance=20%").assert_outcomes(failed=1)
    ours, *others, _ = scratch.cases.values()
    assert (ours["verdict"], ours["breakdown"][0]["name"]) == ("slower", "scale")
    assert [case["verdict"] for case in others] == ["same"] * 3


SPINS = """
from triton.testing import do_bench
from perfsuite.timing.instruments import spin
import time, torch

torch.zeros(1, device="cuda")
for length in (50, 200):
    print("took", do_bench(lambda: (time.sleep(0.002), spin(length))))
"""


def test_a_timing_that_k_leaves_out_reads_like_a_case(scratch):
    (scratch.root / "bench.py").write_text(SPINS)
    options = "-k", "length:50", "-rP", "--perf-no-baselines"
    lines = scratch.run("--perf-adopt", "bench.py", *options).outlines
    assert len(scratch.cases) == 1
    took = [float(line.split()[1]) for line in lines if line.startswith("took")]
    assert took == pytest.approx([0.05, 0.2], rel=0.2)
