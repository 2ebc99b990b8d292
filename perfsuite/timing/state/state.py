"""A call's state: its memory, gradients, Python objects and random generators."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import TypeGuard

import torch

from perfsuite.gpu.inputs import leaves
from perfsuite.timing import arrays, memory
from perfsuite.timing.placement.mover import Mover
from perfsuite.timing.state import contents, objects
from perfsuite.timing.state.allocations import Allocation
from perfsuite.timing.state.generators import Generators
from perfsuite.timing.state.objects import Reset
from perfsuite.timing.state.reach import Found, reachable

_SPARE_BYTES = 2**26


class State:
    """Make one before the first call, and tell it of the first two."""

    def __init__(
        self, fn: object, args: Sequence[object], kwargs: Mapping[str, object], held: object = ()
    ) -> None:
        """The tensors in `held` are moved as arguments are, if the call can reach them."""
        given = {f"argument {index + 1}": one for index, one in enumerate(args)} | dict(kwargs)
        self.roots = given | {getattr(fn, "__name__", type(fn).__name__): fn}
        # A function that is passed in brings its closure, which is no more an argument than fn's.
        in_arguments = [one for one in reachable(given) if not _behind_a_function(one)]
        self._arguments = {id(found.value) for found in in_arguments}
        self._found = reachable(self.roots)
        self._arrays = [found for found in self._found if arrays.is_array(found.value)]
        self.given = [one.value for one in self._arrays if id(one.value) in self._arguments]
        passed = list(leaves(tuple(given.values())))
        order = {id(leaf): index for index, leaf in enumerate(passed)}
        self.given.sort(key=lambda array: order.get(id(array), len(order)))
        moved = [*passed, *leaves(held)]
        movable = {id(leaf) for leaf in moved if isinstance(leaf, torch.Tensor)}
        movable |= {id(leaf.grad) for leaf in moved if _is_trained(leaf)}
        self._arrays.sort(key=lambda found: order.get(id(found.value), len(order)))
        self._allocations = _allocations(self._arrays, movable)
        self.mover = Mover(list(self._allocations))
        self._gradients = [
            (one.value, one.value.grad) for one in self._arrays if _is_trained(one.value)
        ]
        self._generators = Generators(
            one.value
            for one in self._found
            # A private stream of Python's is how a call varies its own work, like a counter.
            if id(one.value) in self._arguments or not isinstance(one.value, random.Random)
        )
        self._before_setup = self._start = objects.snapshot(self._found)
        self._warm: objects.Snapshot = {}
        self._created: list[Allocation] = []
        self._after_first: dict[Allocation, torch.Tensor] = {}
        self._resets: dict[int, Reset] = {}
        self._consumed: set[int] = set()
        self._inspected = False
        self._resets_each_call = True
        self.logs: dict[int, Reset] = {}
        self.queues: Sequence[Sized] = ()

    def before_first_call(self) -> None:
        """Look again after `setup`, whose own changes to objects are not the call's."""
        self._start = objects.snapshot(self._found)

    def after_first_call(self) -> None:
        self._inspected = True
        for allocation in self._allocations:
            allocation.after_first_call()
        self._gradients = [
            (tensor, gradient)
            for tensor, gradient in self._gradients
            if id(tensor) in self._arguments or tensor.grad is not gradient
        ]
        self._generators.forget_unused()
        for key in objects.refilled(self._before_setup, self._start):
            self._start[key] = self._before_setup[key]  # or setup would fill it twice
        self._before_setup = {}
        self._resets = objects.consumed(self._start, self._arguments)
        self._consumed = set(self._resets)
        self._after_first = {one: memory.backup(one.live) for one in self._beside_numbers()}

    def _beside_numbers(self) -> list[Allocation]:
        """List the overwritten memory whose holder changed too, as a cache's position does."""
        moved = objects.Changes({}, self._start, ()).held_beside_changes
        tensors = [one for one in moved if memory.has_plain_storage(one)]
        written = (one for one in self._allocations if one.overwritten)
        return [one for one in written if any(memory.overlap(one.live, t) for t in tensors)]

    def before_second_call(self) -> None:
        found = reachable(self.roots)
        self._warm = objects.snapshot(found)
        self._arguments |= {id(one.value) for one in found if self._is_in_argument(one)}
        known = {one.home.data_ptr() for one in self._allocations}
        addresses = [(one, _address(one)) for one in found if arrays.is_array(one.value)]
        self._created = _allocations((one for one, at in addresses if at not in known), ())
        # A view that the first call made and kept would not follow its base to a new address.
        # What autograd saved can be a new object at each look, and is restored where it lies.
        earlier = set(map(id, self.held))
        viewed = {at for one, at in addresses if id(one.value) not in earlier and not _saved(one)}
        for allocation in self._allocations:
            allocation.movable &= allocation.home.data_ptr() not in viewed

    def _is_in_argument(self, found: Found) -> bool:
        root = found
        while root.parent:
            root = root.parent
        return id(root.value) in self._arguments and not _behind_a_function(found)

    def after_second_call(self) -> None:
        evolving = [
            one.live for one, first in self._after_first.items()
            if not memory.same_bytes(one.live, first)
        ]  # fmt: skip
        for allocation in self._created:  # such as an optimizer's averages
            allocation.after_first_call()
        self._created = [one for one in self._created if one.overwritten]
        self._keep_spares_that_fit()
        self._allocations += self._created
        changes = objects.Changes(self._start, self._warm, self._arguments)
        changes.sort(evolving + [one.live for one in self._created])
        self._resets |= changes.resets
        self.logs, self.queues = changes.logs, changes.queues
        self._after_first, self._warm = {}, {}

    def _keep_spares_that_fit(self) -> None:
        """A later call may be the first to write, as where gradients accumulate for a while."""
        room = _SPARE_BYTES
        for allocation in self._allocations:
            allocation.after_second_call()
            if allocation.spare is not None and (room := room - allocation.size) < 0:
                allocation.spare = None

    def restore_logs_too(self) -> None:
        self._resets |= self.logs
        self.logs = {}

    @contextmanager
    def objects_left_alone(self) -> Iterator[None]:
        self._resets_each_call = False
        try:
            yield
        finally:
            self._resets_each_call = True

    def restore_objects_only_at_the_end(self) -> None:
        self._resets_each_call = False

    @property
    def needs_restoring(self) -> bool:
        in_memory = any(one.needs_restoring for one in self._allocations)
        return bool(in_memory or self._gradients or self._resets or self._generators)

    @property
    def draws_random_numbers(self) -> bool:
        return bool(self._generators)

    def restore(self) -> None:
        for allocation in self._allocations:
            if allocation.restored:
                allocation.restore()
        for reset in self._resets.values() if self._resets_each_call else ():
            reset.apply()
        for tensor, gradient in self._gradients:
            tensor.grad = gradient
        self._generators.restore()

    def read_pinned_memory(self) -> None:
        """Have an upload start from one state of the CPU's caches, whoever last read its source."""
        for allocation in self._allocations:
            allocation.read_if_pinned()

    def put_back(self) -> None:
        """Leave everything at its own address, with the values that it came with."""
        if not self._inspected:  # the first call raised, perhaps halfway through a write
            self.after_first_call()
        self.mover.go_home()
        for allocation in self._allocations:
            allocation.restored = True
            allocation.undo_late_writes()
        self._resets_each_call = True
        self.restore()
        for key, (found, held) in self._start.items():
            now = contents.read(found.value) or {}
            ours = key in self._arguments or key in self._resets or self._holds_created(now)
            if ours and key not in self.logs and contents.changed(held, now):
                contents.write(found.value, held)

    def _holds_created(self, held: contents.Contents) -> bool:
        created = {id(view) for allocation in self._created for view in allocation.views}
        return bool(created) and any(id(one) in created for one in contents.arrays_in([held]))

    @property
    def held(self) -> list[object]:
        """The arrays that the call could reach before it first ran, its arguments first."""
        return [found.value for found in self._arrays]

    @property
    def read_only(self) -> dict[str, object]:
        """The arrays that the call leaves as they are, by the names that lead to them."""
        return {one.name: one.value for one in self._arrays if not self.is_written(one.value)}

    @property
    def overwritten(self) -> list[object]:
        """The arguments that the call writes to or, if none, the other arrays that it does."""
        passed = [one for one in leaves(tuple(self.roots.values())[:-1]) if self.is_written(one)]
        resets = self._resets.values() if self._resets_each_call else ()
        lists = [
            one.found
            for one in resets
            if isinstance(one.found.value, list | bytearray) or arrays.is_array(one.found.value)
        ]
        passed += [one.value for one in lists if one.parent is None]
        held = passed or [one for one in self.held if self.is_written(one)]
        return held or [one.value for one in lists if id(one.value) in self._consumed]

    def is_written(self, array: object) -> bool:
        tensor = arrays.writable(array)
        written = (one.live for one in self._allocations if one.overwritten)
        return tensor is not None and any(memory.overlap(one, tensor) for one in written)

    def unwritten_beneath(self, tensors: Sequence[torch.Tensor]) -> list[object]:
        """List the arrays that share memory with these, and that are not restored."""
        unwritten = [one for one in self._allocations if not one.overwritten]
        return [
            one.views[0] for one in unwritten if any(memory.overlap(one.live, t) for t in tensors)
        ]

    def is_only_written(self, array: object) -> None:
        """Note that the call reads none of this memory, which so needs no restoring in between."""
        for allocation in self._holding(array):
            allocation.restore_only_at_the_end()

    def _holding(self, array: object) -> list[Allocation]:
        tensor = arrays.writable(array)
        return (
            []
            if tensor is None
            else [a for a in self._allocations if memory.overlap(a.live, tensor)]
        )


def _allocations(found: Iterable[Found], movable: Iterable[int]) -> list[Allocation]:
    movable, views, borrowed, saved = set(movable), [], set(), set()
    for one in found:
        if memory.has_plain_storage(one.value):
            views.append(one.value)
            if _saved(one):
                saved.add(id(one.value))
        elif (view := arrays.writable(one.value)) is not None:
            views.append(view)
            borrowed.add(view.data_ptr())
    allocations = []
    for group in memory.by_storage(views):
        ids = {id(view) for view in group}
        # Another library's array cannot follow a tensor to a new address.
        free = bool(ids & movable) and not any(view.data_ptr() in borrowed for view in group)
        allocations.append(Allocation(group, movable=free, also_at_home=bool(ids & saved)))
    return allocations


def _saved(found: Found) -> bool:
    return found.step == "a saved tensor"


def _address(found: Found) -> int | None:
    tensor = arrays.writable(found.value)
    return None if tensor is None else tensor.untyped_storage().data_ptr()


def _is_trained(value: object) -> TypeGuard[torch.Tensor]:
    return (
        isinstance(value, torch.Tensor) and value.requires_grad and arrays.has_own_gradient(value)
    )


def _behind_a_function(found: Found) -> bool:
    link = found.parent
    while link is not None:
        if callable(link.value) and not isinstance(link.value, torch.nn.Module):
            return True
        link = link.parent
    return False
