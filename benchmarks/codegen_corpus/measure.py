"""Checks and times every variant on this GPU, in about two minutes on 16 cores.

    python -m benchmarks.codegen_corpus.measure FOLDER

Writes FOLDER/codegen_corpus.tar.xz, with a line of JSON for each step of each variant and the
binaries that ran. A variant that fails, faults or hangs costs only itself.
"""

import functools
import hashlib
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

import torch
import triton
import triton.testing
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITFunction

from benchmarks.codegen_corpus.variants import FAMILIES, VARIANTS

DEVICE = "cuda"
CHECKED_BY_S, TIMED_BY_S, VARIANT_S = 70, 128, 45
ROUNDS = 2
REST_LENGTHS = 4


@functools.lru_cache(1)
def inputs_of(name):
    return FAMILIES[name].inputs(DEVICE)


@functools.lru_cache(1)
def expected_of(name):
    return FAMILIES[name].reference(*inputs_of(name)).float()


def check(name, settings):
    """Compile and run a variant. Return its error and the digests of its binaries."""
    digests, run = set(), JITFunction.run

    def noting(kernel, *args, **kwargs):
        compiled = run(kernel, *args, **kwargs)
        digests.add(hashlib.sha256(compiled.asm["cubin"]).hexdigest()[:16])
        return compiled

    expected = expected_of(name)
    # Or the allocator would hand back the previous variant's correct output.
    inputs_of(name)[0].new_full(expected.shape, torch.nan)
    with patch.object(JITFunction, "run", noting):
        out = FAMILIES[name].run(inputs_of(name), settings)
    error = ((out - expected).norm() / expected.norm()).nan_to_num(1).item()
    return {"error": error, "cubins": sorted(digests), "gpu": torch.cuda.get_device_name()}


@functools.cache
def evictor():
    from perfsuite.timing import instruments

    return instruments.CacheEvictor()


def take_round(name, settings):
    """Return the median time for which the GPU was busy, from a cold cache and after a rest."""
    # Not at the top: the first process forks, so nothing that it imports may touch the GPU.
    from perfsuite.timing import instruments, profiler
    from perfsuite.timing.activity import IncompleteTraceError

    call = functools.partial(FAMILIES[name].run, inputs_of(name), settings)
    for _ in range(2):  # the first loads the binary
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
    length_s = time.perf_counter() - start
    count, evict = 7 if length_s < 0.001 else 3, evictor()

    def samples():
        for _ in range(count):
            time.sleep(min(REST_LENGTHS * length_s, 0.01))
            instruments.release_kept_lines()
            evict()
            torch.cuda.synchronize()
            instruments.mark()
            call()
            torch.cuda.synchronize()
            instruments.mark()

    for _ in range(4):
        with suppress(IncompleteTraceError):
            times = [activity.busy_us for activity in profiler.trace(samples, count)]
            return {"time_us": round(statistics.median(times), 2)}
    raise IncompleteTraceError("the profiler kept losing records")


def take_round_by_any_timer(name, settings):
    try:
        return take_round(name, settings)
    except Exception as error:
        call = functools.partial(FAMILIES[name].run, inputs_of(name), settings)
        time_ms = triton.testing.do_bench(call, warmup=1, rep=10, return_mode="median")
        return {"time_us": round(1000 * time_ms, 2), "by_events": repr(error)[-200:]}


def work(step, variants, taken, log):
    while True:
        with taken.get_lock():
            index = taken.value
            taken.value += 1
        if index >= len(variants):
            return
        name, settings = variants[index]
        signal.alarm(VARIANT_S)
        try:
            result = step(name, settings)
        except Exception as error:
            result = {"failure": f"{type(error).__name__}: {str(error)[-300:]}"}
        with log.open("a") as file:
            known = {"family": name, "settings": settings, "triton": triton.__version__}
            file.write(json.dumps(known | result) + "\n")
        if "failure" in result:
            torch.cuda.synchronize()  # after a fault this raises, and a new process takes over


def in_processes(step, variants, log, processes, deadline):
    context = multiprocessing.get_context("fork" if processes > 1 else "spawn")
    taken, running = context.Value("i", 0), []
    while time.monotonic() < deadline:
        running = [process for process in running if process.is_alive()]
        while len(running) < processes and taken.get_obj().value < len(variants):
            running.append(context.Process(target=work, args=(step, variants, taken, log)))
            running[-1].start()
        if not running:
            break
        wait([process.sentinel for process in running], 0.5)
    for process in running:
        process.kill()
    for process in running:
        process.join(3)


def main(out):
    start = time.monotonic()
    folder = Path(tempfile.mkdtemp())
    log = folder / "steps.jsonl"
    log.touch()
    # Without line numbers and paths, the same source gives the same binary anywhere.
    os.environ.update(TRITON_CACHE_DIR=str(folder / "triton"), TRITON_DISABLE_LINE_INFO="1")
    triton_key()  # or each process would hash the compiler
    processes = min(len(os.sched_getaffinity(0)), 16)
    in_processes(check, VARIANTS, log, processes, start + CHECKED_BY_S)
    checked = [json.loads(line) for line in log.read_text().splitlines()]
    ran = [(one["family"], one["settings"]) for one in checked if "error" in one]
    ran = [variant for variant in VARIANTS if variant in ran]
    print(f"{len(ran)} of {len(VARIANTS)} ran, by {time.monotonic() - start:.0f} s", flush=True)
    for _ in range(ROUNDS):
        in_processes(take_round_by_any_timer, ran, log, 1, start + TIMED_BY_S)
        print(f"{log.read_text().count('time_us')} rounds, by {time.monotonic() - start:.0f} s")
    with tarfile.open(out / "codegen_corpus.tar.xz", "w:xz", preset=1) as archive:
        archive.add(log, log.name)
        for path in sorted(folder.glob("triton/*/*")):
            if path.suffix in (".cubin", ".json", ".ttir"):
                archive.add(path, str(path.relative_to(folder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
