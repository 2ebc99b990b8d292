"""Runs a launcher with its launches turned into compilations."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton
from msgspec.structs import replace
from triton.compiler import make_backend
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITFunction

from perfsuite.codegen.isolation import Failure, Job
from perfsuite.codegen.stand_in import standing_in_for
from perfsuite.core.code import Code
from perfsuite.core.devices import Device
from perfsuite.core.errors import InputError
from perfsuite.gpu import binary
from perfsuite.gpu.cuda_source import CompileError, CudaKernel
from perfsuite.gpu.inputs import leaves

_COMPILE = JITFunction.run
# Triton's autotuner steps over a configuration that fails in these ways, and so do we.
_RULED_OUT = ("CompileTimeAssertionFailure", "PTXASError")


class Compiled(NamedTuple):
    kernels: tuple[Code, ...]
    ruled_out: dict[str, str]  # why, by label
    used_triton: bool


class _Launch:
    """A kernel that is being compiled. It answers what launchers ask of a `CompiledKernel`."""

    def __init__(self, name: str, config: str, job: Job) -> None:
        self.name, self.config, self.job = name, config, job
        self.label = f"{name}[{config}]" if config else name

    def code(self) -> Code:
        result = self.job.result()
        if isinstance(result, Failure):
            raise CompileError(f"{self.label} does not compile: {result.message}")
        return replace(result, config=self.config)

    @property
    def ruled_out(self) -> str | None:
        """Say why an autotuner would step over this configuration, if it would."""
        result = self.job.result()
        skipped = self.config and isinstance(result, Failure) and result.kind in _RULED_OUT
        return result.message if skipped and isinstance(result, Failure) else None

    @property
    def n_regs(self) -> int:
        return self.code().registers

    @property
    def n_spills(self) -> int:
        return self.code().stack_bytes // 4

    @property
    def metadata(self) -> SimpleNamespace:
        code = self.code()
        return SimpleNamespace(shared=code.shared_bytes, num_warps=code.threads // 32)

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: object) -> Callable[..., None]:
        return lambda *args, **kwargs: None


class _Interceptor:
    def __init__(self, capability: int, undo: ExitStack) -> None:
        self._capability, self._undo = capability, undo
        self._binders: dict[int, Any] = {}
        self._config = ""
        # By specialisation, so that a loop of launches compiles once.
        self.triton: dict[tuple[int, str], _Launch] = {}
        self.cuda: dict[tuple[CudaKernel, int], Code] = {}

    def launch(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> _Launch:
        if id(kernel) not in self._binders:
            self._binders[id(kernel)] = kernel.create_binder()[-1]
        _, *specialisation = self._binders[id(kernel)](*args, **kwargs)
        key = id(kernel), str(specialisation)
        if key not in self.triton:
            self._make_room()
            job = Job(functools.partial(self._compile, kernel, args, kwargs))
            self._undo.callback(job.cancel)
            self.triton[key] = _Launch(kernel.__name__, self._config, job)
        return self.triton[key]

    def tune(self, tuner: Any, /, *args: Any, **kwargs: Any) -> _Launch | None:
        """Launch every configuration that the autotuner would try."""
        named = dict(zip(tuner.arg_names, args, strict=False))
        with patch.object(tuner, "nargs", named, create=True):
            configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        self._undo.enter_context(patch.object(tuner, "best_config", configs[0], create=True))
        launched = None
        for config in configs:
            settings = config.all_kwargs()
            if config.pre_hook is not None:
                config.pre_hook(named | kwargs | settings)
            with patch.object(self, "_config", _describe_config(settings)):
                launched = tuner.fn.run(*args, **kwargs, **settings)
        return launched

    def launch_cuda(
        self, kernel: CudaKernel, grid: object, block: tuple[int, ...], *args: object
    ) -> None:
        threads = math.prod(block)
        self.cuda[kernel, threads] = kernel.code(self._capability, threads)

    def results(self) -> Compiled:
        launches = self.triton.values()
        viable = {launch.name for launch in launches if not launch.ruled_out}
        kept = (one for one in launches if not (one.ruled_out and one.name in viable))
        kernels = (*(launch.code() for launch in kept), *self.cuda.values())
        ruled_out = {one.label: why for one in launches if (why := one.ruled_out)}
        return Compiled(kernels, ruled_out, bool(launches))

    def _compile(self, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Code:
        kernel.device_caches.clear()  # of a real GPU; this runs in a fork
        compiled = _COMPILE(kernel, *args, grid=None, warmup=True, **kwargs)
        return binary.triton_code(compiled, self._capability)

    def _make_room(self) -> None:
        running = [launch.job for launch in self.triton.values() if launch.job.running]
        if len(running) >= len(os.sched_getaffinity(0)):
            running[0].result()
        # Each fork would otherwise hash the whole compiler, and ask ptxas for its version.
        triton_key()
        make_backend(triton.runtime.driver.active.get_current_target()).hash()


def compile_launcher(
    fn: Callable[..., object], args: tuple[object, ...], kwargs: Mapping[str, object], card: Device
) -> Compiled:
    if triton.knobs.runtime.interpret:
        raise InputError("Kernels cannot be compiled while TRITON_INTERPRET is set.")
    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    place = tensors[0].device if tensors else torch.device("meta")
    with ExitStack() as undo:
        interceptor = _Interceptor(card.capability, undo)
        with (
            standing_in_for(card, place),
            patch.object(JITFunction, "run", _as_method(interceptor.launch)),
            patch.object(Autotuner, "run", _as_method(interceptor.tune)),
            patch.object(CudaKernel, "launch", _as_method(interceptor.launch_cuda)),
            torch.compiler.set_stance("force_eager"),
        ):
            try:
                fn(*args, **kwargs)
            except (RuntimeError, NotImplementedError) as error:
                if "meta tensor" in str(error):
                    error.add_note("This launcher reads values, so give it CPU tensors.")
                raise
        return interceptor.results()


def _as_method(bound: Callable[..., object]) -> Callable[..., object]:
    return lambda instance, /, *args, **kwargs: bound(instance, *args, **kwargs)


def _describe_config(settings: Mapping[str, object]) -> str:
    shown = (item for item in settings.items() if item != ("num_ctas", 1))
    return ", ".join(f"{name}={value}" for name, value in shown)
