"""Lets meta or CPU tensors pass for CUDA ones, so that an ordinary launcher takes its GPU path."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

__tracebackhide__ = True  # every call of torch passes through here

_AS_ON_CUDA = {
    "is_cuda": True,
    "is_cpu": False,
    "is_meta": False,
    "device": torch.device("cuda", 0),
}
_APPLY_DEFAULT: Callable[..., Any] = DeviceContext.__torch_function__
# How torch's errors name the meta device, whichever operator needed a value.
_LACKS_VALUES = re.compile(r"\bmeta (tensor|device|kernel)|'Meta' backend|register_meta", re.I)


@contextmanager
def passing_for_cuda(place: torch.device) -> Iterator[None]:
    """Tensors on `place` say that they are on "cuda", and those asked for there go to `place`."""
    apply_backward: Callable[..., Any] = BackwardCFunction.apply

    # torch leaves a mode while it runs a call, so it is entered again wherever torch calls back.
    def backward(node: Any, *gradients: Any) -> Any:
        with _OnCuda(place):
            return apply_backward(node, *gradients)

    with (
        _entered(_OnCuda(place)),
        _CudaImplementations(place),
        patch.object(BackwardCFunction, "apply", backward),
    ):
        try:
            yield
        except (RuntimeError, TypeError) as error:
            if not _LACKS_VALUES.search(str(error)):
                raise
            # A made-up value would choose a branch, and so kernels, that the GPU might not run.
            raise RuntimeError(
                "This launcher reads values, so give it CPU tensors: those on the meta device "
                "have none."
            ) from error


def allocating_on(place: torch.device, on_use: Callable[[], None]) -> AbstractContextManager[None]:
    """Tensors asked for on "cuda" go to `place`, each after a call of `on_use`."""
    return _entered(_Redirecting(place, on_use))


@contextmanager
def _entered(mode: "_Redirecting") -> Iterator[None]:
    # A default device is applied after every other mode has had its turn.
    def with_default(context: Any, *args: Any, **kwargs: Any) -> Any:
        if context.device.type != "cuda":
            return _APPLY_DEFAULT(context, *args, **kwargs)
        with mode:
            return _APPLY_DEFAULT(context, *args, **kwargs)

    with mode, patch.object(DeviceContext, "__torch_function__", with_default):
        yield


class _Redirecting(TorchFunctionMode):
    def __init__(self, place: torch.device, on_use: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._place, self._on_use = place, on_use

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.pin_memory:
            return args[0]
        if func is torch.Tensor.cuda:
            return args[0].to(self._redirected("cuda"))
        kwargs.pop("pin_memory", None)
        if func is torch.Tensor.to:
            args = tuple(map(self._redirected, args))
        if "device" in kwargs and func is not torch.device:
            kwargs["device"] = self._redirected(kwargs["device"])
        return func(*args, **kwargs)

    def _redirected(self, device: object) -> object:
        named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
        if not named and type(device) is not int:
            return device
        self._on_use()
        return self._place


class _OnCuda(_Redirecting):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        if attribute in _AS_ON_CUDA and args[0].device == self._place:
            return _AS_ON_CUDA[attribute]
        if func is torch.Tensor.get_device and args[0].device == self._place:
            return 0
        return super().__torch_function__(func, types, args, kwargs)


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
        get_kernel = getattr(torch.library, "get_kernel", None)  # from torch 2.9 on
        kernel = get_kernel(func, "CUDA").call_boxed if get_kernel else func.redispatch
        with torch._C._EnableTorchFunction(), _OnCuda(self._place), self:
            return kernel(keys, *args, **kwargs or {})
