"""All that compiling for a target uses of Triton beyond its documented interface."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from perfsuite.gpu import triton_release
from perfsuite.hardware.devices import Device

Answer = Callable[[Any], Callable[..., Any]]  # makes a function that returns this value
REGISTERS_PER_SM = 65536
# The autotuner steps over a configuration that raises one of these.
SKIPPED_BY_AUTOTUNER = ("CompileTimeAssertionFailure", "PTXASError")

_RUN = JITFunction.run  # from before any interception
_BEFORE_3_5 = triton_release.installed() < (3, 5)
ACTIVE_DRIVER = "active" if _BEFORE_3_5 else "_active"
KEY_MODULE = "triton.compiler.compiler" if _BEFORE_3_5 else "triton.runtime.cache"


def driver_for(card: Device, place: torch.device, answer: Answer) -> AbstractContextManager[object]:
    properties = {
        "max_shared_mem": card.shared_limit,
        "max_num_regs": REGISTERS_PER_SM,
        "multiprocessor_count": card.sm_count,
        "warpSize": 32,
    }
    driver = SimpleNamespace(
        is_active=answer(True),
        get_current_target=answer(GPUTarget("cuda", card.capability, 32)),
        get_current_device=answer(0),
        set_current_device=answer(None),
        get_current_stream=answer(0),
        get_device_capability=answer(divmod(card.capability, 10)),
        get_active_torch_device=answer(place),
        get_device_interface=answer(torch.cuda),
        get_benchmarker=answer(triton.testing.do_bench),
        utils=SimpleNamespace(get_device_properties=answer(properties)),
    )
    return patch.object(triton.runtime.driver, ACTIVE_DRIVER, driver)


@contextmanager
def intercepting(launch: Callable[..., object], tune: Callable[..., object]) -> Iterator[None]:
    """Each gets the kernel or the autotuner, the launch's arguments, `grid` and `warmup`."""
    with (
        patch.object(JITFunction, "run", as_method(launch)),
        patch.object(Autotuner, "run", as_method(tune)),
    ):
        yield


def binder_of(kernel: Any) -> Any:
    """Return what turns a launch's arguments into those by name, a specialisation and options."""
    return kernel.create_binder()[-1]


def each_config(
    tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any], undo: ExitStack
) -> Iterator[dict[str, Any]]:
    """Yield the settings that an autotuner would try, each after its hook. The first is "best"."""
    named = dict(zip(tuner.arg_names, args, strict=False))
    with patch.object(tuner, "nargs", named, create=True):
        configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    undo.enter_context(patch.object(tuner, "best_config", configs[0], create=True))
    for config in configs:
        settings = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(named | kwargs | settings)
        yield settings


def prepare_to_fork() -> None:
    """Each fork would otherwise hash the whole compiler, and ask ptxas for its version."""
    import_module(KEY_MODULE).triton_key()
    make_backend(triton.runtime.driver.active.get_current_target()).hash()


def compile_in_fork(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kernel.device_caches.clear()  # of a real GPU
    return _RUN(kernel, *args, grid=None, warmup=True, **kwargs)


def build_host_stub(compiled: Any) -> None:
    """Before 3.7, a kernel's first launch compiles C for its signature, for a third of a second."""
    if triton_release.installed() < (3, 7):
        with suppress(Exception):  # such as a missing C compiler, which that launch reports
            driver = import_module("triton.backends.nvidia.driver")
            driver.CudaLauncher(compiled.src, compiled.metadata)


def as_method(function: Callable[..., object]) -> Callable[..., object]:
    return lambda instance, /, *args, **kwargs: function(instance, *args, **kwargs)
