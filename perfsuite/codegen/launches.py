"""Runs a launcher with its launches turned into compilations."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton
from msgspec.structs import replace

from perfsuite.codegen import triton_api
from perfsuite.codegen.isolation import Failure, Job, wait_for_room
from perfsuite.codegen.operators import OperatorCounter
from perfsuite.codegen.stand_in import standing_in_for
from perfsuite.errors import InputError
from perfsuite.gpu import binary
from perfsuite.gpu.cuda_source import CompileError, CudaKernel
from perfsuite.gpu.inputs import leaves
from perfsuite.hardware.cores import usable_cores
from perfsuite.hardware.devices import Device
from perfsuite.model.code import Code, Launch, Operators


class Compiled(NamedTuple):
    kernels: tuple[Code, ...]
    ruled_out: dict[str, str]  # why, by label
    used_triton: bool
    operators: Operators


class _Launch:
    """A kernel that is being compiled. It answers what launchers ask of a `CompiledKernel`."""

    def __init__(self, name: str, config: str, job: Job[Code]) -> None:
        self.name, self.config, self.job = name, config, job
        self.label = f"{name}[{config}]" if config else name
        self.grids: list[int | None] = []  # the blocks of each launch

    def code(self) -> Code:
        result = self.job.result()
        if isinstance(result, Failure):
            raise CompileError(f"{self.label} does not compile: {result.message}")
        assert result.launch is not None
        return replace(result, config=self.config, launch=_over(self.grids, result.launch))

    @property
    def ruled_out(self) -> str | None:
        """Say why an autotuner would step over this configuration, if it would."""
        result = self.job.result()
        skipped = (
            self.config
            and isinstance(result, Failure)
            and result.kind in triton_api.SKIPPED_BY_AUTOTUNER
        )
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

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        return lambda *args, **kwargs: self.grids.append(_blocks(grid))


class _Interceptor:
    def __init__(self, card: Device, undo: ExitStack, *, to_launch: bool) -> None:
        self._to_launch = to_launch
        self._capability, self._sm_count, self._undo = card.capability, card.sm_count, undo
        self._binders: dict[int, Any] = {}
        self._config = ""
        # By specialisation, so that a loop of launches compiles once.
        self.triton: dict[tuple[int, str], _Launch] = {}
        self.cuda: dict[tuple[CudaKernel, int], tuple[Code, list[int | None]]] = {}

    def launch(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> _Launch:
        if id(kernel) not in self._binders:
            self._binders[id(kernel)] = triton_api.binder_of(kernel)
        arguments, *specialisation = self._binders[id(kernel)](*args, **kwargs)
        key = id(kernel), str(specialisation)
        if key not in self.triton:
            self._make_room()
            job = Job(functools.partial(self._compile, kernel, args, kwargs), Code)
            self._undo.callback(job.cancel)
            self.triton[key] = _Launch(kernel.__name__, self._config, job)
        if not warmup:
            self.triton[key].grids.append(_blocks(grid(arguments) if callable(grid) else grid))
        return self.triton[key]

    def tune(self, tuner: Any, /, *args: Any, **kwargs: Any) -> _Launch | None:
        """Launch every configuration that the autotuner would try."""
        launched = None
        for settings in triton_api.each_config(tuner, args, kwargs, self._undo):
            with patch.object(self, "_config", _describe_config(settings)):
                launched = tuner.fn.run(*args, **kwargs, **settings)
        return launched

    def launch_cuda(
        self, kernel: CudaKernel, grid: tuple[int, ...], block: tuple[int, ...], *args: object
    ) -> None:
        threads = math.prod(block)
        if (kernel, threads) not in self.cuda:
            self.cuda[kernel, threads] = kernel.code(self._capability, threads), []
        self.cuda[kernel, threads][1].append(_blocks(grid))

    def results(self, operators: Operators) -> Compiled:
        launches = self.triton.values()
        viable = {launch.name for launch in launches if not launch.ruled_out}
        kept = (one for one in launches if not (one.ruled_out and one.name in viable))
        unlaunched = Launch(0, 0, self._sm_count)
        cuda = (
            replace(code, launch=_over(grids, unlaunched)) for code, grids in self.cuda.values()
        )
        kernels = (*(launch.code() for launch in kept), *cuda)
        ruled_out = {one.label: why for one in launches if (why := one.ruled_out)}
        return Compiled(kernels, ruled_out, bool(launches), operators)

    def _compile(self, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Code:
        compiled = triton_api.compile_in_fork(kernel, args, kwargs)
        if self._to_launch:
            triton_api.build_host_stub(compiled)
        unlaunched = Launch(0, 0, self._sm_count, binary.triton_settings(compiled))
        return replace(binary.triton_code(compiled, self._capability), launch=unlaunched)

    def _make_room(self) -> None:
        cores, workers = usable_cores(), int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
        # Twice its share, since the other workers do not compile all the time.
        most = min(cores, math.ceil(2 * cores / workers))
        wait_for_room((launch.job for launch in self.triton.values()), most)
        triton_api.prepare_to_fork()


def compile_launcher(
    fn: Callable[..., object],
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    card: Device,
    launched_on: Sequence[int] = (),
) -> Compiled:
    """For a capability in `launched_on`, Triton's cache gets all that a real launch needs."""
    if triton.knobs.runtime.interpret:
        raise InputError("Kernels cannot be compiled while TRITON_INTERPRET is set.")
    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    place = tensors[0].device if tensors else torch.device("meta")
    with ExitStack() as undo:
        interceptor = _Interceptor(card, undo, to_launch=card.capability in launched_on)
        with (
            OperatorCounter(place) as counter,
            standing_in_for(card, place),
            patch.object(torch.cuda, "synchronize", counter.synchronize),
            patch.object(torch.accelerator, "synchronize", counter.synchronize),
            triton_api.intercepting(interceptor.launch, interceptor.tune),
            patch.object(CudaKernel, "launch", triton_api.as_method(interceptor.launch_cuda)),
            torch.compiler.set_stance("force_eager"),
        ):
            fn(*args, **kwargs)
        return interceptor.results(dict(sorted(counter.calls.items())))


def _blocks(grid: Sequence[int]) -> int | None:
    try:
        return math.prod(max(int(size), 0) for size in grid)
    except RuntimeError:  # a size is a meta tensor
        return None


def _over(grids: list[int | None], launch: Launch) -> Launch | None:
    launched = [blocks for blocks in grids if blocks]  # an empty grid launches nothing
    return None if None in grids else replace(launch, count=len(launched), blocks=sum(launched))


def _describe_config(settings: Mapping[str, object]) -> str:
    shown = (item for item in settings.items() if item != ("num_ctas", 1))
    return ", ".join(f"{name}={value}" for name, value in shown)
