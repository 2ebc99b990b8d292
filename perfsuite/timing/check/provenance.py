"""Follows a call's operators, to see whether its output is made from no stored values."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from perfsuite.gpu.inputs import leaves
from perfsuite.timing.call import Call

_FROM_SHAPES = {"arange", "linspace", "logspace", "eye", "full", "ones", "zeros", "new_full"}
_FROM_SHAPES |= {"new_ones", "new_zeros", "full_like", "ones_like", "zeros_like", "hann_window"}


class _Generated(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, torch.Tensor] = {}  # held, so that no id is used twice

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        operands, made = _tensors((args, kwargs)), _tensors(result)
        if getattr(func, "__name__", "") in _FROM_SHAPES or self.holds(operands):
            self.tensors |= {id(one): one for one in made}
        else:  # an operator in place, or an assignment, mixes stored values in
            for one in made or operands[:1]:
                self.tensors.pop(id(one), None)
        return result

    def holds(self, tensors: list[torch.Tensor]) -> bool:
        return bool(tensors) and all(id(one) in self.tensors for one in tensors)


def comes_from_shapes(call: Call) -> bool:
    """Tell whether the output is computed anew from ranges and fills, as a position encoding is."""
    call.prepare()
    generated = _Generated()
    try:
        with generated:
            result = call.finish()
    except Exception:
        return False
    return generated.holds(_tensors(result))


def _tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]
