"""Makes torch, Triton and perfsuite answer as the target's card while a launcher runs."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest.mock import patch

import torch

# Meta tensors load this on first use, and it keeps what it finds in torch.cuda: not the stand-ins.
import torch._dynamo
import torch.utils._triton
import triton
from triton.backends.compiler import GPUTarget

from perfsuite.codegen.tensors import passing_for_cuda
from perfsuite.core.architectures import architecture
from perfsuite.core.devices import Device
from perfsuite.gpu import query

_T = TypeVar("_T")
_REGISTERS_AN_SM = 65536
_CACHING_CALLERS: set[Any] = set()


@contextmanager
def standing_in_for(card: Device, place: torch.device) -> Iterator[None]:
    """Everything is put back afterwards. Tensors that ask for "cuda" go to `place`."""
    _forget_answers()
    with ExitStack() as stack:
        stack.callback(_forget_answers)
        stack.enter_context(patch.multiple(torch.cuda, **_torch_answers(card)))
        stack.enter_context(patch.object(triton.runtime.driver, "_active", _Driver(card, place)))
        stack.enter_context(query.describing(_always(card)))
        stack.enter_context(passing_for_cuda(place))
        yield


def _always(answer: _T) -> Callable[..., _T]:
    def respond(*args: object, **kwargs: object) -> _T:
        _note_caching_callers()
        return answer

    return respond


def _note_caching_callers() -> None:
    """Find the likes of `@cache def is_hopper()`, which would keep one target's answer for all."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "perfsuite.codegen.launches":
            return
        outer, *inner = frame.f_code.co_qualname.split(".")
        function = frame.f_globals.get(outer)
        for name in inner:
            function = getattr(function, name, None)
        if hasattr(function, "cache_clear"):
            _CACHING_CALLERS.add(function)


def _forget_answers() -> None:
    for function in (*_CACHING_CALLERS, *vars(torch.utils._triton).values()):
        if hasattr(function, "cache_clear"):
            function.cache_clear()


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
        "current_stream": _Inert(),
        "is_current_stream_capturing": False,
        "synchronize": None,
        "set_device": None,
    }
    inert = dict.fromkeys(("device", "stream", "Stream", "Event"), _Inert)
    return {name: _always(answer) for name, answer in answers.items()} | inert


class _Inert(nullcontext[None]):
    """A device, stream or event that does nothing. A class, since torch uses isinstance on them."""

    cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def _ignore(self, *args: object, **kwargs: object) -> None:
        pass

    synchronize = wait = wait_stream = wait_event = record = record_event = _ignore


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
