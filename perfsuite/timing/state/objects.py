"""Which of a call's Python objects to put back before each call, and to what.

What only the first call changes is initialisation, such as a cache or an optimizer's new state,
and stays. What the second call changes too is put back, if it is an argument's container, is being
used up, is torch's training state or goes with tensors that change. A counter elsewhere keeps
counting, so a call that does more on every eighth turn still does.
"""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from perfsuite.timing import arrays, memory
from perfsuite.timing.state import contents
from perfsuite.timing.state.contents import CONTAINERS, SEQUENCES, Contents
from perfsuite.timing.state.reach import SCALARS, Found

Snapshot = dict[int, tuple[Found, Contents]]  # by the holder's id
_TRAINING_STATE = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)


class Reset(NamedTuple):
    found: Found
    to: Contents

    def apply(self) -> None:
        contents.write(self.found.value, self.to)


def snapshot(objects: Sequence[Found]) -> Snapshot:
    read = ((found, contents.read(found.value)) for found in objects)
    return {id(found.value): (found, held) for found, held in read if held is not None}


def refilled(before_setup: Snapshot, start: Snapshot) -> set[int]:
    """Find the containers that `setup` added to, and that the first call has taken from."""
    return {
        key
        for key, (found, held) in start.items()
        if key in before_setup
        and len(before_setup[key][1]) < len(held) > len(contents.read(found.value) or {})
    }


def consumed(start: Snapshot, arguments: Collection[int]) -> dict[int, Reset]:
    """Find the inputs that the first call has sorted, emptied or overwritten."""
    return {
        key: Reset(found, held)
        for key, (found, held) in start.items()
        if (_is_variable(found) or (found.parent and isinstance(found.parent.value, CONTAINERS)))
        and _is_consumed(found.value, held, is_argument=key in arguments)
    }


def _is_consumed(holder: Any, held: Contents, *, is_argument: bool) -> bool:
    if not isinstance(holder, (*SEQUENCES, set, np.ndarray)):
        return False
    now = contents.read(holder) or {}
    if len(now) != len(held) or not contents.changed(held, now):
        return len(now) < len(held)
    if is_argument or not isinstance(holder, list):
        return True
    # Any other list may hold a counter or a cache, unless its items have only changed places.
    return Counter(map(id, held.values())) == Counter(map(id, now.values()))


class Changes:
    """Sorts what the second call changed, given the objects before the first and the second."""

    def __init__(self, start: Snapshot, warm: Snapshot, arguments: Collection[int]) -> None:
        self._start, self._warm, self._arguments = start, warm, arguments
        self._now = {key: contents.read(found.value) or {} for key, (found, _) in warm.items()}
        self._keys = {
            key: keys
            for key, (_, held) in warm.items()
            if (keys := contents.changed(held, self._now[key]))
        }
        self.resets: dict[int, Reset] = {}
        # Growing lists that are reset only if the call reads them. Most collect for the test.
        self.logs: dict[int, Reset] = {}
        # Those that are reset, if nothing else grows. The call may empty them itself.
        self.queues: list[Any] = []

    @property
    def held_beside_changes(self) -> list[Any]:
        """List the arrays whose holders changed, as a cache's beside its position."""
        return contents.arrays_in(self._warm[key][1] for key in self._keys)

    def sort(self, evolving: Sequence[torch.Tensor]) -> None:
        """`evolving` are the tensors that the second call left otherwise than the first."""
        growing = [key for key in self._keys if self._has_grown(key)]
        for key in growing:
            found, _ = self._warm[key]
            empty = key in self._start and not self._start[key][1]
            if empty and key not in self._arguments and _is_variable(found):
                self.logs[key] = Reset(found, {})
            else:
                self._reset_whole(found)
        for key, keys in self._keys.items():
            if key in growing or key in self.resets:
                continue
            if self._is_state(key, evolving):
                self._reset_some(key, keys)
            elif self._is_extended(key):
                self.logs[key] = Reset(*self._start[key])
        if self.resets:
            self._reset_replaced()
        gaining = [key for key in self.resets if key in growing or self._is_queue(key)]
        if all(map(self._is_queue, gaining)):
            self.queues = [self._warm[key][0].value for key in gaining]

    def _is_extended(self, key: int) -> bool:
        """Tell whether an object's list goes on from what it came with, as a prompt's tokens do."""
        found, warm = self._warm[key]
        if key not in self._start or _is_variable(found) or not isinstance(found.value, list):
            return False
        return 0 < len(self._start[key][1]) < len(warm) < len(self._now[key])

    def _is_queue(self, key: int) -> bool:
        if key not in self._start or key not in self._warm:
            return False
        (found, start), (_, warm) = self._start[key], self._warm[key]
        is_list = isinstance(found.value, list | deque)
        return is_list and not start and len(warm) < len(self._now[key])

    def _reset_replaced(self) -> None:
        """An object that the first call changed and then dropped returns with its holder."""
        for key, (found, held) in self._start.items():
            if key not in self._warm and contents.changed(held, contents.read(found.value) or {}):
                self.resets[key] = Reset(found, held)

    def _has_grown(self, key: int) -> bool:
        sides = (self._warm[key][1], self._now[key])
        before, after = (_size([side.get(one) for one in self._keys[key]]) for side in sides)
        return before != after

    def _reset_whole(self, found: Found) -> None:
        """Reset a growing object, and those that hold it up to one that may keep its length."""
        link: Found | None = found
        while link is not None:
            key = id(link.value)
            if key in self._start:
                self.resets[key] = Reset(*self._start[key])
                if link is found and not isinstance(link.value, CONTAINERS):
                    # A cache of layers may count its tokens itself.
                    self._reset_owner(link)
                if not isinstance(link.value, CONTAINERS):
                    return
            link = None if _is_variable(link) else link.parent

    def _reset_owner(self, found: Found) -> None:
        link = found.parent
        while link is not None and isinstance(link.value, list | tuple | dict):
            link = link.parent
        if link and link.value is not found.parent and (keys := self._keys.get(id(link.value))):
            self._reset_some(id(link.value), keys)

    def _is_state(self, key: int, evolving: Sequence[torch.Tensor]) -> bool:
        found, held = self._warm[key]
        if key in self._arguments and isinstance(found.value, CONTAINERS):
            return True
        start = self._start.get(key, (found, {}))[1]
        if len(start) > len(held) > len(self._now[key]) or isinstance(
            _owner(found), _TRAINING_STATE
        ):
            return True
        if contents.arrays_in(start.get(one) for one in self._keys[key]):
            return True  # an array that it started with was replaced, as a recurrent state is
        tensors = filter(memory.has_plain_storage, contents.arrays_in(held.values()))
        return any(memory.overlap(tensor, one) for tensor in tensors for one in evolving)

    def _reset_some(self, key: int, keys: Sequence[Any]) -> None:
        found, warm = self._warm[key]
        start = self._start.get(key, (found, warm))[1]
        same_length = len(start) == len(warm) == len(self._now[key])
        if isinstance(found.value, CONTAINERS) and not same_length:
            self.resets[key] = Reset(found, start)
            return
        # An attribute that the first call set up must stay set up.
        initial = {one: start[one] for one in keys if start.get(one) is not None}
        self.resets[key] = Reset(found, warm | initial)


def _is_variable(found: Found) -> bool:
    """Tell whether a name holds this object directly, not another object."""
    return found.step[:1] not in (".", "[")


def _owner(found: Found) -> object:
    """Return the object itself or, for a container, the nearest object that holds it."""
    while found.parent and isinstance(found.value, list | tuple | dict):
        found = found.parent
    return found.value


def _size(values: list[Any]) -> int:
    found = contents.arrays_in(value for value in values if not isinstance(value, SCALARS))
    # The same tensor appended twice is found once, so the slots count too.
    slots = sum(bool(contents.arrays_in([value])) for value in values)
    return slots + sum(map(arrays.count, found))
