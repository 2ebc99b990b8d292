"""The timers, against kernels of known length."""

import subprocess
import sys
import time

import pytest
import torch
import triton
import triton.language as tl
from timed import record_of

from perfsuite import current_device
from perfsuite.gpu import cards
from perfsuite.timing import instruments

pytestmark = pytest.mark.requires_gpu


def busy_python(microseconds):
    end = time.perf_counter() + microseconds / 1e6
    while time.perf_counter() < end:
        pass


def spin_on(stream, microseconds):
    with torch.cuda.stream(stream):
        instruments.spin(microseconds)


def longest_reading():
    """Before Hopper the chip's clock ticks once a microsecond, which lengthens the spin itself."""
    return 11.5 if current_device().capability >= 90 else 13


@pytest.mark.parametrize("sustained", [False, True])
def test_a_spin_reads_its_length(sustained):
    assert 10 <= record_of(instruments.spin, 10, sustained=sustained).time_us <= longest_reading()


def test_python_before_the_launch_is_not_counted():
    record = record_of(lambda: (busy_python(200), instruments.spin(10)))
    assert 10 <= record.time_us <= longest_reading()


def test_a_side_stream_is_counted():
    side = torch.cuda.Stream()
    assert 10 <= record_of(lambda: spin_on(side, 10)).time_us <= longest_reading()


def test_overlaps_count_once_and_gaps_only_in_the_span():
    one, other = torch.cuda.Stream(), torch.cuda.Stream()
    overlapped = record_of(lambda: (spin_on(one, 2000), spin_on(other, 100)))
    assert 2000 <= overlapped.time_us <= 2010
    apart = record_of(lambda: (instruments.spin(10), busy_python(500), instruments.spin(10)))
    assert 20 <= apart.time_us <= 2 * longest_reading()
    assert apart.rounds[0].span_us > 450
    assert apart.facts.launches == 2


def test_events_leave_python_out():
    record = record_of(lambda: (busy_python(200), instruments.spin(100)), timer="events")
    assert 100 <= record.time_us <= 112


def test_events_refuse_work_that_they_cannot_see():
    side = torch.cuda.Stream()
    assert "another stream" in record_of(lambda: spin_on(side, 500), timer="events").fault


def test_the_host_timer_waits_for_the_gpu_and_is_kept_by_both_models():
    record = record_of(lambda: (busy_python(200), instruments.spin(100)), timer="host")
    assert 300 <= record.time_us <= 450
    cpu_only = record_of(busy_python, 200, timer="host")
    assert record.device == f"{record_of(instruments.spin, 1).device}+{cpu_only.device}"


@pytest.mark.parametrize("timer", ["device", "events"])
def test_a_call_that_launches_nothing_has_no_time(timer):
    record = record_of(busy_python, 10, timer=timer)
    assert record.time_us is None
    assert "launched nothing" in record.fault


def test_a_warm_cache_is_faster_than_a_cold_one():
    x = torch.randn(current_device().l2_bytes // 16, device="cuda")
    assert record_of(torch.sum, x, cache="warm").time_us < 0.9 * record_of(torch.sum, x).time_us


@triton.jit
def _block_sums(x_ptr, sums_ptr, POLICY: tl.constexpr):
    block = tl.load(x_ptr + tl.program_id(0) * 4096 + tl.arange(0, 4096), eviction_policy=POLICY)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(block))


def test_a_cold_cache_keeps_nothing_for_a_kernel_that_asks_it_to():
    x, sums = torch.randn(256 * 4096, device="cuda"), torch.empty(256, device="cuda")
    plain, asking = (
        record_of(_block_sums[(256,)], x, sums, policy).time_us for policy in ("", "evict_last")
    )
    assert asking > 0.9 * plain


def test_a_graph_is_one_launch_of_all_its_kernels():
    instruments.spin(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(3):
            instruments.spin(100)
    record = record_of(graph.replay, move=False)
    assert 300 <= record.time_us <= 310
    assert record.facts.launches == 1


def test_syncs_memory_and_the_cards_state_are_recorded():
    x = torch.randn(2**20, device="cuda")
    quiet, syncing = record_of(torch.relu, x), record_of(lambda x: x.sum().item(), x)
    assert (quiet.facts.syncs, syncing.facts.syncs) == (0, 1)
    assert quiet.facts.peak_memory_bytes == x.nbytes
    assert quiet.facts.kernels[0].registers > 0
    assert 200 < quiet.clock_mhz < 3500
    assert quiet.controls_us == pytest.approx(syncing.controls_us, rel=0.05)
    assert set(quiet.controls_us) == {"compute", "memory"}


def test_the_driver_lists_cards_as_torch_does():
    count = torch.cuda.device_count()
    uuids = tuple(str(torch.cuda.get_device_properties(index).uuid) for index in range(count))
    assert cards.visible_gpus() == uuids


def test_events_stand_in_for_a_call_whose_kernels_vary():
    turns = iter(range(10**6))
    record = record_of(lambda: [instruments.spin(20) for _ in range(1 + next(turns) % 2)])
    assert record.method.timer == "events"
    assert "same kernels" in record.fallback


def test_events_stand_in_while_the_users_profiler_runs():
    with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True):
        record = record_of(instruments.spin, 100)
    assert (record.method.timer, record.fallback) == ("events", "another profiler is running")
    assert 100 <= record.time_us <= 115


NEIGHBOUR = """
import torch
a = torch.randn(4096, 4096, device="cuda")
a @ a
print("busy", flush=True)
while True:
    a @ a
"""


def test_a_busy_neighbour_is_noticed():
    assert record_of(instruments.spin, 10).disturbance is None
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout.readline() == b"busy\n"
            assert "another process" in record_of(instruments.spin, 10).disturbance
        finally:
            neighbour.kill()
