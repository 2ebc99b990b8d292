"""A decoder of the usual kind: RMS norms, rotary positions, grouped queries and SwiGLU."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Sizes(NamedTuple):
    vocabulary: int = 8192
    width: int = 1024
    hidden: int = 2816
    heads: int = 8
    key_heads: int = 2
    layers: int = 2

    @property
    def head_size(self) -> int:
        return self.width // self.heads


def _rotated(x: Tensor, start: int) -> Tensor:
    half = x.shape[-1] // 2
    positions = torch.arange(start, start + x.shape[-2], device=x.device)
    angles = positions[:, None] * 1e4 ** (-torch.arange(half, device=x.device) / half)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


class Attention(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.counts = [sizes.heads, sizes.key_heads, sizes.key_heads]
        self.qkv = nn.Linear(sizes.width, sum(self.counts) * sizes.head_size, bias=False)
        self.out = nn.Linear(sizes.width, sizes.width, bias=False)

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        heads = self.qkv(x).unflatten(-1, (sum(self.counts), -1)).transpose(1, 2)
        q, k, v = heads.split(self.counts, 1)
        q, k = _rotated(q, start), _rotated(k, start)
        if cache is not None:
            end = start + x.shape[1]
            cache[0, :, :, start:end], cache[1, :, :, start:end] = k, v
            k, v = cache[:, :, :, :end].unbind()
        # After the prompt, tokens come one at a time and see the whole cache.
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=not start, enable_gqa=True)
        projected: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return projected


class FeedForward(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.gate_and_up = nn.Linear(sizes.width, 2 * sizes.hidden, bias=False)
        self.down = nn.Linear(sizes.hidden, sizes.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_and_up(x).chunk(2, -1)
        projected: Tensor = self.down(F.silu(gate) * up)
        return projected


class Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(sizes.width, 1e-6), Attention(sizes)
        self.forward_norm, self.feed_forward = nn.RMSNorm(sizes.width, 1e-6), FeedForward(sizes)

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        x = x + self.attention(self.attention_norm(x), cache, start)
        added: Tensor = x + self.feed_forward(self.forward_norm(x))
        return added


class Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, 1e-6)
        self.head = nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, ids: Tensor, caches: list[Tensor] | None = None, start: int = 0) -> Tensor:
        """Return the logits of every token or, with caches to fill, of the last."""
        x = self.embedding(ids)
        for index, layer in enumerate(self.layers):
            x = layer(x, caches[index] if caches else None, start)
        logits: Tensor = self.head(self.norm(x[:, -1] if caches else x))
        return logits

    def empty_caches(self, batch: int, length: int) -> list[Tensor]:
        shape = (2, batch, self.sizes.key_heads, length, self.sizes.head_size)
        return [self.head.weight.new_zeros(shape) for _ in self.layers]


def loss_of(model: Decoder, ids: Tensor) -> Tensor:
    return F.cross_entropy(model(ids[:, :-1]).flatten(0, 1).float(), ids[:, 1:].flatten())


def train(
    loss_fn: Callable[[Decoder, Tensor], Tensor],
    model: Decoder,
    optimizer: torch.optim.Optimizer,
    ids: Tensor,
) -> tuple[Tensor, Tensor | None]:
    """Take one step. Return the loss, and the gradient that has passed through every layer."""
    loss = loss_fn(model, ids)
    loss.backward()
    gradient = model.embedding.weight.grad
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach(), gradient
