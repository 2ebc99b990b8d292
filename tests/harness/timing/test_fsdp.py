"""Steps of a model under torch's two FSDPs, on one rank, and the kinds of view that they keep."""

import pytest
import torch
import torch.distributed as dist
from timed import record_of
from torch.distributed import fsdp


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.requires_gpu)])
def mesh(request):
    backend = "nccl" if request.param == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    yield dist.device_mesh.init_device_mesh(request.param, (1,))
    dist.destroy_process_group()


def flat(model, mesh):
    precision = fsdp.MixedPrecision(param_dtype=torch.bfloat16)
    device = next(model.parameters()).device
    return fsdp.FullyShardedDataParallel(model, mixed_precision=precision, device_id=device)


def by_parameter(model, mesh):
    return fsdp.fully_shard(model, mesh=mesh)


def weights(model):
    found = (one.detach() for one in model.parameters())
    return torch.cat([getattr(one, "to_local", one.clone)().flatten() for one in found])


@pytest.mark.filterwarnings("ignore::UserWarning:torch.distributed")
@pytest.mark.parametrize("shard", [flat, by_parameter])
def test_every_step_starts_from_the_same_weights(mesh, shard):
    torch.manual_seed(0)
    layers = torch.nn.Linear(16, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    model = shard(torch.nn.Sequential(*layers).to(mesh.device_type), mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x, before, losses = torch.randn(8, 16, device=mesh.device_type), weights(model), set()

    def step(model, optimizer, x):
        loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    def note(loss):
        losses.add(loss.item())

    record = record_of(step, model, optimizer, x, timer="host", expect=note)
    assert record.fault is None
    assert torch.equal(weights(model), before)
    assert losses == {step(model, optimizer, x).item()}
    assert step(model, optimizer, x).item() < min(losses)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("passed", [False, True])
def test_a_view_of_a_parameter_that_has_since_been_written_is_an_input_like_any(passed):
    parameter = torch.nn.Parameter(torch.ones(8))
    view = parameter.split(4)[0].view(2, 2)
    with torch.no_grad():
        parameter.add_(1)

    def double(view=view):
        return view.detach() * 2

    args = (view,) if passed else ()
    record = record_of(double, *args, timer="host", expect=torch.full((2, 2), 4.0))
    assert (record.fault, record.checked) == (None, True)


def test_an_argument_stays_with_a_view_that_the_first_call_kept():
    kept, seen, x = {}, set(), torch.ones(4, 4)

    def step(x):
        seen.add(kept.setdefault("transposed", x.T).add_(1).max().item())

    assert record_of(step, x, timer="host").fault is None
    assert seen == {2}
    assert torch.equal(x, torch.ones(4, 4))


def test_an_output_that_autograd_saved_still_moves():
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.exp())
            return y

        @staticmethod
        def backward(context, upstream):
            return upstream * context.saved_tensors[0]

    x, addresses = torch.ones(64, requires_grad=True), set()

    def backward(y):
        addresses.add(y.data_ptr())
        return torch.autograd.grad(y, x, torch.ones(64), retain_graph=True)

    assert record_of(backward, Exp.apply(x), timer="host").fault is None
    assert len(addresses) > 1
