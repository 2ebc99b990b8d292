"""The call under test."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from perfsuite.core.errors import InputError
from perfsuite.gpu.inputs import leaves
from perfsuite.timing import memory
from perfsuite.timing.arguments import Arguments
from perfsuite.timing.check import mismatch


class Call:
    def __init__(
        self,
        fn: Callable[..., object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        setup: Callable[[], object] | None,
    ) -> None:
        self._fn, self._args, self._kwargs, self._setup = fn, args, kwargs, setup
        self.arguments = Arguments((*args, *kwargs.values()))

    def __call__(self) -> object:
        return self._fn(*self._args, **self._kwargs)

    @property
    def needs_preparing(self) -> bool:
        return self._setup is not None or self.arguments.need_restoring

    def prepare(self) -> None:
        """Do what must come before each call, and stay outside its timing."""
        self.arguments.restore()
        if self._setup is not None:
            self._setup()

    def warm_up(self, expect: Any, rtol: float | None, least_rtol: float) -> str | None:
        """Let the call compile and tune itself, then say what is wrong with its output."""
        if not callable(expect):
            expect = self._apart_from_arguments(expect)
        if self._setup is not None:
            self._setup()
        self()
        _wait_for_gpu()
        self.arguments.find_overwritten()
        if expect is None:
            return None
        # The first call does not count: an autotuner runs an in-place kernel many times in it.
        self.prepare()
        result = self()
        _wait_for_gpu()
        if callable(expect):
            return _objection(expect, result)
        if result is None:
            written = self.arguments.overwritten
            if not written:
                return (
                    "the call returned None and changed none of its arguments; if its output "
                    "already held the answer, clear that first"
                )
            as_sequence = isinstance(expect, list | tuple) and not isinstance(written[0], list)
            alone = len(written) == 1 and not as_sequence
            result = written[0] if alone else written
        return mismatch(result, expect, rtol, least_rtol=least_rtol)

    def _apart_from_arguments(self, expect: Any) -> Any:
        """Copy a reference that shares an argument's memory: it would equal any in-place output."""
        given = list(leaves((self._args, self._kwargs)))
        shared = {
            id(leaf): leaf.detach().clone() if isinstance(leaf, torch.Tensor) else copy.copy(leaf)
            for leaf in leaves(expect)
            if any(_share_memory(leaf, argument) for argument in given)
        }
        return _substituted(expect, shared) if shared else expect


def _share_memory(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.may_share_memory(one, other)
    both_plain = memory.has_plain_storage(one) and memory.has_plain_storage(other)
    return both_plain and len(memory.by_storage([one, other])) == 1


def _substituted(value: Any, by_id: Mapping[int, object]) -> Any:
    if isinstance(value, Mapping):
        return {key: _substituted(item, by_id) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_substituted(item, by_id) for item in value]
    return by_id.get(id(value), value)


def _objection(check: Callable[[object], object], result: object) -> str | None:
    try:
        verdict = check(result)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # pytest.fail raises no ordinary Exception
        detail = " ".join(str(error).split())[:300]
        return f"its output check raised {type(error).__name__}" + (f": {detail}" if detail else "")
    return None if _approves(verdict) else "its output check returned False"


def _approves(verdict: Any) -> bool:
    """A check like `torch.allclose` raises nothing, and must not pass for that reason."""
    if verdict is None or isinstance(verdict, bool):
        return verdict is not False
    if isinstance(verdict, list | tuple):
        return all(map(_approves, verdict))
    if isinstance(verdict, torch.Tensor | np.ndarray | np.bool_) and "bool" in str(verdict.dtype):
        return bool(verdict.all())
    raise InputError(
        f"A callable expect= must raise or return a boolean, not {type(verdict).__name__}."
    )


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
