"""Each test fails, with the name, when Triton moves something that codegen's adapter uses."""

import inspect
import pkgutil

import planted
import pytest
import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

from perfsuite.codegen import triton_api
from perfsuite.hardware.targets import TARGETS

NAMES = [
    "triton.backends.compiler:GPUTarget",
    "triton.compiler:make_backend",
    "triton.compiler.errors:CompileTimeAssertionFailure",
    f"triton.runtime:driver.{triton_api.ACTIVE_DRIVER}",
    "triton.runtime.autotuner:Autotuner.prune_configs",
    "triton.runtime.autotuner:Autotuner.run",
    "triton.runtime.autotuner:Config.all_kwargs",
    f"{triton_api.KEY_MODULE}:triton_key",
    "triton.runtime.errors:PTXASError",
    "triton.runtime.jit:JITFunction.create_binder",
    "planted:_sine.device_caches",
]


def standing_in():
    return triton_api.driver_for(TARGETS["sm_90"], torch.device("meta"), lambda one: lambda *_: one)


@pytest.mark.parametrize("name", NAMES)
def test_triton_still_has(name):
    owner, _, attribute = name.replace(":", ".").rpartition(".")
    module, _, _ = name.partition(":")
    inner = owner.removeprefix(module).lstrip(".")
    assert hasattr(pkgutil.resolve_name(f"{module}:{inner}"), attribute)


@pytest.mark.parametrize("name", ["arg_names", "best_config", "configs", "fn", "nargs"])
def test_tritons_autotuner_still_keeps(name):
    assert f"self.{name}" in inspect.getsource(triton.runtime.Autotuner)


def test_tritons_run_still_takes_grid_and_warmup():
    assert {"grid", "warmup"} <= set(inspect.signature(triton.JITFunction.run).parameters)


def test_tritons_binder_still_gives_the_arguments_and_then_the_specialisation():
    x = planted.meta(1024)
    with standing_in():
        bind = triton_api.binder_of(planted._sine)
        (arguments, *aligned), (_, *misaligned) = bind(x), bind(x[1:])
    assert [one is x for one in arguments.values()] == [True]
    assert aligned != misaligned


def test_tritons_driver_still_has_each_function_of_the_stand_in():
    sources = "".join(map(inspect.getsource, CudaDriver.__mro__[:-1]))
    with standing_in():
        assert [name for name in vars(triton.runtime.driver.active) if name not in sources] == []
