"""Makes torch, Triton and perfsuite answer as the target's GPU, for a launcher or a process."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

# Meta tensors load this on first use, and it keeps what it finds in torch.cuda: not the stand-ins.
import torch._dynamo
import torch.utils._triton
import triton
from torch._dynamo import device_interface
from torch._library.triton import set_wrap_triton_enabled

from perfsuite.codegen import queries, triton_api
from perfsuite.codegen.tensors import allocating_on, passing_for_cuda
from perfsuite.gpu import query
from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.devices import Device

_META = torch.device("meta")
_MARKS = ("range_push", "range_pop", "mark")
_DEFAULT_CUDA = "13.0"  # of torch's default build
_FIRST_CUDA_FOR_BLACKWELL = (12, 8)


@contextmanager
def standing_in_for(card: Device, place: torch.device) -> Iterator[None]:
    """For a launcher. Tensors that ask for "cuda" go to `place`, and those there pass for CUDA."""
    with _answering_as(card, place), passing_for_cuda(place):
        yield


@contextmanager
def whole_process_as(card: Device, on_use: Callable[[], None]) -> Iterator[None]:
    """For all else that the process runs, where "cuda" is the meta device and launches do nothing.

    `on_use` is called before each such allocation or launch, and may raise.
    """

    def launch(*args: object, **kwargs: object) -> None:
        on_use()

    interpreted = triton.knobs.runtime.interpret
    with (
        _answering_as(card, _META),
        allocating_on(_META, on_use),
        nullcontext() if interpreted else triton_api.intercepting(launch, launch),
    ):
        yield


@contextmanager
def _answering_as(card: Device, place: torch.device) -> Iterator[None]:
    def answer(value: Any) -> Callable[..., Any]:
        def respond(*args: object, **kwargs: object) -> Any:
            queries.note(card.capability)
            return value

        return respond

    cuda: dict[str, Any] = {name: answer(value) for name, value in _cuda_answers(card).items()}
    cuda |= dict.fromkeys(("device", "device_of", "stream", "Stream", "Event"), _Inert)
    marks: dict[str, Any] = dict.fromkeys(_MARKS, _ignore)
    private: dict[str, Any] = {name: answer(value) for name, value in _private_answers().items()}
    # torch.compile's table holds torch.cuda's functions themselves.
    table = device_interface.CudaInterface
    in_table: dict[str, Any] = {
        name: staticmethod(cuda[name]) for name in cuda.keys() & vars(table)
    }
    with ExitStack() as stack:
        stack.callback(_forget_answers)
        for patcher in (
            patch.multiple(torch.cuda, **cuda),
            patch.multiple(torch.cuda.nvtx, **marks),
            patch.multiple(torch._C, create=True, **private),
            patch.multiple(torch.version, cuda=_cuda_version(card), hip=None),
            patch.object(torch.backends.cuda, "is_built", answer(True)),
            patch.multiple(table, **in_table),
            patch.dict(device_interface.caching_worker_device_properties, clear=True),
            set_wrap_triton_enabled(False),  # so its kernels are launched as any other is
            triton_api.driver_for(card, place, answer),
            query.describing(answer(card)),
        ):
            stack.enter_context(patcher)
        _forget_answers()
        yield


def _forget_answers() -> None:
    of_torch = (torch.get_device_module, *vars(torch.utils._triton).values())
    for function in (*queries.CACHING_CALLERS, *of_torch):
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def _cuda_version(card: Device) -> str:
    """Return that of this build of torch, if it could run on the target."""
    built_for = torch.version.cuda or _DEFAULT_CUDA
    too_old = tuple(map(int, built_for.split(".")[:2])) < _FIRST_CUDA_FOR_BLACKWELL
    return _DEFAULT_CUDA if too_old and card.capability >= 100 else built_for


def _cuda_answers(card: Device) -> dict[str, object]:
    limits = architecture(card.capability).limits
    major, minor = divmod(card.capability, 10)
    properties = SimpleNamespace(
        name=card.name,
        gcnArchName=card.name,  # as in CUDA builds
        uuid=uuid.UUID(int=0),
        major=major,
        minor=minor,
        is_integrated=0,
        is_multi_gpu_board=0,
        multi_processor_count=card.sm_count,
        total_memory=card.memory_bytes,
        L2_cache_size=card.l2_bytes,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=card.shared_limit,
        shared_memory_per_multiprocessor=limits.shared_bytes,
        max_threads_per_multi_processor=32 * limits.warps,
        max_threads_per_block=1024,
        regs_per_multiprocessor=triton_api.REGISTERS_PER_SM,
        warp_size=32,
    )
    return {
        # torch's capability and name queries go through this one, however they were imported.
        "get_device_properties": properties,
        "get_arch_list": [f"sm_{card.capability}"],
        "mem_get_info": (card.memory_bytes, card.memory_bytes),
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "current_stream": _Inert(),
        "default_stream": _Inert(),
        "is_current_stream_capturing": False,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8, device="cpu"),
        **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "set_rng_state")),
        "reset_peak_memory_stats": None,
    }


def _private_answers() -> dict[str, object]:
    """What `torch.accelerator` calls, and the raw stream, which launchers read for speed."""
    return {
        "_accelerator_getAccelerator": torch.device("cuda"),
        "_get_accelerator": torch.device("cuda"),
        "_accelerator_getDeviceIndex": 0,
        "_accelerator_exchangeDevice": 0,
        "_accelerator_maybeExchangeDevice": 0,
        "_accelerator_setDeviceIndex": None,
        "_accelerator_getStream": _Inert(),
        "_accelerator_setStream": None,
        "_accelerator_synchronizeDevice": None,
        "_cuda_getCurrentRawStream": 0,
    }


def _ignore(*args: object, **kwargs: object) -> None:
    pass


class _Inert(nullcontext[None]):
    """A device, stream or event that does nothing. A class, since torch uses isinstance on them."""

    cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    synchronize = wait = wait_stream = wait_event = record = record_event = _ignore
