"""An operation with a backward pass."""

import torch
import triton
import triton.language as tl

BLOCK = 1024
WARPS = 4


@triton.jit
def _forward(gate_ptr, up_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=inside).to(tl.float32)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


@triton.jit
def _backward(gate_ptr, up_ptr, grad_ptr, d_gate_ptr, d_up_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=inside).to(tl.float32)
    grad = tl.load(grad_ptr + offsets, mask=inside).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    tl.store(d_gate_ptr + offsets, grad * up * sigmoid * (1 + gate * (1 - sigmoid)), mask=inside)
    tl.store(d_up_ptr + offsets, grad * gate * sigmoid, mask=inside)


def _launch(kernel, *tensors):
    count = tensors[0].numel()
    kernel[(triton.cdiv(count, BLOCK),)](*tensors, count, BLOCK, num_warps=WARPS)


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        out = torch.empty_like(gate)
        _launch(_forward, gate, up, out)
        return out

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        d_gate, d_up = torch.empty_like(gate), torch.empty_like(up)
        _launch(_backward, gate, up, grad.contiguous(), d_gate, d_up)
        return d_gate, d_up


def swiglu(gate, up):
    """silu(gate) * up."""
    return _SwiGLU.apply(gate, up)
