"""Machines as they are: slow, hot, shared, sliced or closed to NVML. The hardware is made up."""

from types import SimpleNamespace

import pynvml
import pytest
from made_up import baseline, record
from msgspec.structs import replace

from perfsuite.core import gate
from perfsuite.core.baselines import baseline_from
from perfsuite.core.causes import NO_CAUSE
from perfsuite.core.devices import model_key
from perfsuite.core.records import CardState, Facts, Kernel, Round
from perfsuite.core.roofline import Bound, roofline
from perfsuite.core.verdicts import MOST_ROUNDS, judge
from perfsuite.core.work import Work
from perfsuite.gpu import nvml, query
from perfsuite.timing import controls


def state(clock_mhz=2000, **slowed):
    times = {"compute": 200, "memory": 300, "CPU": 400}
    return CardState(clock_mhz, controls_us={k: us * slowed.get(k, 1) for k, us in times.items()})


def judged(time_us, now, old=None, **new):
    return judge(record(time_us, state=now, **new), baseline(state=state(), **old or {}))


@pytest.mark.parametrize(
    ("time_us", "clock_mhz", "verdict"),
    [
        (102.4, 2000, "slower"),
        (102.4, 1970, "same"),
        (103.5, 1970, "slower"),
        (101.8, 2000, "same"),
        (101.8, 2030, "slower"),
        (100.5, 2050, "same"),
        (98.5, 2030, "same"),
    ],
)
def test_a_step_of_the_clock_moves_the_tolerance(time_us, clock_mhz, verdict):
    assert judged(time_us, state(clock_mhz)).verdict == verdict


def test_a_higher_clock_asks_no_more_of_a_kernel_that_memory_binds():
    assert judged(101.8, state(2030), roofline=Bound(90, "hbm")).verdict == "same"


@pytest.mark.parametrize("control", ["compute", "memory"])
def test_a_slowdown_that_a_control_shares_is_the_machines(control):
    judgement = judged(110, state(**{control: 1.1}), roofline=Bound(90, "hbm"), min_share=0.85)
    assert (judgement.verdict, judgement.accepted_by) == ("inconclusive", None)
    assert f"the {control} control is 10% slower too" in judgement.reason


def test_a_slow_machine_excuses_no_more_than_its_share():
    judgement = judged(120, state(1820, compute=1.1))
    assert judgement.verdict == "slower"
    assert judgement.causes == ("the compute control is 10% slower", "clock 2000 → 1820 MHz")
    assert judged(100, state(1820, compute=1.1)).verdict == "same"


def test_a_slow_cpu_does_not_hide_a_doubling():
    assert judged(165, state(CPU=1.7), tolerance=0.25).verdict == "inconclusive"
    assert judged(135, state(CPU=1.15), tolerance=0.25).verdict == "inconclusive"
    assert judged(200, state(CPU=1.7), tolerance=0.25).verdict == "slower"


def test_a_control_that_moved_the_other_way_is_no_cause():
    assert judged(200, state(CPU=0.7)).causes == (NO_CAUSE,)


def test_a_driver_that_slows_everything_is_slower_and_can_be_accepted():
    old = {"versions": {"driver": "580"}}
    judgement = judged(110, state(compute=1.1, memory=1.1), old, versions={"driver": "590"})
    assert (judgement.verdict, judgement.accepted_by) == ("slower", "slower")
    assert judgement.causes[-2:] == ("driver 580 → 590", "only the driver differs")


def test_a_changed_kernel_is_slower_on_a_slow_machine_too():
    def facts(stages):
        return Facts(kernels=(Kernel("gemm", settings={"num_stages": stages}),))

    judgement = judged(110, state(compute=1.1), {"facts": facts("3")}, facts=facts("1"))
    assert (judgement.verdict, judgement.causes[0]) == ("slower", "num_stages 3 → 1")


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
        assert judge(new, baseline_from(old)).verdict == "same"


def test_one_stray_round_does_not_blunt_a_later_comparison():
    source = record(rounds=40)
    strayed = replace(source, rounds=(Round(130), *source.rounds))
    assert judge(record(104), baseline_from(taken(strayed))).verdict == "slower"


def test_a_throttled_card_is_retried_and_then_given_up(simulated, monkeypatch):
    hot, readings = CardState(disturbance="the GPU is throttled by heat"), []
    monkeypatch.setattr(controls, "read_state", lambda *_, **__: readings.append(hot) or hot)
    simulated.write("def test_it(perf): perf.measure(time.sleep, 0.01, timer='host')")
    simulated.run("--perf-update=all").assert_outcomes(skipped=1)
    assert "throttled by heat" in simulated.cases["test_it"]["reason"]
    assert simulated.cases["test_it"]["rounds"] < len(readings) < MOST_ROUNDS
    assert not simulated.baselines()


def test_a_passing_disturbance_is_left_out(simulated, monkeypatch):
    states = iter([CardState(disturbance="another process is using the GPU")] * 3)
    monkeypatch.setattr(controls, "read_state", lambda *_, **__: next(states, CardState()))
    simulated.write("def test_it(perf): perf.measure(time.sleep, 0.01, timer='host')")
    simulated.run().assert_outcomes(passed=1)


@pytest.fixture
def library(monkeypatch):
    """NVML with a cool card, a hot one, and a MIG slice of the hot one."""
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
    assert controls.state_from("cool", *QUIET) == CardState(2000, 40)
    throttled = CardState(2000, 90, None, "the GPU is throttled by heat")
    assert controls.state_from("hot", *QUIET) == throttled
    assert controls.state_from("slice", *QUIET) == throttled


def test_with_no_nvml_the_chip_still_shows_its_clock_and_a_hidden_neighbour(monkeypatch):
    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", missing)
    assert nvml.driver_version() is None
    assert controls.state_from("any", *QUIET) == CardState(2000)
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
