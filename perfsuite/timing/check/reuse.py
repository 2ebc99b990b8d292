"""Calls whose result is kept from an earlier call, or is computed only when it is read."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from perfsuite.gpu.inputs import leaves
from perfsuite.timing import arrays, memory, torch_internals
from perfsuite.timing.check import outputs, provenance
from perfsuite.timing.check.trial import (
    RAISED,
    InputEdit,
    Trial,
    alike,
    apart_from,
    floats,
    scale_down,
    tensors_of,
)
from perfsuite.timing.state.reach import Found, reachable
from perfsuite.timing.state.state import State

_KEPT = "the call returns a result that it kept from before"
_DEFERRED = "the call returns before it has done its work, which runs only when the result is read"
_MAX_SUSPECTS = 6
_SHARED_INTEGERS = 256


class _Store(NamedTuple):
    found: Found
    view: torch.Tensor


def deferred(trial: Trial, answer: Any, approves: Callable[[object], bool] | None) -> str | None:
    """Change the inputs between a call and the reading of its result, which must not show."""
    call = trial.call
    call.prepare()
    if not any(map(_can_run_code, outputs.parts(call.finish()))):
        return None
    if approves and _computed_by_the_check(trial, approves):
        return _DEFERRED
    call.prepare()
    result = call.finish()
    own = [view for part in leaves(result) for view in _own_memory(part)]
    inputs = trial.inputs(closure=True)
    # It may have put the work off with a copy of its inputs.
    copies = [view for _, view in _stored({"": result}) if any(_equal(view, one) for one in inputs)]
    with arrays.edited(floats(apart_from([*inputs, *copies], own)), scale_down):
        late = outputs.copied(trial.output(result))
    if alike(late, answer) or not alike(trial.run(), answer):
        return None
    return _DEFERRED


def _computed_by_the_check(trial: Trial, approves: Callable[[object], bool]) -> bool:
    """Tell whether the inputs matter while a callable reads the result, and not during the call."""
    call = trial.call
    inputs = floats(trial.inputs(closure=False) or trial.inputs(closure=True))
    call.prepare()
    with arrays.edited(inputs, scale_down):
        try:
            result = call.finish()
        except Exception:
            return False
    if not approves(result):
        return False
    call.prepare()
    result = call.finish()
    with arrays.edited(inputs, scale_down):
        return not approves(result)


def _can_run_code(part: object) -> bool:
    return type(part).__module__.partition(".")[0] not in ("torch", "numpy", "cupy", "jaxlib")


def _own_memory(part: object) -> list[torch.Tensor]:
    """List the memory that a result shows without running any code: it may be an input's."""
    if isinstance(part, torch.Tensor) and (inner := torch_internals.inner_tensors(part)):
        return [view for one in inner.values() for view in _own_memory(one)]
    if arrays.is_array(part):
        return [view for view in [arrays.writable(part)] if view is not None]
    return tensors_of(outputs.unpack(part))


def kept(trial: Trial, answer: Any, buffers: list[torch.Tensor]) -> str | None:
    """See that the output follows the inputs, and is not read from an earlier call's memory.

    `buffers` are the outputs that the call only writes, and that are so no inputs.
    """
    state = trial.call.state
    trial.call.prepare_ahead()
    given, held = (apart_from(trial.inputs(closure=all_), buffers) for all_ in (False, True))
    read_only = [one for one in given if not state.is_written(one)]
    # A lone number is a step count or a scale, which is no input to keep a result by.
    scaled = floats(given if read_only else held)
    scaled = [one for one in scaled if one.numel() > 1] or scaled
    changed, source = _with_edit(trial, (scaled, scale_down), [*given, *buffers])
    if changed is RAISED:
        return None
    if not outputs.identical(changed, answer):
        if source is None or _is_constant(source, held, answer):
            return None
        return f"{_KEPT}, in {source.found.name}"
    if source is None and (not read_only or _needs_no_input(trial, answer, given)):
        return None
    if source and not read_only and not apart_from([source.view], held):
        return None  # it copies a tensor of its closure
    # A norm or an argmax ignores a scale. Only now is it worth the risk of invalid inputs.
    others = apart_from(held, [source.view]) if source else floats(held)
    for edit in (_reverse, _fill(0), _fill(1)):
        changed, store = _with_edit(trial, (others, edit), [*given, *buffers], search=bool(source))
        if not outputs.identical(changed, answer):
            is_new = store and source and apart_from([store.view], [source.view])
            return f"{_KEPT}, in {store.found.name}" if store and is_new else None
    if source:
        return f"{_KEPT}, in {source.found.name}, whatever its inputs"
    if provenance.comes_from_shapes(trial.call):
        return None
    return "the call's output stays the same when its inputs change, so it does not come from them"


def _is_constant(store: _Store, held: list[torch.Tensor], answer: Any) -> bool:
    """Tell whether it is a table that the call came with, and returns beside what it computes."""
    unchanged = any(_equal(store.view, one) for one in tensors_of(answer))
    return unchanged and not apart_from([store.view], held)


def memoised(trial: Trial, answer: Any) -> str | None:
    """A Python value cannot be spoilt where it is stored, but a kept one is the same object."""
    if tensors_of(answer) or not (first := _returned_twice(trial, [])):
        return None
    inputs = floats(trial.inputs(closure=True))
    if isinstance(first, float) and _returned_twice(trial, inputs) not in (None, first):
        return _KEPT
    found = reachable(trial.call.state.roots, caches=True)
    for cache in (one for one in found if hasattr(type(one.value), "cache_info")):
        held = gc.get_referents(cache.value)
        held += [one for table in held if type(table) is dict for one in table.values()]
        if any(one is first for one in held):
            return f"{_KEPT}, in the cache of {cache.name}"
    return None


def _returned_twice(trial: Trial, scaled: list[torch.Tensor]) -> object:
    """Return the plain data that two calls both return as one object, or None."""
    results = []
    for _ in range(2):
        trial.call.prepare()
        with arrays.edited(scaled, scale_down), suppress(Exception):
            results.append(trial.call.finish())
    if len(results) < 2 or (result := results[0]) is not results[1]:
        return None
    if type(result) is int:  # Python shares its small integers
        return result if abs(result) > _SHARED_INTEGERS else None
    return result if isinstance(result, float | list | tuple | dict | set | frozenset) else None


def responds(trial: Trial, answer: Any) -> bool:
    """Tell whether scaling the inputs that the call only reads clearly changes its output."""
    changed = trial.run((_read_only(trial), scale_down))
    return changed is not RAISED and not alike(changed, answer)


def stopped_responding(trial: Trial, answer: Any) -> str | None:
    """Try a call that `responds` again, both ways, in case it refreshes its result at times."""

    def is_stale() -> bool:
        changed = trial.run((_read_only(trial), scale_down))
        stale = outputs.identical(trial.run(), changed) or outputs.identical(changed, answer)
        return stale and changed is not RAISED

    if not is_stale():
        return None
    trial.call.state.mover.go_home()  # a CUDA Graph goes on reading where its inputs used to be
    return _KEPT if is_stale() else None


def _read_only(trial: Trial) -> list[torch.Tensor]:
    trial.call.prepare_ahead()
    inputs = floats(trial.inputs(closure=False) or trial.inputs(closure=True))
    inputs = apart_from(inputs, trial.returned_views())
    return [one for one in inputs if not trial.call.state.is_written(one)]


def _with_edit(
    trial: Trial, edit: InputEdit, known: list[torch.Tensor], *, search: bool = True
) -> tuple[Any, _Store | None]:
    """Return the output for edited inputs, and the store that it is read from, if any."""
    state = trial.call.state
    before = _stored(state.roots) if search else []
    output = trial.run(edit)
    if output is RAISED or not search:
        return output, None
    return output, _source(trial, edit, output, _suspects(state, before, output, known))


def _suspects(
    state: State, before: list[_Store], output: Any, known: list[torch.Tensor]
) -> list[_Store]:
    """List the stores that hold the output, and then those that the call has just made."""
    addresses = {one.view.untyped_storage().data_ptr() for one in before}
    stores, wanted = _stored(state.roots), tensors_of(output)
    equal = [one for one in stores if any(_equal(one.view, tensor) for tensor in wanted)]
    new = [one for one in stores if one.view.untyped_storage().data_ptr() not in addresses]
    suspects = [*equal, *(one for one in reversed(new) if arrays.is_float(one.view))]
    # What the call writes is restored before each call, so it can keep nothing there.
    suspects = [one for one in suspects if not state.is_written(one.view)]
    return [one for one in suspects if apart_from([one.view], known)][:_MAX_SUSPECTS]


def _source(trial: Trial, edit: InputEdit, output: Any, suspects: list[_Store]) -> _Store | None:
    """Find the store whose being spoilt shows in the output, twice, while nothing else does."""

    def shows(store: _Store) -> bool:
        spoilt = trial.run(edit, ([store.view], arrays.spoil))
        return not alike(spoilt, output) and alike(trial.run(edit), output)

    return next(
        (one for one in suspects if _is_usable(one.view) and shows(one) and shows(one)), None
    )


def _needs_no_input(trial: Trial, answer: Any, given: list[torch.Tensor]) -> bool:
    """Tell whether the output may come from what was not scaled, or from shapes alone."""
    state = trial.call.state
    # A backward pass reads what its graph saved.
    if any(map(arrays.graph_of, state.given)):
        return True
    unscaled = len(floats(given)) < len(given) or len(trial.inputs(closure=False)) < len(
        state.given
    )
    if unscaled or state.draws_random_numbers:
        return True
    numbers = [one for one in leaves(answer) if isinstance(one, float)]
    found = floats(tensors_of(answer))
    return all(number.is_integer() for number in numbers) and all(map(_is_pattern, found))


def _is_pattern(tensor: torch.Tensor) -> bool:
    """Tell whether the values are whole, or only two, as in a range, a fill or a mask."""
    values = (tensor.abs() if tensor.is_complex() else tensor).double()
    two = (values == values.min()) | (values == values.max())
    return bool((two | (values == values.round())).all()) and (
        values.numel() > 2 or bool((values == values.round()).all())
    )


def _reverse(values: torch.Tensor) -> None:
    whole = arrays.bits(values)
    whole.copy_(whole.flip(0))


def _fill(value: int) -> arrays.Edit:
    return lambda values: (values if arrays.is_float(values) else arrays.bits(values)).fill_(value)


def _stored(roots: dict[str, object]) -> list[_Store]:
    views = ((found, arrays.writable(found.value)) for found in reachable(roots, caches=True))
    return [_Store(found, view) for found, view in views if view is not None and _is_usable(view)]


def _is_usable(view: torch.Tensor) -> bool:
    try:
        return memory.raw_bytes(view).data_ptr() != 0
    except RuntimeError:  # an earlier output of a CUDA Graph's pool
        return False


def _equal(stored: torch.Tensor, tensor: torch.Tensor) -> bool:
    if (stored.dtype, stored.numel()) != (tensor.dtype, tensor.numel()):
        return False
    return outputs.identical(stored, tensor.reshape(stored.shape))
