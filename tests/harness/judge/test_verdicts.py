import pytest
from made_up import METHOD, against, baseline, code, record
from msgspec.structs import replace

from perfsuite.errors import InputError
from perfsuite.hardware.roofline import Bound
from perfsuite.judge.bounds import judge_speedup
from perfsuite.judge.sampling import MAX_ROUNDS, ROUNDS_PER_BATCH
from perfsuite.model.records import KERNELS_VARY, Facts, Kernel
from perfsuite.report.causes import cause_texts
from perfsuite.report.reasons import sentence
from perfsuite.units import parse_tolerance


@pytest.mark.parametrize(
    ("time_us", "verdict"), [(100, "same"), (101.5, "same"), (103, "slower"), (97, "faster")]
)
def test_the_default_tolerance_is_two_percent(time_us, verdict):
    judgement = against(record(time_us), baseline())
    assert judgement.verdict == verdict
    assert judgement.ratio == pytest.approx(time_us / 100, rel=0.003)
    assert judgement.interval[0] < time_us / 100 < judgement.interval[1]


def test_a_regression_gives_both_times_and_the_tolerance():
    judgement = against(record(46.1, noise=0), baseline(41.2, noise=0), 0.05)
    assert sentence(judgement) == "is 11.9% slower: 46.1 µs, baseline 41.2 µs, tolerance 5%"
    assert tuple(cause_texts(judgement)) == ("nothing else that is recorded changed",)


def test_a_cases_own_tolerance_outranks_the_runs():
    assert against(record(105), baseline(), 0.1).verdict == "same"
    assert against(record(105, tolerance=0.03), baseline(), 0.1).verdict == "slower"


def test_a_clear_case_stops_early_and_a_suspect_does_not():
    assert against(record(100, rounds=5), baseline()).settled
    assert not against(record(150, rounds=5), baseline()).settled
    assert against(record(150, rounds=10), baseline()).settled


@pytest.mark.parametrize("old", [None, baseline(), baseline(50)])
def test_a_disturbed_run_is_inconclusive_and_cannot_be_recorded(old):
    judgement = against(record(disturbance="another process is using the GPU"), old)
    assert (judgement.verdict, judgement.accepted_by) == ("inconclusive", None)


def settle(time_us, seed):
    """Judge as the plugin does, with about the noise of a real GPU."""
    old = baseline(noise=0.005, seed=-seed - 1)
    for rounds in range(ROUNDS_PER_BATCH, MAX_ROUNDS + 1, ROUNDS_PER_BATCH):
        judgement = against(record(time_us, noise=0.005, rounds=rounds, seed=seed + 10**6), old)
        if judgement.settled:
            break
    return judgement.verdict


def test_repeated_looks_neither_cry_wolf_nor_miss_three_percent():
    assert {settle(100, seed) for seed in range(300)} == {"same"}
    assert sum(settle(103, seed) == "slower" for seed in range(300)) >= 294


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": "float32[9]"}, "inputs (float32[8]) → (float32[9])"),
        ({"method": replace(METHOD, cache="warm")}, "cache cold → warm"),
    ],
)
def test_another_method_or_input_is_not_compared(change, cause):
    judgement = against(record(**change), baseline())
    assert (judgement.verdict, judgement.ratio, tuple(cause_texts(judgement))) == (
        "new",
        None,
        (cause,),
    )


def test_a_timer_that_stood_in_is_inconclusive():
    stood_in = record(method=replace(METHOD, timer="events"), fallback="the profiler lost records")
    assert against(stood_in, baseline()).verdict == "inconclusive"
    assert against(stood_in, None).accepted_by is None
    assert against(replace(stood_in, fallback=KERNELS_VARY), None).accepted_by == "new"


@pytest.mark.parametrize(
    "fields",
    [{"fault": "output is wrong"}, {"hard_floor": Bound(101, "hbm")}, {"rounds": 0}],
)
def test_invalid_outranks_everything(fields):
    judgement = against(record(disturbance="busy", **fields), baseline())
    assert (judgement.verdict, judgement.accepted_by) == ("invalid", None)


@pytest.mark.parametrize(
    ("min_share", "noise", "verdict"),
    [(0.79, 0.002, "new"), (0.82, 0.002, "slower"), (0.82, 0.03, "inconclusive")],
)
def test_min_share_fails_only_when_the_whole_interval_misses(min_share, noise, verdict):
    bounded = record(roofline=Bound(80, "hbm"), min_share=min_share, noise=noise)
    assert against(bounded, None).verdict == verdict


@pytest.mark.parametrize("old", [None, baseline(50), baseline(100), baseline(200)])
def test_no_update_accepts_a_missed_share(old):
    judgement = against(record(roofline=Bound(50, "hbm"), min_share=0.6), old)
    assert (judgement.verdict, judgement.accepted_by) == ("slower", None)


def test_a_speedup_fails_only_when_the_whole_interval_misses():
    slow = record(200, seed=3)
    assert judge_speedup(record(), slow, 1.9) is None
    assert judge_speedup(record(), slow, 2.1).verdict == "slower"
    assert judge_speedup(record(noise=0.08), slow, 2.15).verdict == "inconclusive"
    assert judge_speedup(record(disturbance="busy"), slow, 3).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("change", "time_us", "verdict"),
    [
        ({"syncs": 1}, 100, "slower"),
        ({"syncs": 1}, 50, "slower"),
        ({"launches": 3}, 100, "slower"),
        ({"launches": 3}, 90, "faster"),
        ({"launches": 1}, 100, "same"),
        ({"peak_memory_bytes": 120 * 2**20}, 100, "slower"),
        ({"peak_memory_bytes": 105 * 2**20}, 100, "same"),
    ],
)
def test_launches_syncs_and_memory_are_judged(change, time_us, verdict):
    facts = Facts(launches=2, syncs=0, peak_memory_bytes=100 * 2**20)
    now = record(time_us, facts=replace(facts, **change))
    assert against(now, baseline(facts=facts)).verdict == verdict


def test_causes_name_what_changed():
    def seen(make, time_us, kernel, driver):
        return make(time_us, facts=Facts(kernels=(kernel,)), versions={"driver": driver})

    gemm = Kernel("gemm", code=code(registers=168))
    old = seen(baseline, 100, gemm, "580")
    spilled = replace(gemm, code=code(registers=255, spill_bytes=192))
    assert tuple(cause_texts(against(seen(record, 200, spilled, "590"), old))) == (
        "spills 0 B → 192 B",
        "registers 168 → 255",
        "driver 580 → 590",
    )
    assert tuple(cause_texts(against(seen(record, 200, Kernel("slow"), "580"), old))) == (
        "kernel gemm → slow",
    )


def test_a_material_change_of_code_is_named_before_its_side_effects():
    def seen(make, time_us, **fields):
        return make(time_us, facts=Facts(kernels=(Kernel("norm", code=code(**fields)),)))

    old = seen(baseline, 11, shared_bytes=65_536, fp64=0, instructions=241)
    new = seen(record, 43, shared_bytes=65_568, fp64=824, instructions=2168)
    assert cause_texts(against(new, old)) == [
        "fp64 instructions 0 → 824",
        "instructions 241 → 2168",
        "shared memory 65,536 B → 65,568 B",
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_variants_of_one_kernel_are_each_set_beside_the_most_alike(order):
    wide = Kernel("gemm", grid=(128,), settings={"BN": "256", "num_warps": "8"})
    tail = Kernel("gemm", grid=(16,), settings={"BN": "64", "num_warps": "4"})
    now = record(200, facts=Facts(kernels=(replace(wide, grid=(132,)), tail)[::order]))
    assert tuple(cause_texts(against(now, baseline(facts=Facts(kernels=(wide,)))))) == (
        "kernel gemm (another variant) added",
        "grid 128 → 132 in gemm",
    )


@pytest.mark.parametrize("value", ["2%", " 2 % ", "0.02", 0.02])
def test_tolerances_that_parse(value):
    assert parse_tolerance(value) == pytest.approx(0.02)


@pytest.mark.parametrize("value", ["", "fast", "2", 2, "-1%", "0%", "nan%", "inf%", "2,5%", True])
def test_tolerances_that_do_not(value):
    with pytest.raises(InputError, match="is not a positive percentage"):
        parse_tolerance(value)
