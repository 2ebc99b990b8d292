"""The suite's models, on the CPU."""

import torch

from perfsuite.kernels.models import convnet, decoder
from perfsuite.timing.check.compare import mismatch

SIZES = decoder.Sizes(vocabulary=50, width=32, hidden=48, heads=4, key_heads=2)


@torch.no_grad()
def test_decoding_from_a_cache_gives_the_logits_of_the_whole_sequence():
    model, ids = decoder.Decoder(SIZES), torch.randint(50, (2, 9))
    whole, caches = model(ids), model.empty_caches(2, 9)
    assert mismatch(model(ids[:, :7], caches), whole[:, 6]) is None
    for start in (7, 8):
        assert mismatch(model(ids[:, start, None], caches, start), whole[:, start]) is None


def test_training_lowers_the_loss():
    model, ids = decoder.Decoder(SIZES), torch.randint(50, (2, 9))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    losses = [decoder.train(decoder.loss_of, model, optimizer, ids)[0] for _ in range(10)]
    assert losses[-1] < losses[0] / 2


def test_the_convnet_scores_each_class():
    assert convnet.convnet(4, 10)(torch.randn(2, 3, 32, 32)).shape == (2, 10)
