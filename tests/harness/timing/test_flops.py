"""The FLOPs behind an estimated roofline."""

import contextlib

import pytest
import torch

from perfsuite.timing.flops import FlopCounter


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_a_module_is_counted_with_or_without_gradients(mode):
    model, x = torch.nn.Linear(8, 16), torch.ones(2, 3, 8, requires_grad=True)
    with mode(), FlopCounter() as counter:
        model(x).relu()
    assert counter.flops == 2 * 6 * 8 * 16


def test_a_backward_pass_is_counted():
    x = torch.ones(4, 4, requires_grad=True)
    y = x @ x
    with FlopCounter() as counter:
        torch.autograd.grad(y, x, x)
    assert counter.flops == 2 * 2 * 4**3


def test_grouped_heads_count_as_the_queries_do():
    q, k = (torch.empty(1, heads, 32, 16, device="meta", dtype=torch.half) for heads in (8, 2))
    with FlopCounter() as counter:
        torch.ops.aten._scaled_dot_product_flash_attention(q, k, k)
    assert counter.flops == 2 * 2 * 8 * 32 * 32 * 16
