"""Every use of torch's private API by the timer. tests/harness/test_private_apis.py guards it."""

import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from types import CodeType, FrameType
from typing import Any

import torch


def profiler_is_running() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def recording_syncs() -> Any:
    """Return the profiler setting that adds CUPTI's own record of each synchronisation."""
    return torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)


def without_overrides(tensor: torch.Tensor) -> torch.Tensor:
    """View a tensor's memory as it stands, running none of a subclass's `__torch_function__`."""
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.detach()


def inner_tensors(tensor: Any) -> dict[str, Any]:
    """Return what a wrapper such as a jagged tensor or a DTensor declares as its data."""
    if not hasattr(type(tensor), "__tensor_flatten__"):
        return {}
    return {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}


def saved_by(node: Any) -> Iterator[torch.Tensor]:
    """Yield what a custom autograd function saved. torch's own never write to what they save."""
    if not isinstance(node, torch.autograd.function.BackwardCFunction):
        return
    try:
        saved = node._raw_saved_tensors
    except RuntimeError:  # an earlier backward pass has freed them
        return
    # Unpacking would run the hooks, which may recompute a checkpointed forward pass.
    if hasattr(torch._C._autograd.SavedTensor, "data"):
        found = [one.data for one in saved]
    else:
        with ThreadPoolExecutor(1) as thread:  # leaves this thread's profiler alone
            found = thread.submit(_unpacked_unless_hooked, node).result()
    yield from (one for one in found if isinstance(one, torch.Tensor))


def _unpacked_unless_hooked(node: Any) -> list[Any]:
    """Older releases show a saved tensor only by unpacking it, so stop any hook as it is called."""

    def stop_hook(frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            raise RuntimeError

    sys.setprofile(stop_hook)
    try:
        return list(node.saved_tensors)
    except RuntimeError:
        return []
    finally:
        sys.setprofile(None)


def past_recompile_limit(executed: Collection[CodeType]) -> str | None:
    """Name a function that torch.compile was asked to run, and ran as written for lack of room.

    Compiled code runs under a code object of its own, so the original shows only in eager mode.
    """
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is None:
        return None
    entry = dynamo.eval_frame.__file__
    if not any(c.co_filename == entry and c.co_name == "compile_wrapper" for c in executed):
        return None
    limit = min(dynamo.config.recompile_limit, dynamo.config.accumulated_recompile_limit)
    compiled = dynamo.eval_frame._debug_get_cache_entry_list
    return next((code.co_qualname for code in executed if len(compiled(code)) >= limit), None)


def profiler_range() -> tuple[Callable[[str], Any], Callable[[Any], None]]:
    """Return functions that open and close a range in the profiler's trace, running no Python."""
    autograd = torch._C._autograd
    return autograd._record_function_with_args_enter, autograd._record_function_with_args_exit


def running_eagerly() -> AbstractContextManager[Any]:
    """Run compiled functions as they were written, without importing the compiler to say so."""
    compiles = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if compiles else nullcontext()


def never_compile(*functions: Callable[..., object]) -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        for function in functions:
            dynamo.eval_frame.skip_code(function.__code__)
