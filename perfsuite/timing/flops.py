"""Counts the FLOPs of torch's operators, by the formulas of its own counter.

`FlopCounterMode` itself also follows modules, which fails without gradients.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class FlopCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled meanwhile, and importing dynamo takes seconds

    def __enter__(self) -> "FlopCounter":
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        formula = flop_registry.get(func.overloadpacket)
        if formula is None and torch.is_inference_mode_enabled() and func.namespace == "aten":
            with self:  # in this mode `linear` and its like arrive whole
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if formula is not None:
            attends = "scaled_dot_product" in func.name()
            self._count(formula, _with_all_heads(args) if attends else args, kwargs, result)
        return result

    def _count(self, formula: Callable[..., int], args: Any, kwargs: Any, result: Any) -> None:
        with suppress(Exception):  # one operator that it cannot count must not lose the rest
            self.flops += formula(*args, **kwargs, out_val=result)


def _with_all_heads(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give grouped keys and values the queries' heads, as older formulas require."""

    def widened(one: Any) -> Any:
        if not isinstance(one, torch.Tensor) or one.ndim != 4 or args[0].ndim != 4:
            return one
        return torch.empty(one.shape[0], args[0].shape[1], *one.shape[2:], device="meta")

    return tuple(map(widened, args))
