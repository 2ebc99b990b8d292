"""Measures one case: warms it up, checks it, describes it and times it."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

import torch
from msgspec.structs import replace

from perfsuite.gpu import inputs, query
from perfsuite.hardware import roofline
from perfsuite.hardware.devices import NO_GPU, Device, model_key
from perfsuite.judge.sampling import ROUNDS_PER_BATCH
from perfsuite.model.records import Method, Record
from perfsuite.model.steps import BaselineChoice, changed_choices
from perfsuite.timing import (
    arrays,
    autotuners,
    environment,
    estimates,
    python_calls,
)
from perfsuite.timing.call import Call
from perfsuite.timing.check.checker import Checker
from perfsuite.timing.request import Request
from perfsuite.timing.rounds import Timing, timed
from perfsuite.timing.survey import Survey, survey_gpu, survey_host
from perfsuite.timing.timers import Pace
from perfsuite.timing.warm_up import Readiness, warm_up

PROCEDURE = 2  # raised whenever a change to the timer could move the time of an unchanged call


def measure(
    request: Request, needs_more: Callable[[Record], bool], batch: int = ROUNDS_PER_BATCH
) -> tuple[Record, Device]:
    """Time a request. `needs_more` sees the record after every `batch` rounds."""
    start, index = time.monotonic(), gpu_index(request)
    with nullcontext() if index is None else torch.cuda.device(index):
        description = _describe(request)
        call = Call(request.fn, request.args, request.kwargs, request.setup, request.held)
        try:
            record, device = _measure(call, request, description, needs_more, batch)
        except BaseException:
            # After a CUDA fault nothing can be put back, and the first error is the one to show.
            with suppress(RuntimeError):
                call.state.put_back()
            raise
        call.state.put_back()
        if call.state.mover.short_of_memory:
            record = replace(record, notes=(*record.notes, "too little memory to move the inputs"))
        return replace(record, seconds=round(time.monotonic() - start, 3)), device


def _measure(
    call: Call, request: Request, description: str, more: Callable[[Record], bool], batch: int
) -> tuple[Record, Device]:
    checker = Checker(call, request)
    ready = warm_up(call, checker, request.choices)
    with python_calls.untraced():
        if ready.refusal:
            survey = Survey(Pace(0, 0))
        else:
            survey = survey_gpu(call) if query.has_gpu() else survey_host(call)
        if request.adopted:
            request, ready = _fitted(request, ready, call, survey)
        on_cpu = request.method.timer == "host" and not survey.pace.gpu_s
        device = NO_GPU if on_cpu else query.current_device()
        record = _blank_record(request, description, survey, device)
        facts = replace(
            record.facts,
            output_dtypes=checker.output_dtypes,
            python_calls=ready.python.total,
            input_values=estimates.input_values(call),
            choices=dict(ready.choices),
            adopted=request.adopted,
        )
        notes = (*record.notes, *ready.notes, *checker.notes)
        record = replace(record, checked=checker.checked, facts=facts, notes=notes)
        if refusal := ready.refusal or _missed_by_timer(request.method, survey):
            return replace(record, fault=refusal), device
        timing = Timing(call, checker, survey, more, batch)
        record = timed(timing, replace(record, fault=ready.wrong))
        if record.fault:
            return record, device
        record = replace(record, baseline_choice=_with_baseline_choice(timing, record, request))
    # Last, since the call then runs under a dispatch mode, which may leave it to compile again.
    if device and request.work is None:
        work = estimates.work_of(call, autocasts=ready.python.autocasts)
        bound = work and roofline.roofline(work, device)
        record = replace(record, estimated_work=work, estimated_roofline=bound)
    return record, device


def _describe(request: Request) -> str:
    if not request.adopted:
        return inputs.describe(request.args, request.kwargs)
    # Its scalars are in its name. A module's insides, and the order of use, may be rewritten.
    found = inputs.leaves(request.held, into_modules=False)
    texts = {inputs.describe((one,), {}): one for one in found if arrays.is_array(one)}
    return inputs.describe(tuple(texts[text] for text in sorted(texts)), {})


def _fitted(
    request: Request, ready: Readiness, call: Call, survey: Survey
) -> tuple[Request, Readiness]:
    """Choose for an adopted call what the author of a test would have chosen."""
    if not survey.pace.gpu_s:
        request = dataclasses.replace(request, method=replace(request.method, timer="host"))
    elif survey.activity is None or survey.activity.replays_graph:
        call.state.mover.stay_home()
    # A benchmark may time a cache on purpose, and nobody can be asked.
    if ready.wrong:
        ready = ready._replace(wrong=None, notes=(*ready.notes, ready.wrong))
    return request, ready


def _with_baseline_choice(
    timing: Timing, record: Record, request: Request
) -> BaselineChoice | None:
    """Time the call again where Triton's autotuners now choose otherwise than in its baseline."""
    changed = changed_choices(request.choices, record.facts.choices)
    old = {label: choice for label, choice in changed.items() if choice.tuner == "triton"}
    if not old:
        return None
    again = timing._replace(needs_more=lambda taken: len(taken.rounds) < len(record.rounds))
    with autotuners.triton_choosing(old) as withdrawn:
        try:
            retimed = timed(again, replace(record, rounds=()))
        except Exception as error:  # such as a configuration that no longer compiles
            return BaselineChoice((), (), tuple(sorted(withdrawn)), type(error).__name__, old)
    kernels_us = tuple(one.kernels_us for one in retimed.rounds if one.kernels_us)
    return BaselineChoice(
        tuple(retimed.times_us), kernels_us, tuple(sorted(withdrawn)), retimed.fault, old
    )


def device_key(request: Request) -> str:
    """Return the device that the call's record will have, if the call uses the GPU."""
    with torch.cuda.device(gpu_index(request)):
        return _key(request, query.current_device())


def _key(request: Request, device: Device) -> str:
    models = [device.name] if device else []
    if request.method.timer == "host":
        models.append(environment.cpu_model())
    return "+".join(map(model_key, models))


def gpu_index(request: Request) -> int | None:
    """Return the GPU that the call's tensors are on, if they are on one."""
    for leaf in inputs.leaves((request.args, request.kwargs, request.held)):
        if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
            return leaf.device.index
    return None


def _blank_record(request: Request, description: str, survey: Survey, device: Device) -> Record:
    work = request.work
    bound = roofline.roofline(work, device) if work else None
    unenforced = request.min_share and (not bound or bound.derived)
    return Record(
        module=request.module,
        test=request.test,
        name=request.name,
        device=_key(request, device),
        card=query.current_gpu_id() if device else "cpu",
        method=request.method,
        inputs=description,
        facts=survey.facts,
        link_shares=survey.link_shares(request.method.timer),
        versions=environment.versions(bool(device)),
        work=work,
        roofline=bound,
        hard_floor=roofline.hard_floor(work, device) if work else None,
        min_share=float(request.min_share) if request.min_share and not unenforced else None,
        tolerance=request.tolerance,
        procedure=PROCEDURE,
        cpu=model_key(environment.cpu_model()),
        notes=("min_share not enforced: no datasheet peak is known for this work here",)
        if unenforced
        else (),
    )


def _missed_by_timer(method: Method, survey: Survey) -> str | None:
    if survey.activity is None:
        return None
    if survey.activity.elsewhere:
        return (
            "the call ran on another GPU; pass its tensors as arguments, or make that GPU current"
        )
    if method.timer != "host" and not survey.pace.gpu_s:
        return 'the call launched nothing on the GPU; CPU code needs timer="host"'
    return None
