"""The sections of docs/results.md on the timer, the suite and real faults.

Commands that need a GPU, or many minutes, have their tables kept in tests/data/printed/.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks import effects, ratios
from perfsuite.store.runs import read_run

ROOT = Path(__file__).parents[1]
EXAMPLE_RUN = "examples/runs/h100.json"
# The families whose shapes are a sweep, or that fall short.
PEERS = {
    ("test_shapes bf16", "tuned", "cublas"): "bf16 GEMM, squares and a model's shapes",
    ("test_shapes e4m3", "tuned", "cublas"): "FP8 GEMM, the same",
    ("test_scaled_fp8", "tuned", "cublas"): "FP8 GEMM scaled by tensor, channel or block",
    ("test_forward_by_length", "tuned", "cudnn"): "Attention forward, head size 128",
    ("test_backward_by_length", "tuned", "cudnn"): "Attention backward, the same",
    ("test_softmax bf16", "tuned", "compiled"): "Softmax",
}


def printed(name: str) -> str:
    return "\n" + (ROOT / f"tests/data/printed/{name}.md").read_text("utf-8").strip() + "\n"


def live_runs() -> Iterator[str]:
    yield "## Live runs"
    yield """
`python -m benchmarks.live_runs`, on the H100 80GB HBM3 that the shipped baselines are from, with
warm caches. A run of 359 cases leaves out the compile tests.
"""
    yield f"```text{printed('live_runs')}```"
    yield """
On GPUs that were new to all or nearly all of them, the runs of 808 cases with empty caches.
The first two H200s had a busy host.
"""
    yield f"```text{printed('live_runs_elsewhere')}```"


def time_to_verdict() -> Iterator[str]:
    yield "## Time to a verdict"
    yield """
`python -m benchmarks.time_to_verdict --perf-strict`, once: the first row on an H100 80GB HBM3 that
was new to the shipped baselines, and `ab` on an H200. Each row starts with empty caches, so a
case's time includes its first call."""
    yield printed("time_to_verdict")
    yield """\
Of that first run, the compile tests took 38 s with every core busy, and the timed cases 186 s, in
turn. Those include 40 s of rest for the GPU, and torch.compile and cuDNN's plans on one core. On an
H200 whose busy host ran Python at 0.6 of the speed, a first run took 304 s."""


def timer() -> Iterator[str]:
    yield "## The timer beside other tools"
    yield """
`python -m benchmarks.peers 4`, on an H100 80GB HBM3. Median µs and, in brackets, the range over
four processes."""
    yield printed("peers")
    yield """\
A kernel's record includes its start and end, which add under 1 µs. `do_bench` and pytest-benchmark
time a hot loop, so the power cap sets their GEMM figures. NVBench is stopped after 2 s a case."""


def best_peers() -> Iterator[str]:
    yield "## Beside FlashAttention-3 and DeepGEMM"
    yield """
`benchmarks/best_peers.py`, in one process on an H100 80GB HBM3. A ratio is the peer's time over
ours. Attention's family gives its head size, which is 128 in FP8, and its shape gives the length,
in a batch of 16,384 tokens. A product is m-n-k. Every output is checked."""
    yield printed("best_peers")
    yield """\
Both sides transpose FP8 values within the call. The peers are the builds `fa3-fwd` 0.0.3 and
`sgl-deep-gemm` 0.1.5.post1."""


def suite() -> Iterator[str]:
    records = read_run(ROOT / EXAMPLE_RUN).timings
    found = ratios.ratios(records)
    yield "## The suite's effects"
    yield f"""
`python -m benchmarks.ratios {EXAMPLE_RUN}`, a run on an H100 80GB HBM3. A ratio is the
peer's time over ours.

| Kernel | Beside | Geometric mean | Least |
|---|---|---|---|"""
    for key, name in PEERS.items():
        mean, least = statistics.geometric_mean(found[key].values()), min(found[key].values())
        yield f"| {name} | {key[2]} | {mean:.2f}× | {least:.2f}× |"
    yield f"""
`python -m benchmarks.effects {EXAMPLE_RUN}` prints all {len(effects.SPEEDUPS)} effects.

| Effect | Test | Speed-up |
|---|---|---|"""
    times, shown = {record.id: record.time_us for record in records}, set()
    for effect, test, fast, slow, target in effects.SPEEDUPS:
        if target and effect not in shown:
            shown.add(effect)
            speedup = times[f"{test}::{slow}"] / times[f"{test}::{fast}"]
            yield f"| {effect} | `{test.partition('::')[2]}` | {speedup:.2f}× |"


def cliffs() -> Iterator[str]:
    yield "## Cliffs"
    yield """
The deepest finds of `perfsuite run -m cliffs`, in bf16 on an H100 80GB HBM3.
A product is m × n × k. In attention, with empty caches, it timed 20 shapes and found none.
`python -m benchmarks.cliff_finding` sets the search beside random sampling, by simulation."""
    yield printed("cliffs")


def steps() -> Iterator[str]:
    yield "## Faults in a training step"
    yield """
`python -m benchmarks.step_faults`, on an H100 80GB HBM3. Each fault is planted in a four-layer
Llama's step of 22 ms, and this is its first cause.
"""
    yield f"```text{printed('step_faults')}```"


def history() -> Iterator[str]:
    yield "## Changes in a history"
    yield """
`python -m benchmarks.history_detection`, on recorded runs of 112 cases on the H100 80GB HBM3.
A step or a creep of 0.3% a night is planted in 60 nights. Only the first two rows are all real
noise: the other GPUs are simulated, with offsets as wide as the recorded ones."""
    yield printed("history_detection")
