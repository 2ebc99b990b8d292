"""How far each output moves when the inputs move by a rounding error.

A right kernel cannot do better than that at a ReLU's edge, in a near tie, or where large terms
cancel. A value that is simply wrong stays where it is.
"""

from typing import Any

import torch

from perfsuite.timing import arrays
from perfsuite.timing.check import outputs
from perfsuite.timing.check.trial import RAISED, Trial, floats

_PAIRS = 4
_MAX_NOISE = 0.02
_MARGIN = 1.5


def slack_for(trial: Trial, answer: Any, rtol: float) -> dict[str, torch.Tensor]:
    """Return an allowance for each value of each floating-point output, by its path."""
    base = {at: _real(one) for at, one in outputs.tensors(answer) if arrays.is_float(one)}
    slack = {at: torch.zeros_like(one) for at, one in base.items()}
    trial.call.prepare_ahead()
    inputs = floats(trial.inputs(closure=True))
    for seed in range(_PAIRS):
        for size in (min(rtol, _MAX_NOISE), -min(rtol, _MAX_NOISE)):  # one crosses any edge
            moved = trial.run((inputs, _noise(size, seed)))
            for at, one in outputs.tensors(None if moved is RAISED else moved):
                if at in base and _real(one).shape == base[at].shape:
                    change = (_real(one).to(base[at].device) - base[at]).abs().nan_to_num(0, 0)
                    slack[at] = slack[at].maximum(_MARGIN * change)
    return slack


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor if tensor.itemsize >= 4 else tensor.float()


def _noise(size: float, seed: int) -> arrays.Edit:
    generators: dict[torch.device, torch.Generator] = {}

    def factors(values: torch.Tensor) -> torch.Tensor:
        device = values.device
        generator = generators.setdefault(device, torch.Generator(device).manual_seed(seed))
        signs = torch.randint(2, values.shape, generator=generator, device=device, dtype=torch.int8)
        return 1 + size * (2 * signs - 1).to(torch.promote_types(values.dtype, torch.float32))

    return lambda values: arrays.scale(values, factors)
