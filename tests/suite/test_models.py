"""Whole steps of small models in plain torch, which is what an upgrade of torch or a driver moves.

Each kernel of a step is judged on its own, and so is the time that the step keeps the host.
"""

import copy
import functools

import pytest
import torch

from perfsuite.kernels.models import convnet, decoder

pytestmark = [
    pytest.mark.requires_gpu("bf16"),
    pytest.mark.ampere,
    pytest.mark.usefixtures("card"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script_method"),  # in torch.compile
    pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS"),  # from autograd's thread
]
over_modes = pytest.mark.parametrize(
    "mode", [pytest.param("eager", marks=pytest.mark.premerge), "compiled"]
)
BATCH, LENGTH = 8, 1024
# Every layer rounds to 16 bits, and a gradient passes through each twice.
LOGITS_RTOL, GRADIENT_RTOL = 2e-2, 4e-2


def in_mode(mode, fn):
    torch.compiler.reset()
    return torch.compile(fn, dynamic=False) if mode == "compiled" else fn


def with_exact_copy(model):
    """Return a model in bfloat16, and the same weights in float32."""
    model = model.to("cuda", torch.bfloat16)
    return model, copy.deepcopy(model).float()


def tokens(model, batch, length):
    return torch.randint(model.sizes.vocabulary, (batch, length), device="cuda")


@over_modes
def test_training_step(perf, mode):
    """Forward, backward and fused AdamW."""
    model, exact = with_exact_copy(decoder.Decoder(decoder.Sizes()))
    ids = tokens(model, BATCH, LENGTH + 1)
    expect = decoder.train(decoder.loss_of, exact, torch.optim.SGD(exact.parameters()), ids)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    step = functools.partial(decoder.train, in_mode(mode, decoder.loss_of))
    perf.measure(step, model, optimizer, ids, expect=expect, rtol=GRADIENT_RTOL)


@over_modes
@torch.no_grad()
def test_prefill(perf, mode):
    """A prompt's tokens go through together, so the matrix products take most of the time."""
    model, exact = with_exact_copy(decoder.Decoder(decoder.Sizes()))
    ids = tokens(model, BATCH, LENGTH)
    expect = exact(ids)[:, -1]
    caches = model.empty_caches(BATCH, LENGTH)
    perf.measure(in_mode(mode, model), ids, caches, expect=expect, rtol=LOGITS_RTOL)


@over_modes
@torch.no_grad()
def test_decode(perf, mode):
    """One token's kernels are so short that the host takes longer to launch them."""
    model, exact = with_exact_copy(decoder.Decoder(decoder.Sizes()))
    ids, caches = tokens(model, BATCH, LENGTH), model.empty_caches(BATCH, LENGTH)
    model(ids[:, :-1], caches)
    last, expect = ids[:, -1:].clone(), exact(ids)[:, -1]
    perf.measure(in_mode(mode, model), last, caches, LENGTH - 1, expect=expect, rtol=LOGITS_RTOL)


@over_modes
@torch.no_grad()
def test_convnet(perf, mode):
    """cuDNN's convolutions, with the norms and activations between them."""
    model, exact = with_exact_copy(convnet.convnet().eval().to(memory_format=torch.channels_last))
    images = torch.randn(64, 3, 224, 224, device="cuda", dtype=torch.bfloat16)
    images = images.to(memory_format=torch.channels_last)
    perf.measure(in_mode(mode, model), images, expect=exact(images.float()), rtol=LOGITS_RTOL)
