"""Makes torch, Triton and perfsuite answer as the target's card while a launcher runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

# Meta tensors load this on first use, and it keeps what it finds in torch.cuda: not the stand-ins.
import torch._dynamo
import triton
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget

from perfsuite.core.architectures import architecture
from perfsuite.core.devices import Device
from perfsuite.gpu import query

_REGISTERS_AN_SM = 65536


@contextmanager
def standing_in_for(card: Device, place: torch.device) -> Iterator[None]:
    """Everything is put back afterwards. Tensors that ask for "cuda" go to `place`."""
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **_torch_answers(card)))
        stack.enter_context(patch.object(triton.runtime.driver, "_active", _Driver(card, place)))
        stack.enter_context(query.describing(card))
        stack.enter_context(_AsIfOnCuda(place))
        yield


def _torch_answers(card: Device) -> dict[str, Any]:
    limits = architecture(card.capability).limits
    major, minor = divmod(card.capability, 10)
    properties = SimpleNamespace(
        name=card.name,
        major=major,
        minor=minor,
        multi_processor_count=card.sm_count,
        total_memory=card.memory_bytes,
        L2_cache_size=card.l2_bytes,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=card.shared_limit,
        shared_memory_per_multiprocessor=limits.shared_bytes,
        max_threads_per_multi_processor=32 * limits.warps,
        max_threads_per_block=1024,
        regs_per_multiprocessor=_REGISTERS_AN_SM,
        warp_size=32,
    )
    answers = {
        # torch's capability and name queries go through this one, however they were imported.
        "get_device_properties": properties,
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "current_stream": SimpleNamespace(cuda_stream=0, synchronize=_always(None)),
        "is_current_stream_capturing": False,
        "synchronize": None,
        "set_device": None,
    }
    return {name: _always(answer) for name, answer in answers.items()} | {"device": _AnyDevice}


def _always(answer: object) -> Callable[..., object]:
    return lambda *args, **kwargs: answer


class _AnyDevice(nullcontext[None]):
    """A class, since torch tests values against `torch.cuda.device` with isinstance."""

    def __init__(self, device: object) -> None:
        super().__init__()


class _Driver:
    def __init__(self, card: Device, place: torch.device) -> None:
        self.get_current_target = _always(GPUTarget("cuda", card.capability, 32))
        self.get_current_device = self.get_current_stream = _always(0)
        self.get_device_capability = _always(divmod(card.capability, 10))
        self.get_active_torch_device = _always(place)
        properties = {
            "max_shared_mem": card.shared_limit,
            "max_num_regs": _REGISTERS_AN_SM,
            "multiprocessor_count": card.sm_count,
            "warpSize": 32,
        }
        self.utils = SimpleNamespace(get_device_properties=_always(properties))


class _AsIfOnCuda(TorchFunctionMode):
    """Lets an ordinary launcher assert `is_cuda` and allocate on "cuda"."""

    def __init__(self, place: torch.device) -> None:
        super().__init__()
        self._place = place

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if getattr(func, "__self__", None) is torch.Tensor.is_cuda:
            return True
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
