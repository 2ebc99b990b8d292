"""Compiled code. These need no GPU."""

import torch
from tinyops import add_scaled_, kepler, swiglu


def activations(count):
    return [torch.empty(8192, 4096, device="meta", dtype=torch.bfloat16) for _ in range(count)]


def test_in_place(codegen):
    codegen.compile(add_scaled_, *activations(2), 0.5, target="sm_90")


def test_backward(codegen):
    def forward_and_backward(gate, up, grad):
        inputs = gate.requires_grad_(), up.requires_grad_()
        torch.autograd.grad(swiglu(*inputs), inputs, grad)

    codegen.compile(forward_and_backward, *activations(3), target="sm_90")


def test_extension(codegen):
    assert codegen.inspect(kepler.LIBRARY).spill_bytes == 0
