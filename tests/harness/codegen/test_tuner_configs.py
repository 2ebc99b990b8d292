"""An autotuner's configurations compile in forks, and it then finds them in Triton's cache.

The compiler and the autotuner are real. The driver loads and launches nothing.
"""

import json
import os
import subprocess
import sys

import pytest
from command import perfsuite

IMPORTS = """
import json, os, pathlib
from types import SimpleNamespace

import torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

from perfsuite.codegen import tuner_configs

tuner_configs.usable_cores = lambda: 2
PROCESS = os.getpid()

def with_cuda(answer):
    def ask(*_):
        if os.getpid() != PROCESS:
            raise RuntimeError("CUDA cannot be used in a fork")
        return answer
    return ask
"""
DRIVER = """
triton.runtime.driver.set_active(SimpleNamespace(
    get_current_device=with_cuda(0),
    get_current_stream=with_cuda(0),
    get_current_target=with_cuda(GPUTarget("cuda", 90, 32)),
    launcher_cls=with_cuda(with_cuda(None)),
    utils=SimpleNamespace(
        load_binary=with_cuda((1, 1, 32, 0, 1024)),
        unload_module=lambda module: None,
        get_device_properties=with_cuda({"max_shared_mem": 2**17}),
    ),
))
"""
TUNED = """
def listen(*, cache_hit, **more):
    with open("compiled", "a") as file:
        print(json.dumps([os.getpid() == PROCESS, cache_hit]), file=file)

triton.knobs.compilation.listener = listen
ranks = iter([4, 3, 1, 2])

def rank(call, quantiles):
    call()
    return [next(ranks)] * 3

sizes = (32, 64, 16, 128, 256)
configs = [triton.Config({"BLOCK": size}, pre_hook=with_cuda(None)) for size in sizes]

lazily = {"early_config_prune": lambda configs, *args, **kwargs: iter(configs)}

@triton.autotune(configs, ["count"], lazily, do_bench=rank)
@triton.heuristics({"EVEN": lambda given: given["count"] % given["BLOCK"] == 0})
@triton.jit
def clear(x, count, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK > 16)
    tl.store(x + tl.arange(0, BLOCK), 0)

def tune():
    x = torch.empty(256, device="cuda" if torch.cuda.is_available() else "cpu")
    clear[(1,)](x, 128)
    assert clear.best_config.kwargs == {"BLOCK": 128}
    assert triton.knobs.compilation.listener is listen
"""
KERNEL = IMPORTS + DRIVER + TUNED
TEST = "def test_it(perf): tune()"
SCRIPT = """
from torch.utils.benchmark import Timer

tune()
Timer("sum(range(99))").timeit(1)
"""
OWN_MISS, OWN_HIT, FORKS_MISS = [True, False], [True, True], [False, False]
TOGETHER = [OWN_MISS, *[FORKS_MISS] * 3, *[OWN_HIT] * 3]


@pytest.fixture
def compiled(scratch, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)

    def read():
        log = scratch.root / "compiled"
        lines = log.read_text().splitlines()
        log.unlink()
        return list(map(json.loads, lines))

    return read


def test_forks_compile_for_a_cold_cache_and_none_starts_for_a_warm_one(scratch, compiled):
    scratch.pytester.makepyfile(test_it=KERNEL + TEST)
    for expected in (TOGETHER, [OWN_HIT] * 4):
        done = perfsuite("run", ".")
        assert "1 passed" in done.stdout
        assert compiled() == expected


def test_no_fork_starts_where_another_worker_may_be_timing(scratch, compiled):
    # Triton 3.9 by itself needs a list.
    scratch.pytester.makepyfile(test_it=KERNEL.replace("iter(configs)", "configs") + TEST)
    subprocess.run(
        [sys.executable, "-m", "pytest", "-n2"],
        check=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert compiled() == [OWN_MISS] * 4


def test_an_adopted_script_has_them_too(scratch, compiled):
    scratch.pytester.makepyfile(bench=KERNEL + SCRIPT)
    done = perfsuite("run", "--perf-adopt", "bench.py", "--perf-no-baselines")
    assert "1 passed" in done.stdout
    assert compiled() == TOGETHER
