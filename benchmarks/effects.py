"""Prints the effect that each module of the suite is about, from a run file, as Markdown.

python -m benchmarks.effects examples/runs/h100.json
"""

import sys
from pathlib import Path

from perfsuite.core.units import figure
from perfsuite.store.runs import read_run

# What it shows, the test, the faster case, the slower case, and the target on an H100.
SPEEDUPS = [
    ("Fused over eager", "test_elementwise::test_fusion[128M-bf16]", "fused", "eager", 2.8),
    ("Fused over compiled", "test_elementwise::test_fusion[128M-bf16]", "fused", "compiled", None),
    ("Tile 128 over tile 16", "test_gemm::test_tile_size[4096-bf16]", "tile128", "tile16", None),
    ("Swizzle on over off", "test_gemm::test_swizzle[16384-bf16]", "on", "off", 1.3),
    ("TMA over pointer loads", "test_gemm::test_matmul[8192-bf16]", "tuned", "pointer", None),
    ("Tuned over cuBLAS", "test_gemm::test_matmul[4096-bf16]", "tuned", "cublas", 0.95),
    ("Tuned over cuBLAS", "test_gemm::test_matmul[8192-bf16]", "tuned", "cublas", 0.95),
    *(
        (f"Ours over {peer}", f"test_attention::test_forward[4096-{size}-bf16-{mask}]", *sides)
        for peer, sides in (("naive", ("tuned", "naive", 5)), ("cuDNN", ("tuned", "cudnn", None)))
        for size in (64, 128)
        for mask in ("full", "causal")
    ),
    ("No spills over spills", "test_probes::test_spills[256]", "clean", "spilled", 3),
    ("No conflict over 32-way", "test_probes::test_bank_conflicts[96]", "1-way", "32-way", 25),
    ("Padded over plain", "test_probes::test_transpose[8192]", "32x33", "32x32", 1.5),
    ("E4M3 over bf16", "test_low_precision::test_fp8[8192-e4m3]", "tuned", "bf16", 1.7),
    ("E5M2 over bf16", "test_low_precision::test_fp8[8192-e5m2]", "tuned", "bf16", 1.7),
    ("E4M3 over cuBLAS's", "test_low_precision::test_fp8[8192-e4m3]", "tuned", "cublas", None),
]


def main(run_file: str) -> None:
    records = {case.record.id: case.record for case in read_run(Path(run_file)).cases}
    print("| Effect | Test | µs | Speed-up | Target | Share of roofline |")
    print("|---|---|---|---|---|---|")
    for effect, test, fast_name, slow_name, target in SPEEDUPS:
        fast, slow = records[f"{test}::{fast_name}"], records[f"{test}::{slow_name}"]
        speedup = slow.time_us / fast.time_us
        goal = "" if target is None else f"{target}×" + (", missed" if speedup < target else "")
        print(
            f"| {effect} | `{test.partition('::')[2]}` "
            f"| {figure(fast.time_us)} against {figure(slow.time_us)} "
            f"| {speedup:.2f}× | {goal} | {fast.roofline_share:.0%} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
