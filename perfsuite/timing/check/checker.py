"""Checks a call before it is timed, and one timed call in each round."""

import time
from typing import Any

import torch

from perfsuite.timing import arrays, memory, python_calls
from perfsuite.timing.call import Call
from perfsuite.timing.check import buffers, outputs, reuse, sensitivity
from perfsuite.timing.check.buffers import Use
from perfsuite.timing.check.compare import compare
from perfsuite.timing.check.reference import HALF_RTOL, Reference, objection, tolerance_for
from perfsuite.timing.check.spoiler import Spoiler
from perfsuite.timing.check.trial import Trial, alike, apart_from, floats, tensors_of
from perfsuite.timing.request import Request

_UNCHANGED = "the call returned None and changed none of its arguments"
_TIED = "its tensors were not moved between rounds, since the call is tied to their addresses"
_WENT_WRONG = "the call went wrong while it was timed"
_MIN_IN_A_ROW, _MAX_IN_A_ROW, _IN_A_ROW_S = 2, 16, 0.01


class Checker:
    """Make one before the first call."""

    def __init__(self, call: Call, request: Request) -> None:
        expect = request.expect
        self._call, self._moves = call, request.method.move
        self._callable = expect if callable(expect) and not arrays.is_array(expect) else None
        self._reference = None if expect is None or self._callable else Reference(expect)
        self._tolerance = tolerance_for(request.rtol, request.work, call.state.held)
        self._trial = Trial(call, wants_sequence=isinstance(expect, list | tuple))
        self._answer: Any = None  # a copy of an output that passed
        self._spoiler = Spoiler()
        self._active = self._responds = False
        self.checked = expect is not None
        self.notes: list[str] = []
        self.output_dtypes: tuple[str, ...] = ()

    def before_timing(self) -> str | None:
        """Say what is wrong with a call that has been warmed up."""
        call, trial = self._call, self._trial
        call.prepare()
        result = call.finish()
        if self._reference and trial.output(result) is None:
            trial.rewritten = self._reference.already_in(call.state.held)
        # While one result is held, the next has the same address only if it is a lasting buffer.
        earlier = trial.output(result)
        addresses = {one.untyped_storage().data_ptr() for one in tensors_of(earlier)}
        call.prepare()
        result = call.finish()
        output = trial.output(result)
        self._answer = outputs.copied(output)
        found = {at: one for at, one in outputs.tensors(output) if memory.has_plain_storage(one)}
        dtypes = (one.dtype for one in found.values() if one.is_floating_point())
        self.output_dtypes = tuple(str(dtype).removeprefix("torch.") for dtype in dtypes)
        lasting = [at for at, one in found.items() if one.untyped_storage().data_ptr() in addresses]
        self._spoiler.fresh = found.keys() - lasting
        trial.returned = call.state.unwritten_beneath([found[at] for at in lasting])
        if problem := self._problem(result, first=True):
            return problem
        has_output = result is not None or self.checked
        del earlier, result, output, found
        if not has_output:
            return None
        stale = self._holding_the_answer(lasting)
        problem = self._check_buffers(stale) or self._check_reuse()
        if problem:
            return problem
        if self._reference and self._reference.is_all_zeros and len(stale) == len(lasting):
            self._uncheck("expect is all zeros, which a call that did nothing would match")
        self._active = self._callable is not None or self._reference is not None
        if self._active and self._moves and (lasting or call.state.overwritten):
            self._try_moving()
        self._responds = self._reference is not None and reuse.responds(trial, self._answer)
        return None

    def spoil(self, result: object) -> None:
        """Overwrite a result, so that a call which is given its memory must earn its answer."""
        if self._active:
            memory.wait_for_gpu()
            self._spoiler.spoil(self._trial.output(result))
            memory.wait_for_gpu()

    def after_timing(self, result: object) -> str | None:
        """Say what is wrong with a timed call's result."""
        if not self._active:
            return None
        memory.wait_for_gpu()
        problem = self._problem(result)
        self._spoiler.undo(self._answer)
        return problem and f"{_WENT_WRONG}: {problem}"

    def after_rounds(self, cycle: int) -> str | None:
        """Check calls in a row, since each round's last may always fall on one turn of a cycle."""
        if not self._active:
            return None
        call, end = self._call, time.monotonic() + _IN_A_ROW_S
        for count in range(1, max(cycle, _MAX_IN_A_ROW) + 1):
            call.prepare()
            if problem := self.after_timing(call.finish()):
                return problem
            if count >= max(cycle, _MIN_IN_A_ROW) and time.monotonic() > end:
                break
        problem = reuse.stopped_responding(self._trial, self._answer) if self._responds else None
        return problem and f"{_WENT_WRONG}: {problem}"

    def _problem(self, result: object, *, first: bool = False) -> str | None:
        output = self._answer if first else self._trial.output(result)
        if self._callable:
            passed = not first and result is not None and outputs.identical(output, self._answer)
            return None if passed else objection(self._callable, result)
        if self._reference is None or (not first and outputs.identical(output, self._answer)):
            return None
        if output is None:
            return _UNCHANGED
        found = compare(output, self._reference.values, self._tolerance)
        if found and found.coarse and first and python_calls.observe(self._call).autocasts:
            most = max(self._tolerance.most_for_output, HALF_RTOL)
            self._tolerance = self._tolerance._replace(most_for_output=most)
            found = compare(output, self._reference.values, self._tolerance)
        if found and found.local and not self._tolerance.slack:
            output = outputs.copied(output)
            slack = sensitivity.slack_for(self._trial, self._answer, self._coarsest_rtol())
            self._tolerance = self._tolerance._replace(slack=slack)
            found = compare(output, self._reference.values, self._tolerance)
        return found.text if found else None

    def _coarsest_rtol(self) -> float:
        assert self._reference
        sides = (tensors_of(self._answer), tensors_of(self._reference.values))
        pairs = zip(*sides, strict=False)
        return max((self._tolerance.for_dtypes(a.dtype, b.dtype) for a, b in pairs), default=0)

    def _live(self) -> dict[str, torch.Tensor]:
        """Make a call, and return its outputs' own memory."""
        self._call.prepare()
        return dict(outputs.tensors(self._trial.output(self._call.finish())))

    def _holding_the_answer(self, lasting: list[str]) -> dict[str, torch.Tensor]:
        """Copy the buffers that have the answer in them already when a call starts."""
        if not lasting:
            return {}
        live, answers = self._live(), dict(outputs.tensors(self._answer))
        self._call.prepare_ahead()
        held = (at for at in lasting if not memory.is_freed(live[at]))
        return {at: memory.backup(live[at]) for at in held if alike(live[at], answers[at])}

    def _check_buffers(self, stale: dict[str, torch.Tensor]) -> str | None:
        answers, trial = dict(outputs.tensors(self._answer)), self._trial
        uses = {at: buffers.use_of(trial, at, held, answers[at]) for at, held in stale.items()}
        if not uses:
            return None
        live = self._live()
        idle = {at for at, (use, _) in uses.items() if use is Use.UNTOUCHED}
        if trial.rewritten and idle == answers.keys():
            return _UNCHANGED
        for at, (use, missed) in uses.items():
            if use is Use.WRITTEN:
                self._spoiler.buffers.add(at)
                self._call.state.is_only_written(live[at])
            if not missed or not self.checked:
                continue
            others = apart_from(
                trial.inputs(closure=False) or trial.inputs(closure=True), live.values()
            )
            others = floats(others) if arrays.is_float(live[at]) else others
            passed_through = idle < answers.keys() and (
                self._reference is None or self._reference.is_passed_through(at, live[at])
            )
            if any(arrays.bits(one).any() for one in others) and not (
                at in idle and passed_through
            ):
                total = live[at].numel()
                return (
                    f"output{at} already held the answer, and the call leaves {missed} of its "
                    f"{total} values unwritten"
                )
        unproven = {at for at, (use, _) in uses.items() if use is not Use.WRITTEN}
        if self._reference and unproven == answers.keys():
            self._uncheck("its output starts as the answer, so a call that did nothing would match")
        return None

    def _check_reuse(self) -> str | None:
        trial, written = self._trial, []
        if self._answer is None:
            return None
        if self._spoiler.buffers:
            written = [one for at, one in self._live().items() if at in self._spoiler.buffers]
            written = [one for one in trial.inputs(closure=True) if not apart_from([one], written)]
        check = self._callable
        approves = None if check is None else lambda result: not objection(check, result)
        problem = reuse.memoised(trial, self._answer) or reuse.deferred(
            trial, self._answer, approves
        )
        return problem or reuse.kept(trial, self._answer, written)

    def _try_moving(self) -> None:
        """A CUDA Graph or a pointer table goes on writing where its tensors used to be."""
        call = self._call
        call.state.mover.move()
        call.prepare()
        self.spoil(call.finish())
        call.prepare()
        if self.after_timing(call.finish()):
            call.state.mover.stay_home()
            self.notes.append(_TIED)
        else:
            call.state.mover.go_home()

    def _uncheck(self, why: str) -> None:
        self.checked = False
        self.notes.append(f"not checked: {why}")
