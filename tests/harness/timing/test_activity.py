"""Reading activity records, on traces made up in the profiler's format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.timing.activity import IncompleteTraceError, busy_time, short_name, split_calls

EPOCH_US = 3e12


class Trace:
    def __init__(self):
        self.events, self.number = [], 0

    def api(self, name):
        self.number += 1
        args = {"correlation": self.number}
        self.events.append({"cat": "cuda_runtime", "name": name, "ts": 0, "dur": 5, "args": args})

    def launch(self, *kernels, api="cudaLaunchKernel", device=0):
        self.api(api)
        for name, start, duration in kernels:
            args = {"correlation": self.number, "device": device, "registers per thread": 32}
            times = {"ts": EPOCH_US + start, "dur": duration}
            self.events.append({"cat": "kernel", "name": name, "args": args} | times)

    def copy(self, name, start, duration, size):
        self.api("cudaMemcpyAsync")
        args = {"correlation": self.number, "device": 0, "bytes": size}
        times = {"ts": EPOCH_US + start, "dur": duration}
        self.events.append({"cat": "gpu_memcpy", "name": f"Memcpy {name}", "args": args} | times)

    def mark(self):
        self.launch(("mark", 0, 1), api="cuLaunchKernel")


def three_calls():
    trace = Trace()
    for _ in range(3):
        trace.launch(("evict", 0, 50))
        trace.mark()
        trace.launch(("a", 100, 10))
        trace.launch(("side", 105, 10), api="cuLaunchKernelEx")
        trace.api("cudaStreamSynchronize")
        trace.launch(("b", 200, 2), ("b", 202, 3), api="cudaGraphLaunch")
        trace.mark()
        trace.api("cudaDeviceSynchronize")
    return trace.events


def test_a_call_is_what_lies_between_its_markers():
    calls = split_calls(reversed(three_calls()), "mark", 3)
    assert len(calls) == 3
    for call in calls:
        assert (call.busy_us, call.span_us, call.launches, call.syncs) == (20, 105, 3, 1)
        assert {one.name: one.count for one in call.kernels} == {"a": 1, "side": 1, "b": 2}


@pytest.mark.parametrize(
    ("name", "size", "controls"),
    [
        ("HtoD (Pinned -> Device)", 2**20, ["pinned upload"]),
        ("HtoD (Pageable -> Device)", 2**25, ["pageable upload"]),
        ("DtoH (Device -> Pinned)", 2**25, ["pinned download"]),
        ("DtoH (Device -> Pageable)", 2**25, ["pageable download"]),
        ("DtoH (Device -> Pinned)", 4, []),
        ("DtoD (Device -> Device)", 2**25, []),
    ],
)
def test_bulk_copies_over_the_host_link_name_their_controls(name, size, controls):
    trace = Trace()
    trace.mark()
    trace.copy(name, 0, 100, size)
    trace.copy(name, 50, 100, size)
    trace.launch(("a", 200, 10))
    trace.mark()
    (call,) = split_calls(trace.events, "mark", 1)
    assert {route.control: us for route, us in call.link_us.items()} == dict.fromkeys(controls, 150)
    assert call.off_link_us == (10 if controls else 160)


def test_no_lost_record_shortens_a_time():
    events = three_calls()
    for lost in range(len(events)):
        kept = events[:lost] + events[lost + 1 :]
        if events[lost]["cat"] == "kernel" and events[lost]["name"] != "evict":
            with pytest.raises(IncompleteTraceError):
                split_calls(kept, "mark", 3)
        else:
            assert [call.busy_us for call in split_calls(kept, "mark", 3)] == [20] * 3


def test_a_kernel_lost_from_every_call_is_noticed():
    with pytest.raises(IncompleteTraceError, match="lost records"):
        split_calls([event for event in three_calls() if event["name"] != "side"], "mark", 3)
    with pytest.raises(IncompleteTraceError, match="recorded nothing"):
        split_calls([], "mark", 3)


def test_work_on_another_gpu_is_noticed():
    trace = Trace()
    trace.mark()
    trace.launch(("a", 0, 1), device=1)
    trace.mark()
    assert split_calls(trace.events, "mark", 1)[0].elsewhere


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20))))
def test_busy_time_counts_each_instant_once(intervals):
    instants = {tick for start, length in intervals for tick in range(start, start + length)}
    assert busy_time(intervals) == len(instants)


def test_long_names_are_cut_but_stay_distinct():
    one, other = (short_name(f"void at::native::kernel<{'x' * 200}{end}>") for end in "ab")
    assert one.startswith("kernel<")
    assert len(one) == 80
    assert one != other
