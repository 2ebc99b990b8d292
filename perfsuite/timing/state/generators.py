"""The random generators that a call draws from."""

import pickle
import random
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch


class _Saved(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    state: Any

    @property
    def has_advanced(self) -> bool:
        now = self.read()
        if isinstance(now, torch.Tensor):
            return not torch.equal(now, self.state)
        return pickle.dumps(now) != pickle.dumps(self.state)  # NumPy's state holds arrays


class Generators:
    """The process's own, and those among some objects. Make one before the first call."""

    def __init__(self, objects: Iterable[object]) -> None:
        on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        accessors: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
            (random.getstate, random.setstate),
            (np.random.get_state, np.random.set_state),
        ]
        for one in (torch.default_generator, *on_gpus, *objects):
            if isinstance(one, torch.Generator | np.random.RandomState):
                accessors.append((one.get_state, one.set_state))
            elif type(one) is random.Random:
                accessors.append((one.getstate, one.setstate))
            elif isinstance(one, np.random.Generator):
                state = type(one.bit_generator).state
                accessors.append(_bound(state, one.bit_generator))
        self._saved = [_Saved(read, write, read()) for read, write in accessors]

    def __bool__(self) -> bool:
        return bool(self._saved)

    def forget_unused(self) -> None:
        self._saved = [one for one in self._saved if one.has_advanced]

    def restore(self) -> None:
        for one in self._saved:
            one.write(one.state)


def _bound(attribute: Any, owner: object) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    return lambda: attribute.__get__(owner), lambda state: attribute.__set__(owner, state)
