"""What Triton's and Inductor's autotuners chose, and making them choose as a baseline's did.

It uses the private API of both. tests/harness/test_private_apis.py guards that.
"""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch

from perfsuite.model.steps import Choice, Setting


@contextmanager
def choices_made(baseline: Mapping[str, Choice]) -> Iterator[dict[str, Choice]]:
    """Collect the choices of the calls inside. Inductor's follow the baseline's.

    Inductor chooses between near ties by a few noisy timings. Its kernels' labels hold a digest of
    their source and of the compilers' versions, so only unchanged code is held to an old choice.
    """
    made: dict[str, Choice] = {}
    with ExitStack() as patches:
        if "triton" in sys.modules:
            patches.enter_context(_watching_triton(made))
        if "torch._dynamo" in sys.modules and torch.cuda.is_initialized():
            patches.enter_context(_watching_inductor(made, baseline))
        yield made


@contextmanager
def triton_choosing(choices: Mapping[str, Choice]) -> Iterator[set[str]]:
    """Launch with these choices. Yield the labels of those that the autotuner no longer offers."""
    from triton.runtime.autotuner import Autotuner

    run, withdrawn = Autotuner.run, set()

    def run_chosen(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        label = _triton_label(tuner, args, kwargs)
        if label not in choices:
            return run(tuner, *args, **kwargs)
        wanted = choices[label].settings
        config = next((one for one in tuner.configs if _settings(one) == wanted), None)
        if config is None:
            withdrawn.add(label)
            config = _config(wanted, tuner.configs[0].pre_hook)
        with patch.object(tuner, "configs", [config]):
            return run(tuner, *args, **kwargs)

    with patch.object(Autotuner, "run", run_chosen):
        yield withdrawn


def _watching_triton(made: dict[str, Choice]) -> Any:
    from triton.runtime.autotuner import Autotuner

    run = Autotuner.run

    def watched(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        result = run(tuner, *args, **kwargs)
        choice = Choice("triton", tuner.base_fn.__name__, _settings(tuner.best_config))
        made[_triton_label(tuner, args, kwargs)] = choice
        return result

    return patch.object(Autotuner, "run", watched)


def _triton_label(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    given = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
    key = (given.get(name) for name in tuner.keys)
    plain = [str(one) for one in key if isinstance(one, int | float | str)]
    return f"{tuner.base_fn.__name__}({','.join(plain)})"


def _watching_inductor(made: dict[str, Choice], baseline: Mapping[str, Choice]) -> Any:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    run: Any = CachingAutotuner.run

    def watched(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        digest = hashlib.sha256(f"{tuner.kernel_hash} {torch.__version__}".encode())
        label = digest.hexdigest()[:10]
        if label in baseline and label not in made:
            with suppress(Exception):  # the record then shows that the choices differ
                _hold_inductor_to(tuner, baseline[label].settings)
        result = run(tuner, *args, **kwargs)
        if tuner.kernel_hash and tuner.launchers:
            made[label] = Choice("inductor", "", _settings(tuner.launchers[0].config))
        return result

    return patch.object(CachingAutotuner, "run", watched)


def _hold_inductor_to(tuner: Any, settings: Mapping[str, Setting]) -> None:
    if not tuner.launchers:
        tuner.precompile()
    launcher = next((one for one in tuner.launchers if _settings(one.config) == settings), None)
    if launcher is None:  # its cache on disk has dropped all but its own choice
        if tuner.fn.fn is None:
            tuner.fn = tuner._reload_kernel().fn
        launcher = tuner._precompile_config(_config(settings, None)).make_launcher()
    launcher.config.found_by_coordesc = True  # or it would search on from here
    tuner.launchers = [launcher]
    tuner._cached_launcher = None  # later releases launch through this, once it is set


_OPTIONS = {"num_warps": None, "num_stages": None, "num_ctas": 1, "maxnreg": None}


def _settings(config: Any) -> dict[str, Setting]:
    options = {name: getattr(config, name) for name in _OPTIONS}
    given = config.kwargs | {name: one for name, one in options.items() if one != _OPTIONS[name]}
    return {name: one if isinstance(one, Setting) else str(one) for name, one in given.items()}


def _config(settings: Mapping[str, Setting], pre_hook: object) -> Any:
    from triton import Config

    options = {name: one for name, one in settings.items() if name in _OPTIONS}
    constants = {name: one for name, one in settings.items() if name not in _OPTIONS}
    return Config(constants, pre_hook=pre_hook, **options)
