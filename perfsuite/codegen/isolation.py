"""Runs Triton's compiler in forked processes, because a bad configuration can abort it.

A fork sees the launch's arguments as they were at that moment, leaves Triton's caches in this
process as they were, and lets a launcher's kernels compile side by side.
"""

import ctypes
import faulthandler
import gc
import os
import re
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Generic, NoReturn, TypeVar

import msgspec

_T = TypeVar("_T")
_POLL_S = 0.01
_MAX_MESSAGE = 300
_PR_SET_PDEATHSIG = 1


class Failure(msgspec.Struct):
    kind: str  # the exception's class, or "abort"
    message: str


class Job(Generic[_T]):
    """One compilation, which starts at once."""

    def __init__(self, compile_kernel: Callable[[], _T], returns: type[_T]) -> None:
        self._returns = returns
        self._files = ExitStack()
        self._reply, self._log = (
            self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for _ in range(2)
        )
        self._result: _T | Failure | None = None
        with warnings.catch_warnings():
            # Python warns of forking with threads alive. The child uses none of their locks.
            warnings.simplefilter("ignore")
            self._process = os.fork()
        if self._process == 0:
            self._run_child(compile_kernel)

    @property
    def running(self) -> bool:
        ended = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._result is None and not os.waitid(os.P_PID, self._process, ended)

    def result(self) -> _T | Failure:
        if self._result is None:
            status = os.waitstatus_to_exitcode(os.waitpid(self._process, 0)[1])
            with self._files:
                self._result = self._read(status)
        return self._result

    def cancel(self) -> None:
        if self._result is None:
            os.kill(self._process, signal.SIGKILL)
            self.result()

    def _run_child(self, compile_kernel: Callable[[], _T]) -> NoReturn:
        status = 1
        try:
            gc.disable()  # freeing the parent's garbage could call CUDA, which a fork must not
            faulthandler.disable()
            # A hung compiler that outlived its worker would hold the worker's pipes and locks.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            for descriptor in (1, 2):
                os.dup2(self._log.fileno(), descriptor)
            reply: tuple[_T | None, Failure | None]
            try:
                reply = compile_kernel(), None
            except Exception as error:
                reply = None, _failure(error)
            self._reply.write(msgspec.json.encode(reply))
            self._reply.flush()
            status = 0
        finally:
            os._exit(status)

    def _read(self, status: int) -> _T | Failure:
        self._reply.seek(0)
        self._log.seek(0)
        # MLIR and LLVM say what is wrong on standard error, and not in the exception.
        log = self._log.read().decode(errors="replace")
        said = re.search(r"(?:error: |LLVM ERROR: |Assertion ).*", log)
        detail = f" ({said[0][:_MAX_MESSAGE]})" if said else ""
        if status:
            how = signal.Signals(-status).name if status < 0 else f"status {status}"
            return Failure("abort", f"the compiler aborted with {how}{detail}")
        value, failure = msgspec.json.decode(
            self._reply.read(), type=tuple[msgspec.Raw, Failure | None]
        )
        if failure:
            return Failure(failure.kind, failure.message + detail)
        return msgspec.json.decode(value, type=self._returns)


def wait_for_room(jobs: Iterable[Job[Any]], most: int) -> None:
    """Return when fewer than `most` run. Some kernels take ten times as long as others."""
    running = list(jobs)
    while True:
        for job in [job for job in running if not job.running]:
            job.result()  # which closes its files
            running.remove(job)
        if len(running) < most:
            return
        time.sleep(_POLL_S)


def _failure(error: BaseException) -> Failure:
    """Reduce an error to its root cause: Triton wraps it once for each function on the way."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = str(getattr(error, "error_message", None) or error)
    if quoted := re.fullmatch(r"""\w+\((["'])(.*)\1\)""", text):  # the repr of another error
        text = quoted[2]
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [repr(error)]
    line = next((line for line in lines if re.match(r"ptxas.*(error|fatal)", line)), lines[0])
    return Failure(type(error).__name__, line[:_MAX_MESSAGE])
