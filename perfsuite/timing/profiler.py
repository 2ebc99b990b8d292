"""Collects CUPTI's activity records through torch's profiler."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from perfsuite.gpu import cuda_source
from perfsuite.timing import instruments
from perfsuite.timing.activity import CallActivity, IncompleteTraceError, short_name, split_calls

# The profiler drops records that fall outside its window by the host's clock, which the GPU's
# matches only roughly.
_EDGE_S = 0.001


def trace(run: Callable[[], object], calls: int) -> list[CallActivity]:
    """Profile `run`, which makes `calls` calls, each between two `instruments.mark()`."""
    # Starting a second profiler would end the user's own.
    if torch.autograd.profiler._is_profiler_enabled:
        raise IncompleteTraceError("another profiler is running")
    with torch.autograd.profiler.profile(
        use_device="cuda", use_cpu=False, use_kineto=True
    ) as profile:
        time.sleep(_EDGE_S)
        run()
        torch.cuda.synchronize()
        time.sleep(_EDGE_S)
    # Only the exported trace holds each kernel's registers, shared memory, grid and block.
    with tempfile.TemporaryDirectory(prefix="perfsuite-") as folder:
        path = Path(folder, "trace.json")
        try:
            profile.export_chrome_trace(str(path))
            events = json.loads(path.read_text("utf-8", "replace"), strict=False)["traceEvents"]
        except (OSError, RuntimeError, ValueError) as error:
            raise IncompleteTraceError("the profiler's trace could not be read") from error
    return split_calls(events, instruments.MARK.name, calls)


@contextmanager
def watching_spills() -> Iterator[dict[str, int]]:
    """Gather local memory by kernel name, which the activity records leave out.

    It can be read only where the launch shows its function: Triton's kernels and our own.
    """
    spills: dict[str, int] = {}

    def launched(name: str, function: int) -> None:
        size = cuda_source.local_bytes(function)
        if size is not None:
            spills[short_name(name)] = max(size, spills.get(short_name(name), 0))

    def triton_launched(metadata: object) -> None:
        details = metadata.get()  # type: ignore[attr-defined]
        launched(details["name"], details["function"])

    from triton import knobs

    # Other tools replace the chain of hooks with a plain function, which is theirs to keep.
    hooks = knobs.runtime.launch_enter_hook
    chained = hasattr(hooks, "add")
    cuda_source.launch_listeners.append(launched)
    if chained:
        hooks.add(triton_launched)
    try:
        yield spills
    finally:
        cuda_source.launch_listeners.remove(launched)
        if chained:
            hooks.remove(triton_launched)
