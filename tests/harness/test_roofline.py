import math

import numpy as np
import pytest
import torch
from cards import A100, B200, H100, L4, RTX_4090, RTX_5090
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from perfsuite import Work
from perfsuite.core.devices import NO_GPU, model_key
from perfsuite.core.errors import InputError
from perfsuite.core.peaks import compute_peak
from perfsuite.core.roofline import hard_floor, roofline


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
