"""Machines as they are: slow, hot, shared, sliced or closed to NVML. The hardware is made up."""

from types import SimpleNamespace

import pynvml
import pytest
from made_up import METHOD, against, baseline, record
from msgspec.structs import replace

from perfsuite.gpu import nvml, query
from perfsuite.hardware.devices import model_key
from perfsuite.hardware.roofline import Bound, roofline
from perfsuite.hardware.work import Work
from perfsuite.judge import gate
from perfsuite.judge.sampling import MAX_ROUNDS
from perfsuite.model.baselines import baseline_from
from perfsuite.model.records import Facts, GpuState, Kernel, Round
from perfsuite.report.causes import cause_texts
from perfsuite.report.reasons import sentence
from perfsuite.timing import controls

HOST = replace(METHOD, timer="host")


def state(clock_mhz=2000, **slowed):
    times = {"compute": 200, "memory": 300, "CPU": 400}
    return GpuState(clock_mhz, controls_us={k: us * slowed.get(k, 1) for k, us in times.items()})


def judged(time_us, now, old=None, **new):
    return against(record(time_us, state=now, **new), baseline(state=state(), **old or {}))


@pytest.mark.parametrize(
    ("time_us", "compute", "verdict"),
    [
        (102.4, 1, "slower"),
        (102.4, 1.015, "same"),
        (104, 1.015, "slower"),
        (101.8, 1, "same"),
        (101.8, 0.985, "slower"),
        (100, 0.97, "same"),
        (97.5, 0.985, "same"),
    ],
)
def test_a_step_of_the_clock_moves_what_is_expected(time_us, compute, verdict):
    judgement = judged(time_us, state(compute=compute), roofline=Bound(80, "compute"))
    assert (judgement.verdict, judgement.tolerance) == (verdict, 0.02)


def test_a_higher_clock_asks_no_more_of_a_kernel_that_memory_binds():
    assert judged(101.8, state(compute=0.985), roofline=Bound(90, "hbm")).verdict == "same"


@pytest.mark.parametrize("control", ["compute", "memory"])
def test_a_slowdown_that_a_control_may_share_is_in_doubt(control):
    judgement = judged(110, state(**{control: 1.1}))
    assert (judgement.verdict, judgement.accepted_by) == ("inconclusive", None)
    assert f"the {control} control is 10% slower too" in sentence(judgement)


@pytest.mark.parametrize(("term", "control"), [("hbm", "compute"), ("compute", "memory")])
@pytest.mark.parametrize(("time_us", "share", "slowed"), [(104, 0.75, 1.1), (103, 0.95, 1.5)])
def test_the_other_resources_control_lets_no_slowdown_pass(term, control, time_us, share, slowed):
    judgement = judged(time_us, state(**{control: slowed}), roofline=Bound(share * time_us, term))
    assert (judgement.verdict, judgement.code) == ("inconclusive", "machine_may_explain")


def test_a_share_that_a_slow_machine_makes_a_case_miss_is_in_doubt():
    judgement = judged(110, state(memory=1.1), roofline=Bound(90, "hbm"), min_share=0.85)
    assert (judgement.code, judgement.accepted_by) == ("near_min_share", None)


def test_a_slow_machine_excuses_no_more_than_its_share():
    judgement = judged(120, state(1820, compute=1.1))
    assert judgement.verdict == "slower"
    assert tuple(cause_texts(judgement)) == (
        "the compute control is 10% slower",
        "clock 2000 → 1820 MHz",
    )
    assert judged(100, state(1820, compute=1.1)).verdict == "same"


def test_a_slow_cpu_excuses_no_more_than_it_could_cause():
    assert judged(200, state(CPU=1.7)).verdict == "slower"
    assert judged(260, state(CPU=1.7), {"method": HOST}, method=HOST).verdict == "slower"


def test_a_control_that_moved_the_other_way_is_no_cause():
    assert tuple(cause_texts(judged(200, state(CPU=0.7)))) == (
        "nothing else that is recorded changed",
    )


def test_a_driver_that_slows_everything_is_slower_and_can_be_accepted():
    old = {"versions": {"driver": "580"}}
    judgement = judged(110, state(compute=1.1, memory=1.1), old, versions={"driver": "590"})
    assert (judgement.verdict, judgement.accepted_by) == ("slower", "slower")
    assert tuple(cause_texts(judgement))[-2:] == ("driver 580 → 590", "only the driver differs")


def test_a_step_of_the_clock_still_counts_after_an_upgrade():
    old, new = {"versions": {"driver": "580"}}, {"versions": {"driver": "590"}}
    assert judged(102.5, state(1960, compute=1.02), old, **new).verdict == "same"
    assert judged(102.5, state(2000, compute=1.02), old, **new).verdict == "slower"


def test_a_changed_kernel_is_named_on_a_slow_machine_too():
    def facts(stages):
        return Facts(kernels=(Kernel("gemm", settings={"num_stages": stages}),))

    judgement = judged(110, state(compute=1.1), {"facts": facts("3")}, facts=facts("1"))
    assert (judgement.verdict, cause_texts(judgement)[0]) == (
        "inconclusive",
        "num_stages 3 → 1",
    )


def test_a_noisy_case_gets_more_rounds_before_it_becomes_a_baseline():
    update = gate.Policy(update=frozenset({"new"}))
    assert not gate.needs_more_rounds(record(noise=0.002), None, update)
    assert not gate.needs_more_rounds(record(noise=0.005), None, gate.Policy())
    assert gate.needs_more_rounds(record(noise=0.005), None, update)


def taken(source, old=None):
    """The rounds of `source` at which an ordinary run would stop."""
    prefixes = (replace(source, rounds=source.rounds[:n]) for n in range(5, 41, 5))
    return next(one for one in prefixes if not gate.needs_more_rounds(one, old, gate.Policy()))


@pytest.mark.parametrize("noise", [0.002, 0.006, 0.01, 0.03])
def test_an_ordinary_run_can_stand_as_the_old_side(noise):
    for seed in range(20):
        # A fast start is clear of its own baseline at the first look.
        old = taken(record(99, noise=noise, rounds=40, seed=seed), baseline(noise=noise, rounds=40))
        new = record(99, noise=noise, rounds=40, seed=100 + seed)
        assert against(new, baseline_from(old)).verdict == "same"


def test_one_stray_round_does_not_blunt_a_later_comparison():
    source = record(rounds=40)
    strayed = replace(source, rounds=(Round(130), *source.rounds))
    assert against(record(104), baseline_from(taken(strayed))).verdict == "slower"


def test_a_throttled_card_is_retried_and_then_given_up(simulated, monkeypatch):
    hot, readings = GpuState(disturbance="the GPU is throttled by heat"), []
    monkeypatch.setattr(controls, "read_state", lambda *_, **__: readings.append(hot) or hot)
    simulated.write("def test_it(perf): perf.measure(time.sleep, 0.01, timer='host')")
    simulated.run("--perf-update=all").assert_outcomes(skipped=1)
    assert "throttled by heat" in simulated.cases["test_it"]["reason"]
    assert simulated.cases["test_it"]["rounds"] < len(readings) < MAX_ROUNDS
    assert not simulated.baselines()


def test_a_passing_disturbance_is_left_out(simulated, monkeypatch):
    states = iter([GpuState(disturbance="another process is using the GPU")] * 3)
    monkeypatch.setattr(controls, "read_state", lambda *_, **__: next(states, GpuState()))
    simulated.write("def test_it(perf): perf.measure(time.sleep, 0.01, timer='host')")
    simulated.run().assert_outcomes(passed=1)


@pytest.fixture
def library(monkeypatch):
    """NVML with a cool GPU, a hot one, and a MIG slice of the hot one."""
    known = {"GPU-cool": {"heat": 40, "reasons": 0x4}, "GPU-hot": {"heat": 90, "reasons": 0x40}}
    known["MIG-slice"] = {"card": known["GPU-hot"]}

    def answer(source, key):
        if key not in source:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return source[key]

    for function, stand_in in {
        "Init": lambda: None,
        "DeviceGetHandleByUUID": lambda name: answer(known, name),
        "DeviceGetDeviceHandleFromMigDeviceHandle": lambda handle: answer(handle, "card"),
        "DeviceGetTemperatureV": lambda handle, _: answer(handle, "heat"),
        "DeviceGetCurrentClocksEventReasons": lambda handle: answer(handle, "reasons"),
        "DeviceGetPowerUsage": lambda handle: answer(handle, "refused"),
        "DeviceGetMaxPcieLinkGeneration": lambda handle: answer(handle, "refused"),
        "DeviceGetMaxPcieLinkWidth": lambda handle: answer(handle, "refused"),
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{function}", stand_in)
    monkeypatch.setattr(nvml, "_handle", nvml._handle.__wrapped__)


QUIET = (10_000_000, 5_000_000, 0)


@pytest.mark.usefixtures("library")
def test_cards_are_told_apart_by_uuid_and_the_power_cap_is_no_disturbance():
    assert controls.state_from("cool", *QUIET) == GpuState(2000, 40)
    throttled = GpuState(2000, 90, None, "the GPU is throttled by heat")
    assert controls.state_from("hot", *QUIET) == throttled
    assert controls.state_from("slice", *QUIET) == throttled


def test_with_no_nvml_the_chip_still_shows_its_clock_and_a_hidden_neighbour(monkeypatch):
    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", missing)
    assert nvml.driver_version() is None
    assert controls.state_from("any", *QUIET) == GpuState(2000)
    assert "another process" in controls.state_from("any", 10**7, 5 * 10**6, 2 * 10**6).disturbance


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("name", ["NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB HBM3 MIG 1g.10gb"])
def test_a_mig_slice_has_its_own_baselines_and_roofline(monkeypatch, name):
    properties = SimpleNamespace(
        name=name, uuid="slice", major=9, minor=0, multi_processor_count=16, clock_rate=1_980_000,
        L2_cache_size=2**22, total_memory=10 * 2**30, shared_memory_per_block_optin=2**17,
        memory_clock_rate=2_619_000, memory_bus_width=640,
    )  # fmt: skip
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: properties)
    device = query._describe.__wrapped__(0)
    assert "-mig-" in model_key(device.name)
    assert roofline(Work(bytes=419e6), device).time_us == pytest.approx(1000, rel=0.01)
