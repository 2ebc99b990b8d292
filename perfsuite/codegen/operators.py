"""Counts the torch operators that a launcher calls, whose kernels are not compiled here."""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from perfsuite.gpu.inputs import leaves

# These launch nothing, although they are not marked as views.
_FREE = ("empty", "new_empty", "_unsafe_view", "is_", "sym_", "record_stream")


class OperatorCounter(TorchDispatchMode):
    def __init__(self, place: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._place = place  # of the tensors that stand for the GPU's
        self.calls: Counter[str] = Counter()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = func.name().partition(".")[0]
        view = func.is_view or torch.Tag.inplace_view in func.tags
        if not view and not name.removeprefix("aten::").startswith(_FREE):
            with torch._C.DisableTorchFunction():  # to see the true devices
                if any(map(self._on_gpu, leaves((args, kwargs, result)))):
                    self.calls[name] += 1
        return result

    def synchronize(self, device: object = None) -> None:
        """Stand in for torch's, which stalls the host but is no operator."""
        self.calls["synchronize"] += 1

    def _on_gpu(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.device == self._place
