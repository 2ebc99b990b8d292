"""Untimed calls, made to see how a call's output follows from its inputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from perfsuite.timing import arrays, memory
from perfsuite.timing.call import Call
from perfsuite.timing.check import outputs
from perfsuite.timing.check.compare import Tolerance, compare

InputEdit = tuple[Iterable[torch.Tensor], arrays.Edit]
RAISED = object()
# Keeps signs, order, symmetry, positive definiteness and the range from 0 to 1.
_SCALE = 0.75


def scale_down(values: torch.Tensor) -> None:
    arrays.scale(values, _SCALE)


def _leave(values: torch.Tensor) -> None:
    """Edit nothing, so that the memory is only put back afterwards."""


class Trial:
    def __init__(self, call: Call, *, wants_sequence: bool) -> None:
        self.call, self._wants_sequence = call, wants_sequence
        self.rewritten: list[object] = []  # buffers that the call may fill with what they hold
        # Arrays that come back as outputs. Other inputs may make the call change them.
        self.returned: list[object] = []

    def output(self, result: object) -> Any:
        """Unpack a result. A call that returns None has what it overwrote as its output."""
        if result is None and (written := self.call.state.overwritten or self.rewritten):
            as_sequence = self._wants_sequence and not isinstance(written[0], list)
            result = written if len(written) > 1 or as_sequence else written[0]
        return outputs.unpack(result)

    def run(self, *edits: InputEdit) -> Any:
        """Return a copy of the output with some memory edited, or RAISED if that was refused."""
        self.call.prepare()
        return self._run([(self.returned_views(), _leave), *edits] if edits else ())

    def returned_views(self) -> list[torch.Tensor]:
        return [view for view in map(arrays.writable, self.returned) if view is not None]

    def _run(self, edits: Sequence[InputEdit]) -> Any:
        if edits:
            with arrays.edited(*edits[0]):
                return self._run(edits[1:])
        try:
            return outputs.copied(self.output(self.call.finish()))
        except Exception:
            return RAISED

    def inputs(self, *, closure: bool) -> list[torch.Tensor]:
        """List the memory of the arguments, and with `closure` all else that the call reaches."""
        state = self.call.state
        found = state.held if closure else state.given
        # An edit to a mapped array would be written to the user's file.
        views = (arrays.writable(one) for one in found if not isinstance(one, np.memmap))
        return [view for view in views if view is not None]


def apart_from(
    tensors: Iterable[torch.Tensor], others: Iterable[torch.Tensor]
) -> list[torch.Tensor]:
    others = [other for other in others if memory.has_plain_storage(other)]
    return [one for one in tensors if not any(memory.overlap(one, other) for other in others)]


def floats(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return list(filter(arrays.is_float, tensors))


def tensors_of(output: Any) -> list[torch.Tensor]:
    return [tensor for _, tensor in outputs.tensors(output) if memory.has_plain_storage(tensor)]


def alike(one: Any, other: Any) -> bool:
    """Tell whether two outputs agree as two runs of a right call would."""
    if one is RAISED or other is RAISED:
        return False
    return outputs.identical(one, other) or compare(one, other, Tolerance()) is None
