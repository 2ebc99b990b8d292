"""An ordinary benchmark script, which knows nothing of perfsuite. It runs on a CPU or a GPU.

perfsuite run --perf-adopt examples/adopt/bench_norm.py --perf-update=new
perfsuite run --perf-adopt examples/adopt/bench_norm.py
"""

import argparse

import torch
from torch.utils import benchmark

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def layer_norm(x, weight):
    return torch.nn.functional.layer_norm(x, weight.shape, weight)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, nargs="+", default=[8, 24])
    results = []
    for rows in parser.parse_args().rows:
        x, weight = torch.randn(rows, 1024, device=DEVICE), torch.ones(1024, device=DEVICE)
        for norm in (rms_norm, layer_norm):
            timer = benchmark.Timer(
                "norm(x, weight)",
                globals={"norm": norm, "x": x, "weight": weight},
                label="norm",
                sub_label=f"{rows} rows",
                description=norm.__name__,
            )
            results.append(timer.blocked_autorange())
    benchmark.Compare(results).print()


if __name__ == "__main__":
    main()
