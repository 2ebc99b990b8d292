"""Tries this machine with work whose answer is known, through the timer and rule of any test."""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import torch

from perfsuite.gpu import query, usability
from perfsuite.hardware.devices import Device
from perfsuite.hardware.work import Work
from perfsuite.judge import gate
from perfsuite.model.baselines import Baseline, baseline_from
from perfsuite.model.records import Method, Record, TimerName
from perfsuite.model.verdicts import Case
from perfsuite.timing import environment, instruments, measuring
from perfsuite.timing.request import Request
from perfsuite.units import byte_size, figure, microseconds, percent

Status = Literal["ok", "bad", "unsure"]

_SPIN_US, _SPIN_SLACK_US = 100, 3
_UNCHANGED_TRIALS, _PLANTED_TRIALS = 10, 5
_PLANTED = {"device": (0.025, 0.03, 0.05, 0.1, 0.2), "host": (0.5, 1.0)}
_MUST_CATCH = {"device": 0.05, "host": 1.0}
# Small and power-limited GPUs stay well under their datasheets, but not this far.
_MIN_SHARE = 0.4
_STEPS = 12_000
_RECORDING = gate.Policy(update=frozenset({"new"}))


class Finding(NamedTuple):
    topic: str
    text: str
    status: Status = "ok"


class Dial(NamedTuple):
    """A call whose time is in proportion to its first argument."""

    fn: Callable[..., object]
    args: tuple[object, ...] = ()


def check_machine() -> Iterator[Finding]:
    if problem := usability.problem():
        yield Finding("card", problem, "bad")
        return
    device = query.current_device()
    versions = ", ".join(map(" ".join, environment.versions(bool(device)).items()))
    if not device:
        yield Finding(
            "card", 'none, so only compiled code and timer="host" can be judged', "unsure"
        )
        yield Finding("versions", versions)
        yield from try_gate([Dial(lambda scale: sum(range(round(1e5 * scale))))], "host")
        return
    sizes = f"{device.sm_count} SMs, {byte_size(device.memory_bytes)}"
    yield Finding("card", f"{device.name}, {sizes} (card {query.current_gpu_id()})")
    yield Finding("versions", versions)
    timer = judge_spin(_measure(functools.partial(instruments.spin, _SPIN_US)))
    yield timer
    if timer.status == "ok":  # the rest would only repeat it
        zeros = torch.zeros(min(2**30, device.memory_bytes // 16), dtype=torch.uint8, device="cuda")
        yield from _ceilings(device, zeros)
        dials = [
            Dial(lambda scale: instruments.multiply(round(_STEPS * scale))),
            Dial(lambda scale, x: instruments.read(x[: round(len(x) * scale / 2)]), (zeros,)),
        ]
        yield from try_gate(dials, "device")


def judge_spin(record: Record) -> Finding:
    time_us = record.time_us
    if record.disturbance:
        return Finding("timer", record.disturbance, "unsure")
    if record.fallback or time_us is None:
        return Finding("timer", f"it cannot time: {record.fallback or record.fault}", "bad")
    text = f"a kernel that spins {_SPIN_US} µs reads {time_us:.1f} µs"
    return Finding("timer", text, "ok" if 0 <= time_us - _SPIN_US <= _SPIN_SLACK_US else "bad")


def try_gate(dials: Sequence[Dial], timer: TimerName) -> Iterator[Finding]:
    """Record each call, then judge it unchanged, and with ever larger slowdowns."""

    def measure(dial: Dial, scale: float, baseline: Baseline | None) -> Record:
        call = functools.partial(dial.fn, scale)
        return _measure(call, *dial.args, timer=timer, baseline=baseline)

    def trials(count: int, slowdown: float) -> list[Case]:
        return [
            gate.decide(measure(dial, 1 + slowdown, baseline), baseline, gate.Policy())
            for dial, baseline in recorded
            for _ in range(count)
        ]

    recorded = [(dial, baseline_from(measure(dial, 1, None))) for dial in dials]
    yield _noise(trials(_UNCHANGED_TRIALS, 0))
    for slowdown in _PLANTED[timer]:
        cases = trials(_PLANTED_TRIALS, slowdown)
        caught = sum(case.judgement.verdict == "slower" for case in cases)
        if caught == len(cases):
            break
    text = f"a planted slowdown of {percent(slowdown)} is caught in {caught} of {len(cases)} tries"
    keen = caught == len(cases) and slowdown <= _MUST_CATCH[timer]
    yield Finding("catches", text, "ok" if keen else "bad")


def _noise(cases: Sequence[Case]) -> Finding:
    verdicts = [case.judgement.verdict for case in cases]
    changes = [abs((case.judgement.ratio or 1) - 1) for case in cases]
    text = (
        f"unchanged code moves by {statistics.median(changes):.2%}, at most {max(changes):.2%}; "
        f"{verdicts.count('slower')} false alarms in {len(cases)} tries"
    )
    if "slower" in verdicts:
        return Finding("noise", text, "bad")
    if unsure := [case.judgement for case in cases if case.judgement.verdict == "inconclusive"]:
        return Finding(
            "noise", f"{text}; {len(unsure)} unsure, one for the reason {unsure[0].code}", "unsure"
        )
    return Finding("noise", text)


def _ceilings(device: Device, zeros: torch.Tensor) -> Iterator[Finding]:
    yield _ceiling("memory read", Work(bytes=zeros.nbytes), instruments.read, zeros)
    yield _ceiling("memory copy", Work(bytes=2 * zeros.nbytes), torch.clone, zeros)
    dtype, side = torch.bfloat16 if device.has("bf16") else torch.float16, 8192
    a, b = torch.randn(2, side, side, device="cuda", dtype=dtype)
    work = Work(flops=2 * side**3, dtype=dtype)
    yield _ceiling(f"{work.dtype} GEMM", work, torch.matmul, a, b)


def _ceiling(topic: str, work: Work, fn: Callable[..., object], *args: object) -> Finding:
    record = _measure(fn, *args, work=work)
    time_us, share = record.time_us, record.roofline_share
    if record.disturbance or time_us is None:
        return Finding(topic, str(record.disturbance or record.fault), "unsure")
    amount, unit = (work.flops / 1e6, "TFLOP/s") if work.flops else (work.bytes / 1e3, "GB/s")
    rate = f"{figure(amount / time_us)} {unit} over {microseconds(time_us)}"
    if share is None:
        return Finding(topic, f"{rate}; this GPU's peak is not known")
    return Finding(topic, f"{rate}, {share:.0%} of the peak", "bad" if share < _MIN_SHARE else "ok")


def _measure(
    fn: Callable[..., object],
    *args: object,
    timer: TimerName = "device",
    work: Work | None = None,
    baseline: Baseline | None = None,
) -> Record:
    request = Request("doctor", "trial", fn, Method(timer, "cold", False, True), args, work=work)
    policy = gate.Policy() if baseline else _RECORDING
    return measuring.measure(request, lambda one: gate.needs_more_rounds(one, baseline, policy))[0]
