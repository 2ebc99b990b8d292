"""Prints the effect that each module of the suite is about, from a run file, as Markdown.

python -m benchmarks.effects examples/runs/h100.json
"""

import sys
from pathlib import Path

from perfsuite.store.runs import read_run
from perfsuite.units import figure

# What it shows, the test, the faster case, the slower case, and the target on an H100.
SPEEDUPS = [
    ("Fused over eager", "test_elementwise::test_fusion[128M-bf16]", "fused", "eager", 2.8),
    ("Fused over compiled", "test_elementwise::test_fusion[128M-bf16]", "fused", "compiled", None),
    ("Tile 128 over tile 16", "test_gemm::test_tile_size[4096-bf16]", "tile128", "tile16", None),
    ("Swizzle on over off", "test_gemm::test_swizzle[16384-bf16]", "on", "off", 1.3),
    ("Tuned over pointer loads", "test_gemm::test_matmul[8192-bf16]", "tuned", "pointer", None),
    *(
        ("Ours over naive", f"test_attention::test_forward[4096-{case}]", "tuned", "naive", 5)
        for case in ("64-bf16-full", "64-bf16-causal", "128-bf16-full", "128-bf16-causal")
    ),
    (
        "Specialised over plain",
        "test_attention::test_forward[4096-128-bf16-full]",
        "tuned",
        "plain",
        None,
    ),
    ("No spills over spills", "test_probes::test_spills[256]", "clean", "spilled", 3),
    ("No conflict over 32-way", "test_probes::test_bank_conflicts[96]", "1-way", "32-way", 25),
    ("Padded over plain", "test_probes::test_transpose[8192]", "32x33", "32x32", 1.5),
    ("E4M3 over bf16", "test_low_precision::test_fp8[8192-e4m3]", "tuned", "bf16", 1.7),
    ("E5M2 over bf16", "test_low_precision::test_fp8[8192-e5m2]", "tuned", "bf16", 1.7),
    ("L2 over HBM", "test_hierarchy::test_levels[1024]", "l2", "hbm", None),
    ("Shared memory over L2", "test_hierarchy::test_levels[1024]", "shared", "l2", None),
    ("Pinned over pageable", "test_hierarchy::test_host_link[to_gpu]", "pinned", "pageable", None),
    ("Warm over cold", "test_hierarchy::test_working_set[0.25xL2]", "warm", "cold", None),
    ("Warm over cold", "test_hierarchy::test_working_set[8xL2]", "warm", "cold", None),
    ("One read over 64", "test_hierarchy::test_item_in_a_loop[64]", "once", "each", None),
    ("Stride 1 over 32", "test_probes::test_coalescing[4M]", "stride1", "stride32", None),
    ("8 KiB over 192", "test_probes::test_shared_memory_occupancy[32K]", "8KiB", "192KiB", None),
    ("Bounded over free", "test_probes::test_register_limits[rare]", "bounded", "free", None),
    ("Free over bounded", "test_probes::test_register_limits[common]", "free", "bounded", None),
    ("cp.async over none", "test_gemm::test_pipeline[4096]", "cp_async", "unpipelined", None),
    ("TMA over cp.async", "test_gemm::test_pipeline[4096]", "tma", "cp_async", None),
    ("WGMMA over mma.sync", "test_gemm::test_tensor_instruction[4096]", "wgmma", "mma_sync", None),
    ("INT8 over bf16", "test_gemm::test_dtypes[4096]", "int8-tuned", "bf16-tuned", None),
    ("Backward over naive", "test_attention::test_backward[4096-full]", "tuned", "naive", None),
    ("Hopper over Ampere", "test_attention::test_generations[4096]", "hopper", "flash", None),
    (
        "Shared over copied",
        "test_attention::test_grouped_queries[32-512]",
        "tuned",
        "repeated",
        None,
    ),
    ("FP8 over bf16", "test_attention::test_fp8[4096]", "fp8", "bf16", None),
    ("Scaled over bf16", "test_low_precision::test_scaled_fp8[4096-block]", "tuned", "bf16", None),
    ("Fused over eager", "test_low_precision::test_quantise_fp8[strip]", "tuned", "eager", None),
    ("Batch over GEMVs", "test_serving::test_batching[16]", "tuned", "gemvs", None),
    ("One GEMM over two", "test_serving::test_concatenated[16]", "tuned", "separate", None),
    ("Graph over eager", "test_serving::test_launch_bound[16]", "graph", "eager", None),
    ("Grouped over loop", "test_serving::test_experts[1024]", "tuned", "loop", None),
    ("FP8 cache over bf16", "test_serving::test_paged_decode[64-4096]", "fp8", "tuned", None),
    ("One launch over 64", "test_serving::test_persistent[64-1024]", "tuned", "launches", None),
    ("Overlap over series", "test_overlap::test_copies[8]", "overlapped", "series", None),
    ("INT4 over bf16", "test_low_precision::test_four_bit_weights[1]", "int4", "bf16", 2),
]


def main(run_file: str) -> None:
    records = {case.record.id: case.record for case in read_run(Path(run_file)).cases}
    print("| Effect | Test | µs | Speed-up | Target | Share of roofline |")
    print("|---|---|---|---|---|---|")
    for effect, test, fast_name, slow_name, target in SPEEDUPS:
        fast, slow = (records.get(f"{test}::{name}") for name in (fast_name, slow_name))
        if not (fast and slow):
            print(f"The run lacks {test}.", file=sys.stderr)
            continue
        speedup = slow.time_us / fast.time_us
        goal = "" if target is None else f"{target}×" + (", missed" if speedup < target else "")
        print(
            f"| {effect} | `{test.partition('::')[2]}` "
            f"| {figure(fast.time_us)} against {figure(slow.time_us)} "
            f"| {speedup:.2f}× | {goal} | {fast.roofline_share:.0%} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
