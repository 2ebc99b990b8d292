"""Operators of torch and cuDNN that most models spend time in. Each is checked by its formula."""

import pytest
import torch
from torch.nn import functional as F

from perfsuite import Work

pytestmark = [pytest.mark.requires_gpu("bf16"), pytest.mark.ampere, pytest.mark.usefixtures("card")]
BF16 = torch.bfloat16


def random(*shape, dtype=BF16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def shuffled_rows(rows, width):
    """Return rows of distinct values, and the order that sorts each, made without sorting them."""
    # An odd step visits every residue of a power of two.
    steps = 2 * torch.randint(width // 2, (rows, 1), device="cuda") + 1
    ranks = torch.arange(width, device="cuda").expand(rows, -1)
    order = torch.randperm(width, device="cuda")[ranks * steps % width]
    return torch.empty(rows, width, device="cuda").scatter_(1, order, ranks.float()), order


@pytest.mark.premerge
@pytest.mark.parametrize("size", [1, 3], ids=["1x1", "3x3"])
def test_convolution(perf, size):
    x, weight = (
        random(*shape).to(memory_format=torch.channels_last)
        for shape in ((32, 256, 56, 56), (256, 256, size, size))
    )
    patches = F.unfold(x.float(), size, padding=size // 2)
    expect = (weight.float().flatten(1) @ patches).view(x.shape)
    work = Work(flops=2 * x.numel() * weight[0].numel(), bytes=2 * x.nbytes, dtype=BF16)
    perf.measure(F.conv2d, x, weight, kwargs={"padding": size // 2}, expect=expect, work=work)


def normalised(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias


def gradients(y, inputs, upstream):
    return torch.autograd.grad(y, inputs, upstream, retain_graph=True)


@pytest.mark.premerge
def test_layer_norm(perf):
    inputs = [random(*shape).requires_grad_() for shape in ((16384, 4096), (4096,), (4096,))]
    x, upstream = inputs[0], random(16384, 4096)
    exact = [one.detach().float().requires_grad_() for one in inputs]
    expect = normalised(*exact)

    def forward(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    perf.measure(forward, *inputs, expect=expect, work=Work(bytes=2 * x.nbytes), name="forward")
    perf.measure(
        gradients,
        forward(*inputs),
        inputs,
        upstream,
        expect=gradients(expect, exact, upstream.float()),
        work=Work(bytes=3 * x.nbytes),  # x and the upstream gradient in, x's gradient out
        name="backward",
    )


def test_cross_entropy(perf):
    logits = random(4096, 32000).requires_grad_()
    labels = torch.randint(32000, (4096,), device="cuda")
    exact, rows = logits.detach().float(), torch.arange(len(labels), device="cuda")
    gradient = exact.softmax(-1)
    gradient[rows, labels] -= 1
    expect = (exact.logsumexp(-1) - exact[rows, labels]).mean(), gradient / len(labels)

    def loss_and_gradient(logits, labels):
        loss = F.cross_entropy(logits, labels)
        return loss, *torch.autograd.grad(loss, logits)

    perf.measure(
        loss_and_gradient, logits, labels, expect=expect, work=Work(bytes=2 * logits.nbytes)
    )


def test_fused_adamw(perf):
    weights = [random(2048, 1024, dtype=torch.float32).requires_grad_() for _ in range(16)]
    for one in weights:
        one.grad = torch.randn_like(one)
    rate, decay, epsilon = 0.1, 0.01, 1e-8
    optimizer = torch.optim.AdamW(weights, rate, weight_decay=decay, eps=epsilon, fused=True)
    optimizer.step()
    # While the gradient stays the same, the corrected averages are the gradient and its square.
    expect = [
        one.detach() * (1 - rate * decay) - rate * one.grad / (one.grad.abs() + epsilon)
        for one in weights
    ]

    def step(weights, optimizer):
        optimizer.step()
        return weights

    # A weight and its two averages are read and written, and its gradient is read.
    work = Work(bytes=7 * sum(one.nbytes for one in weights))
    perf.measure(step, weights, optimizer, expect=expect, work=work)


@pytest.mark.parametrize(("rows", "width"), [(4096, 4096), (64, 2**17)])
def test_sort_and_top_k(perf, rows, width):
    x, order = shuffled_rows(rows, width)
    values = torch.arange(width, device="cuda").float().expand(rows, -1)
    work = Work(bytes=2 * x.nbytes + order.nbytes)
    perf.measure(torch.sort, x, expect=(values, order), rtol=0, work=work, name="sort")
    top = values[:, -64:].flip(1), order[:, -64:].flip(1)
    perf.measure(torch.topk, x, 64, expect=top, rtol=0, work=Work(bytes=x.nbytes), name="top-k")


def test_scatter_add(perf):
    """Four rows land on each row of the table, in a random order."""
    table, rows = (random(count, 1024, dtype=torch.float32) for count in (8192, 4 * 8192))
    order = torch.randperm(len(rows), device="cuda")
    expect = table + rows.view(-1, 4, 1024).sum(1)
    index, rows = (order // 4)[:, None].expand_as(rows), rows[order]
    work = Work(bytes=rows.nbytes + 2 * table.nbytes)
    perf.measure(torch.Tensor.scatter_add_, table, 0, index, rows, expect=expect, work=work)


@pytest.mark.parametrize("shape", [(2**26,), (16384, 4096)], ids=["one-row", "rows"])
def test_cumulative_sum(perf, shape):
    """The steps between small whole numbers add up to those numbers again, with no rounding."""
    expect = torch.randint(1000, shape, device="cuda").float()
    steps = expect.diff(prepend=torch.zeros_like(expect[..., :1]))
    perf.measure(torch.cumsum, steps, -1, expect=expect, rtol=0, work=Work(bytes=2 * steps.nbytes))
