"""Collects CUPTI's activity records through torch's profiler."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from perfsuite.timing import instruments, torch_internals
from perfsuite.timing.activity import CallActivity, Event, IncompleteTraceError, split_calls

# The profiler drops records that fall outside its window by the host's clock, which the GPU's
# matches only roughly.
_EDGE_S = 0.001
_SPARE_PADS, _MAX_PADS = 16, 4096


class _Padding:
    """Empty kernels at the start of each trace.

    CUPTI from 12.6 to 13.0 can drop the first records of a trace, and more of them the longer the
    process lives. The padding grows to stay ahead of that.
    """

    def __init__(self) -> None:
        self.count = _SPARE_PADS

    def launch(self) -> None:
        for _ in range(self.count):
            instruments.PAD.launch((1,), (1,))
        torch.cuda.synchronize()

    def adapt(self, events: list[Event]) -> None:
        kept = sum(event.get("name") == instruments.PAD.name for event in events)
        lost = self.count - kept
        wanted = 2 * lost + _SPARE_PADS if kept else 8 * self.count
        self.count = min(max(wanted, _SPARE_PADS), _MAX_PADS)


_PADDING = _Padding()


def trace(
    run: Callable[[], object],
    calls: int,
    *,
    with_syncs: bool = False,
    when_stopped: Callable[[], object] = tuple,
) -> list[CallActivity]:
    """Profile `run`, which makes `calls` calls, each between two `instruments.mark()`."""
    events = events_of(run, with_syncs=with_syncs, when_stopped=when_stopped)
    return split_calls(events, instruments.MARK.name, calls)


def events_of(
    run: Callable[[], object],
    *,
    with_syncs: bool = False,
    with_operators: bool = False,
    when_stopped: Callable[[], object] = tuple,
) -> list[Event]:
    """`when_stopped` may give the GPU something to do while the trace is read."""
    # Starting a second profiler would end the user's own.
    if torch_internals.profiler_is_running():
        raise IncompleteTraceError("another profiler is running")
    with torch.autograd.profiler.profile(
        use_device="cuda",
        use_cpu=with_operators,
        use_kineto=True,
        experimental_config=torch_internals.recording_syncs() if with_syncs else None,
    ) as profile:
        time.sleep(_EDGE_S)
        _PADDING.launch()
        run()
        torch.cuda.synchronize()
        time.sleep(_EDGE_S)
    when_stopped()
    # Only the exported trace holds each kernel's registers, shared memory, grid and block.
    with tempfile.TemporaryDirectory(prefix="perfsuite-") as folder:
        path = Path(folder, "trace.json")
        try:
            profile.export_chrome_trace(str(path))
            events: list[Event] = json.loads(path.read_text("utf-8", "replace"), strict=False)[
                "traceEvents"
            ]
        except (OSError, RuntimeError, ValueError) as error:
            raise IncompleteTraceError("the profiler's trace could not be read") from error
    _PADDING.adapt(events)
    return events
