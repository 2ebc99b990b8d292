"""The call under test."""

from collections.abc import Callable, Mapping

from perfsuite.timing import memory
from perfsuite.timing.state.state import State


class Call:
    def __init__(
        self,
        fn: Callable[..., object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        setup: Callable[[], object] | None,
        held: tuple[object, ...] = (),
    ) -> None:
        self._fn, self._args, self._kwargs, self._setup = fn, args, kwargs, setup
        self.state = State(fn, args, kwargs, held)
        self._is_prepared = False

    def __call__(self) -> object:
        return self._fn(*self._args, **self._kwargs)

    @property
    def needs_preparing(self) -> bool:
        return self._setup is not None or self.state.needs_restoring

    def prepare(self) -> None:
        """Do what must come before each call, and stay outside its timing."""
        if not self._is_prepared:
            self.state.restore()
            if self._setup is not None:
                self._setup()
        self._is_prepared = False

    def prepare_ahead(self) -> None:
        """Prepare the next call now, to look at its inputs. `setup` still runs once a call."""
        self.prepare()
        self._is_prepared = True

    def finish(self) -> object:
        """Make the call, once prepared, and wait for its work on any stream."""
        memory.wait_for_gpu()
        result = self()
        memory.wait_for_gpu()
        return result

    def first(self) -> object:
        """Let the call compile and tune itself, and learn what it overwrites.

        Its result is not fit to check: an autotuner runs an in-place kernel many times in it.
        """
        if self._setup is not None:
            self._setup()
            self.state.before_first_call()
        result = self.finish()
        self.state.after_first_call()
        return result

    def second(self) -> None:
        """Learn what the call changes every time, apart from what it only set up."""
        self.prepare()
        self.state.before_second_call()
        self.finish()
        self.state.after_second_call()
