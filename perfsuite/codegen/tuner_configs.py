"""Compiles an autotuner's configurations on every core, where Triton would compile them in turn.

Forks only fill Triton's cache on disk. The autotuner then goes on as it would have, after they
have ended, and meets any configuration's error for itself. This uses the autotuner's private API.
"""

import functools
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any
from unittest.mock import patch

from perfsuite.codegen.isolation import Job, wait_for_room
from perfsuite.hardware.cores import usable_cores

# A fork that hangs is ended after this long, on top of so many times what the first one took.
_PATIENCE_S, _PATIENCE_FACTOR = 60, 20


@contextmanager
def compiled_together(triton: ModuleType) -> Iterator[None]:
    """The caller gives the module, since importing Triton would fix the variables that it reads."""
    kind = triton.runtime.autotuner.Autotuner
    prune, bench = kind.prune_configs, kind._bench
    untried: dict[int, list[Any]] = {}  # by autotuner

    def noted(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        configs = untried[id(tuner)] = list(prune(tuner, *args, **kwargs))
        return configs

    def watched(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
        rest = untried[id(tuner)] = [one for one in untried.get(id(tuner), ()) if one is not config]
        start = time.monotonic()
        with _cache_misses(triton) as misses:
            timings = bench(tuner, *args, config=config, **kwargs)
        # Only now is it known that the cache is cold, and that forks would have work.
        if misses and len(rest) > 1 and usable_cores() > 1:
            limit_s = round(_PATIENCE_S + _PATIENCE_FACTOR * (time.monotonic() - start))
            with suppress(OSError):  # there is no room for another process
                _compile_all(triton, tuner, untried.pop(id(tuner)), args, kwargs, limit_s)
        return timings

    with patch.object(kind, "prune_configs", noted), patch.object(kind, "_bench", watched):
        yield


@contextmanager
def _cache_misses(triton: ModuleType) -> Iterator[list[bool]]:
    knobs, misses = triton.knobs.compilation, []
    theirs = knobs.listener

    def listen(*, cache_hit: bool, **more: object) -> None:
        if not cache_hit:
            misses.append(True)
        if theirs:
            theirs(cache_hit=cache_hit, **more)

    knobs.listener = listen
    try:
        yield misses
    finally:
        knobs.listener = theirs


def _compile_all(
    triton: ModuleType,
    tuner: Any,
    configs: Sequence[Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    limit_s: int,
) -> None:
    driver = triton.runtime.driver.active
    # A fork cannot call CUDA, so it is given the answers.
    device, target = driver.get_current_device(), driver.get_current_target()

    def compile_one(config: Any) -> bool:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(limit_s)
        driver.get_current_device = lambda: device
        driver.get_current_target = lambda: target
        driver.get_current_stream = lambda *_: 0
        settings = kwargs | config.all_kwargs()
        if config.pre_hook:  # it may set a descriptor's block, which the binary depends on
            with suppress(RuntimeError):  # or clear an output, which needs CUDA
                config.pre_hook(tuner.nargs | settings)
        tuner.fn.run(*args, **(settings | {"warmup": True}))
        return True

    with ExitStack() as jobs:
        running: list[Job[bool]] = []
        for config in configs:
            wait_for_room(running, usable_cores())
            running.append(Job(functools.partial(compile_one, config), bool))
            jobs.callback(running[-1].cancel)
        for job in running:
            job.result()
