"""Lets meta or CPU tensors pass for CUDA ones, so that an ordinary launcher takes its GPU path."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_AS_ON_CUDA = {
    "is_cuda": True,
    "is_cpu": False,
    "is_meta": False,
    "device": torch.device("cuda", 0),
}


@contextmanager
def passing_for_cuda(place: torch.device) -> Iterator[None]:
    """Tensors on `place` say that they are on "cuda", and those asked for there go to `place`."""
    apply_backward: Callable[..., Any] = BackwardCFunction.apply

    # torch leaves a mode while it runs a call, so it is entered again wherever torch calls back.
    def backward(node: Any, *gradients: Any) -> Any:
        with _OnCuda(place):
            return apply_backward(node, *gradients)

    with (
        _OnCuda(place),
        _CudaImplementations(place),
        patch.object(BackwardCFunction, "apply", backward),
    ):
        yield


class _OnCuda(TorchFunctionMode):
    def __init__(self, place: torch.device) -> None:
        super().__init__()
        self._place = place

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        if attribute in _AS_ON_CUDA and args[0].device == self._place:
            return _AS_ON_CUDA[attribute]
        if func is torch.Tensor.cuda:
            return args[0].to(self._place)
        if func is torch.Tensor.to:
            args = tuple(map(self._redirected, args))
        if "device" in kwargs:
            kwargs["device"] = self._redirected(kwargs["device"])
        return func(*args, **kwargs)

    def _redirected(self, device: object) -> object:
        named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
        return self._place if named or type(device) is int else device


class _CudaImplementations(TorchDispatchMode):
    """Runs a custom operator's Python code for CUDA, where torch would run its fake or CPU one."""

    def __init__(self, place: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._place = place

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = func.name().replace("::", "/")
        in_python = func.namespace not in ("aten", "prims") and any(
            f"{name}/{key}" in torch.library._impls for key in ("CUDA", "CompositeExplicitAutograd")
        )
        if not in_python:
            with torch._C.DisableTorchFunction():  # torch's own code must see the true devices
                return func(*args, **kwargs or {})
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
        kernel = torch.library.get_kernel(func, "CUDA")
        with torch._C._EnableTorchFunction(), _OnCuda(self._place), self:
            return kernel.call_boxed(keys, *args, **kwargs or {})
