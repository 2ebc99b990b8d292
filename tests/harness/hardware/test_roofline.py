import math

import numpy as np
import pytest
import torch
from cards import A100, B200, H100, L4, MIB, RTX_4090, RTX_5090
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from perfsuite import Work
from perfsuite.errors import InputError
from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.devices import NO_GPU, Device, model_key
from perfsuite.hardware.peaks import compute_peak
from perfsuite.hardware.roofline import hard_floor, roofline


@pytest.mark.parametrize(
    ("work", "term", "time_us"),
    [
        (Work(flops=989e9, bytes=1e6, dtype=torch.bfloat16), "compute", 1000),
        (Work(flops=1979e9, dtype=torch.float8_e5m2), "compute", 1000),
        (Work(flops=494.5e9, dtype="tf32"), "compute", 1000),
        (Work(flops=132 * 256 * 1980e3, dtype=torch.float32), "compute", 1000),
        (Work(flops=1e6, bytes=3352e6, dtype=torch.float32), "hbm", 1000),
        (Work(bytes=1e6, l2_bytes=132 * 64 * 1980e3), "l2", 1000),
        (Work(bytes=1e6, shared_bytes=132 * 128 * 1980e3), "shared", 1000),
        (Work(bytes=63e6, host_bytes=63e6), "host", 1000),
    ],
)
def test_the_slowest_term_binds(work, term, time_us):
    bound = roofline(work, H100)
    assert (bound.term, bound.time_us) == (term, pytest.approx(time_us))


@pytest.mark.parametrize(
    ("work", "device"),
    [
        (Work(flops=1e9, bytes=1e6, dtype="fp4"), H100),
        (Work(flops=1e9, bytes=1e6, dtype=torch.int64), H100),
        (Work(bytes=1e6, host_bytes=1e6), A100),
        (Work(flops=1e9, dtype="bf16"), replace(H100, name="NVIDIA Future", capability=150)),
        (Work(bytes=1e6), NO_GPU),
        (Work(), H100),
    ],
)
def test_no_bound_is_claimed_from_an_unknown_peak(work, device):
    assert roofline(work, device) is None


def test_a_card_outside_the_table_is_rated_by_its_attributes():
    half_slice = replace(A100, name="NVIDIA A100-SXM4-80GB MIG 3g.40gb", sm_count=54)
    assert compute_peak(half_slice, "bf16") == pytest.approx(156e12, rel=0.01)
    geforce = replace(RTX_4090, name="NVIDIA GeForce RTX 4090 D")
    assert compute_peak(geforce, "bf16") == pytest.approx(165e12, rel=0.01)


@pytest.mark.parametrize(
    ("work", "device", "time_us"),
    [
        (Work(bytes=64 * 2**20), H100, 18.5),  # the output stays in L2
        (Work(flops=242e9, dtype="bf16"), RTX_5090, 1000),  # above its boost clock
        (Work(flops=330e9, dtype="fp16"), RTX_4090, 1000),  # accumulating in fp16
    ],
)
def test_real_results_that_beat_the_datasheet_are_possible(work, device, time_us):
    assert hard_floor(work, device).time_us < time_us < roofline(work, device).time_us


def test_ten_times_the_true_bytes_are_impossible():
    assert hard_floor(Work(bytes=10 * 2**29), H100).time_us > 174


amounts = st.integers(0, 10**15)


@given(
    st.builds(
        Work, amounts, amounts, st.sampled_from(["bf16", "fp32", "tf32", "fp8"]), amounts, amounts
    ),
    st.sampled_from([L4, RTX_4090, H100, B200, RTX_5090]),
)
def test_the_hard_floor_is_under_the_roofline(work, device):
    if bound := roofline(work, device):
        assert hard_floor(work, device).time_us < bound.time_us


@pytest.mark.parametrize("amount", [-1, math.nan, math.inf, "5", None, True])
@pytest.mark.parametrize("field", ["flops", "bytes", "l2_bytes", "shared_bytes", "host_bytes"])
def test_work_refuses_what_is_no_amount(field, amount):
    with pytest.raises(InputError, match=f"Work's {field} must be"):
        Work(**{field: amount})


def test_work_takes_numpy_numbers_and_refuses_unknown_dtypes():
    assert type(Work(flops=np.prod([2, 3])).flops) is int
    with pytest.raises(InputError, match="not 'bfloat'"):
        Work(dtype="bfloat")


def test_features_are_sets_and_not_a_ladder():
    def features(device):
        return {name for name in ("fp8", "tma", "wgmma", "tcgen05", "fp4") if device.has(name)}

    assert features(A100) == features(NO_GPU) == set()
    assert features(L4) == {"fp8"}
    assert features(H100) == {"fp8", "tma", "wgmma"}
    assert features(B200) == {"fp8", "tma", "tcgen05", "fp4"}
    assert features(RTX_5090) == {"fp8", "tma", "fp4"}
    with pytest.raises(InputError, match="Unknown GPU feature 'fp9'"):
        H100.has("fp9")


def test_model_keys():
    assert model_key(H100.name) == "h100-80gb-hbm3"
    assert model_key("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz") == "intel-xeon-e5-2680-v4"
    assert model_key("../..") == "unknown"


# Each with what it reports of itself.
A10G = Device("NVIDIA A10G", 80, 6 * MIB, capability=86, clock_hz=1710e6, memory_bandwidth=600e9)
L20 = Device("NVIDIA L20", 92, 96 * MIB, capability=89, clock_hz=2520e6, memory_bandwidth=864e9)
GB10 = Device("NVIDIA GB10", 48, 24 * MIB, capability=121, clock_hz=2418e6, memory_bandwidth=546e9)
ORIN_NX = Device("Orin", 8, 2 * MIB, capability=87, clock_hz=918e6, memory_bandwidth=29.4e9)


@pytest.mark.parametrize(
    ("device", "work"),
    [
        (A10G, Work(flops=70e12, dtype="bf16")),
        (L20, Work(flops=119.5e12, dtype="bf16")),
        (GB10, Work(bytes=273e9)),
        (ORIN_NX, Work(bytes=102e9)),
        (replace(H100, name="NVIDIA H800"), Work(flops=1e12, dtype="fp64")),
    ],
)
def test_a_datasheet_outranks_misleading_attributes(device, work):
    bound = roofline(work, device)
    assert (bound.time_us, bound.derived) == (pytest.approx(1e6), False)
    assert hard_floor(work, device).time_us < 1e6


@given(
    st.builds(Work, amounts, amounts, st.sampled_from(["bf16", "fp32"]), amounts, amounts),
    st.sampled_from([A100, H100, replace(ORIN_NX, sm_count=16, clock_hz=1300e6)]),
)
def test_peaks_from_attributes_alone_inform_and_set_no_floor(work, device):
    unlisted = replace(device, name=device.name.replace("NVIDIA", "Other"))
    assert hard_floor(work, unlisted) is None
    if work != Work(dtype=work.dtype):
        assert roofline(work, unlisted).derived


def test_a_datasheet_of_memory_alone_confirms_no_other_term():
    work = Work(flops=1e9, bytes=1e9, dtype="bf16")
    assert (roofline(work, ORIN_NX).term, roofline(work, ORIN_NX).derived) == ("hbm", True)
    assert hard_floor(Work(flops=1e15, dtype="bf16"), ORIN_NX) is None


@pytest.mark.parametrize(("capability", "kib", "fp8"), [(87, 164, False), (110, 228, True)])
def test_the_jetson_architectures(capability, kib, fp8):
    assert architecture(capability).limits.shared_bytes == kib * 1024
    assert Device("any", capability=capability).has("fp8") == fp8
