"""Plants real faults in real kernels, and shows what the gate says of each. It needs Hopper.

python -m benchmarks.planted_faults
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from perfsuite.report.causes import cause_text
from perfsuite.store.runs import read_run

# Each fault, and the words that must be among its causes. A bank conflict leaves no trace but time.
FAULTS = {
    "spills": "spills 0 B → ",
    "one pipeline stage": "num_stages 3 → 1",
    "mma.sync for WGMMA": "lost wgmma",
    "lost fusion": "launches 1 → 3",
    "another attention back end": "flash",
    "an added .item()": "new host sync",
    "lost swizzle": "GROUP 8 → 1",
    "bank conflict": "",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault(perf, monkeypatch, fault):
    import torch
    from torch.nn.attention import SDPBackend

    from perfsuite.kernels import elementwise
    from perfsuite.kernels.attention import attention
    from perfsuite.kernels.gemm import gemm
    from perfsuite.kernels.probes import probes

    planted = os.environ["PLANTED"] == "yes"
    side = 16384 if fault == "lost swizzle" else 4096
    x, y = torch.randn(2, side, side, device="cuda", dtype=torch.bfloat16)

    def product(tiling: gemm.Tiling, **change: int) -> None:
        tiling = tiling._replace(**change) if planted else tiling
        perf.measure(functools.partial(gemm.matmul_pointer, tiling=tiling), x, y, expect=x @ y)

    square = gemm.Tiling(128, 128, 64, warps=4, stages=3)
    if fault == "spills":
        product(gemm.Tiling(128, 256, 64, warps=8, stages=3), warps=4)
    elif fault == "one pipeline stage":
        product(square, stages=1)
    elif fault == "mma.sync for WGMMA":
        monkeypatch.setenv("DISABLE_MMA_V3", str(int(planted)))
        product(square._replace(group=4))  # a tiling of its own, so that it is compiled here
    elif fault == "lost swizzle":
        product(square, group=1)
    elif fault == "lost fusion":
        fn = elementwise.relu_scale_bias_ref if planted else elementwise.relu_scale_bias
        perf.measure(fn, x, 1.5, 0.25)
    elif fault == "another attention back end":
        backend = SDPBackend.FLASH_ATTENTION if planted else SDPBackend.CUDNN_ATTENTION
        q = x.view(2, 16, 4096, 128)
        perf.measure(lambda q: attention.torch_attention(q, q, q, False, backend), q)
    elif fault == "an added .item()":
        perf.measure(lambda x: x.sum().item() if planted else x.sum(), x)
    else:
        table = torch.arange(probes.TABLE, device="cuda", dtype=torch.int32)
        perf.measure(lambda table: probes.strided_sum(table, 1 + planted, 96, 1056), table)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_file = Path(folder, "run.json")
        command = [sys.executable, "-m", "pytest", "-q", __file__, f"--perf-baselines={folder}/old"]
        for planted, option in (("no", "--perf-update=new"), ("yes", f"--perf-json={run_file}")):
            environment = os.environ | {"PLANTED": planted}
            done = subprocess.run([*command, option], env=environment, capture_output=True)
            if planted == "no" and done.returncode:
                sys.exit(done.stdout.decode())
        cases = read_run(run_file).cases
    print("| Fault | Verdict | Change | First causes |\n|---|---|---|---|")
    missed = []
    for (fault, cause), case in zip(FAULTS.items(), cases, strict=True):
        judged = case.judgement
        changes = [one for one in judged.causes if one.kind != "kernel_time"]
        causes = "; ".join(map(cause_text, changes[:3]))
        print(f"| {fault} | `{judged.verdict}` | {(judged.ratio or 1) - 1:+.0%} | {causes} |")
        if judged.verdict != "slower" or cause not in causes:
            missed.append(fault)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
