"""Plants faults in a Llama's training step, and shows what the gate names first for each.

python -m benchmarks.step_faults [FOLDER]

It needs a GPU, transformers and liger-kernel. The two run files are kept in FOLDER.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Each fault, and the words that its first cause must hold: the kernel's, then the module's.
FAULTS = {
    "slower_norm": ("_rms_norm_", "RMSNorm"),
    "lost_fusion": ("elementwise", "MLP"),
    "attention_back_end": ("flash", "LlamaAttention"),
    "added_copy": ("elementwise", "MLP"),
    "added_item": ("DtoH", "MLP"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_training_step(perf, monkeypatch, fault):
    import torch
    import transformers
    from liger_kernel.ops import LigerSiLUMulFunction, rms_norm
    from liger_kernel.transformers import LigerRMSNorm
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from transformers.models.llama import modeling_llama

    planted = fault if "PLANT" in os.environ else None

    class MLP(modeling_llama.LlamaMLP):
        def forward(self, x):
            gate, up = self.gate_proj(x), self.up_proj(x)
            if planted == "added_copy":
                up = up.transpose(0, 1).contiguous().transpose(0, 1)
            if planted == "added_item":
                x[0, 0, 0].item()
            if planted == "lost_fusion":
                return self.down_proj(torch.nn.functional.silu(gate) * up)
            return self.down_proj(LigerSiLUMulFunction.apply(gate, up))

    monkeypatch.setattr(modeling_llama, "LlamaMLP", MLP)
    monkeypatch.setattr(modeling_llama, "LlamaRMSNorm", LigerRMSNorm)
    if planted == "slower_norm":
        settings = rms_norm.calculate_settings
        monkeypatch.setattr(rms_norm, "calculate_settings", lambda size: (settings(size)[0], 1))
    back_end = "FLASH" if planted == "attention_back_end" else "CUDNN"

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=16000,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=4,
        num_attention_heads=16,
        use_cache=False,
    )
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
        ids = torch.randint(config.vocab_size, (4, 1536))

    def step(model, optimizer, ids):
        with sdpa_kernel(getattr(SDPBackend, f"{back_end}_ATTENTION")):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    perf.measure(step, model, optimizer, ids, expect=torch.isfinite)


def main(folder: Path) -> int:
    import json

    from perfsuite.report.rows import json_report
    from perfsuite.store.runs import read_run

    def run(name: str, *options: str, **environment: str) -> list[dict]:
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "perfsuite", __file__]
        files = [f"--perf-baselines={folder / 'baselines'}", f"--perf-json={folder / name}"]
        subprocess.run([*command, *files, *options], env=os.environ | environment, check=False)
        return json.loads(json_report(read_run(folder / name)))["cases"]

    run("before.json", "--perf-update=new")
    missed = 0
    for (fault, words), case in zip(FAULTS.items(), run("after.json", PLANT="1"), strict=True):
        first = next(iter(case["causes"]), "")
        named = case["verdict"] == "slower" and all(word in first for word in words)
        missed += not named
        print(f"{fault}: {'named' if named else 'MISSED'}, {case['verdict']}: {first}")
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch)))
