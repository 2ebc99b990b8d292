"""Each test fails when a library moves something private that one of our adapters uses."""

import inspect
import json
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from execnet.gateway_io import Popen2IOMaster
from xdist.scheduler import LoadScheduling
from xdist.workermanage import WorkerController

from perfsuite.plugin import benchmark_private, pytest_private
from perfsuite.plugin.xdist import xdist_private
from perfsuite.timing import autotuners, torch_internals


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x, None)
        return x * 2


def test_torch_private_api(tmp_path):
    x = torch.ones(2, requires_grad=True)
    y = Saving.apply(x)
    assert [one.data_ptr() for one in torch_internals.saved_by(y.grad_fn)] == [x.data_ptr()]
    assert type(torch_internals.without_overrides(torch.nn.Parameter(x))) is torch.Tensor
    nested = torch.nested.nested_tensor([x.detach()], layout=torch.jagged)
    assert "_values" in torch_internals.inner_tensors(nested)
    enter, leave = torch_internals.profiler_range()
    syncs = torch_internals.recording_syncs()
    with torch.autograd.profiler.profile(use_kineto=True, experimental_config=syncs) as profile:
        assert torch_internals.profiler_is_running()
        leave(enter("ours"))
    assert not torch_internals.profiler_is_running()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "ours" in {one["name"] for one in events}


def test_looking_for_saved_tensors_runs_no_hook():
    unpacked = []

    def unpack(packed):
        unpacked.append(packed)
        return packed[0]

    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor], unpack):
        y = Saving.apply(torch.ones(2, requires_grad=True))
    assert (list(torch_internals.saved_by(y.grad_fn)), unpacked) == ([], [])
    assert y.grad_fn.saved_tensors[0] is not None
    assert len(unpacked) == 1


def test_inductor_private_api():
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner, TritonCompileResult

    source = inspect.getsource(CachingAutotuner)
    for name in ("launchers", "kernel_hash", "_reload_kernel", "_precompile_config", "precompile"):
        assert f"self.{name}" in source
    assert "found_by_coordesc" in source
    assert callable(CachingAutotuner.run)
    assert callable(TritonCompileResult.make_launcher)


@triton.jit
def _kernel(count, BLOCK: tl.constexpr):
    pass


def test_triton_autotuner_private_api():
    configs = [triton.Config({"BLOCK": size}) for size in (32, 64)]
    tuner, launched = triton.autotune(configs, ["count"])(_kernel), []
    tuner.fn = SimpleNamespace(run=lambda *args, **settings: launched.append(settings["BLOCK"]))
    tuner.cache[(7,)] = configs[0]
    with autotuners.choices_made({}) as made:
        tuner.run(7)
    (choice,) = made.values()
    assert made.keys() == {"_kernel(7)"}
    for size in (64, 128):
        other = type(choice)("triton", "_kernel", choice.settings | {"BLOCK": size})
        with autotuners.triton_choosing({"_kernel(7)": other}) as withdrawn:
            tuner.run(7)
        assert bool(withdrawn) == (size == 128)
    tuner.run(7)
    assert launched == [32, 64, 128, 32]
    assert "config" in inspect.signature(tuner._bench).parameters
    assert "self.prune_configs(" in inspect.getsource(type(tuner).run)
    assert triton.knobs.compilation.listener is None


def test_pytest_private_api(request):
    assert pytest_private.matches("a and not b", "a".__eq__)
    assert not pytest_private.is_used_by_a_fixture(request.node, "perf")


def test_pytest_benchmark_private_api(pytestconfig):
    session = benchmark_private.session_of(pytestconfig)
    settings = ("disabled", "only", "skip", "json", "save", "autosave", "compare", "compare_fail")
    assert {"benchmarks", "histogram", *settings} <= vars(session).keys()
    labels = {
        "name": "a",
        "fullname": "m::a",
        "group": None,
        "param": None,
        "params": None,
        "extra_info": {},
    }
    row = benchmark_private.new_row([1.0, 3.0], 1, {}, **labels)
    assert benchmark_private.new_row(**benchmark_private.packed(row)).stats.mean == 2


def test_xdist_private_api(pytester):
    config = pytester.parseconfigure("--dist=load", "--tx=popen", "--maxfail=2")
    assert xdist_private.is_distributed(config)
    session = config.pluginmanager.get_plugin("dsession")
    for _ in range(2):
        xdist_private.count_failure(config)
    assert session.shouldstop == "stopping after 2 failures"
    assert "self.shouldstop" in inspect.getsource(type(session))
    assert "node.gateway.spec" in inspect.getsource(session._clone_node)
    assert "self.gateway.exit()" in inspect.getsource(WorkerController.ensure_teardown)
    assert "self.popen" in inspect.getsource(Popen2IOMaster)
    scheduler = vars(LoadScheduling(config))
    assert {"collection", "maxschedchunk", "node2collection", "numnodes", "pending"} <= {*scheduler}


def test_private_apis_of_the_adopted_timers(benchmark):
    from torch.utils.benchmark import Timer

    assert list(inspect.signature(triton.testing.Mark._run).parameters)[:2] == ["self", "bench"]
    assert triton.testing.perf_report([])(print).fn is print
    timer = Timer("x", globals={"x": 1}, label="ours")
    assert (timer._task_spec.label, timer._timer.inner.__globals__["x"]) == ("ours", 1)
    assert benchmark_private.is_fixture(benchmark)
    benchmark_private.replace_timing(benchmark, lambda target: "ours", print)
    assert benchmark(print) == "ours"
    assert "self._raw_pedantic(" in inspect.getsource(type(benchmark))
    assert callable(benchmark._make_stats)
