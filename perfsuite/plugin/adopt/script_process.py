"""The process of one script: it runs the script as Python would, and measures what it times."""

import ast
import dataclasses
import faulthandler
import importlib
import itertools
import operator
import os
import runpy
import sys
import traceback
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from perfsuite.codegen.tuner_configs import compiled_together
from perfsuite.errors import InputError
from perfsuite.model.records import Record
from perfsuite.plugin.adopt import interception, seeding, syntax
from perfsuite.plugin.adopt.protocol import STACK_SIGNAL, CaseName, ScriptEnd, ScriptOrders
from perfsuite.plugin.adopt.sources import Sources
from perfsuite.timing.request import Request

_OURS = ("runpy", "perfsuite.plugin.", "perfsuite.timing.")


class _RemoteCases:
    def __init__(self, connection: Connection, orders: ScriptOrders) -> None:
        self._connection = connection
        self.module, self.test = orders.module, orders.test
        self.observe: Callable[[], object] = lambda: None

    def ask(self, question: str, *arguments: object) -> Any:
        try:
            self._connection.send((question, arguments))
            return self._connection.recv()
        except (EOFError, OSError):  # the run is over, and the script must not catch this
            os._exit(1)

    def begin(self, name: CaseName) -> tuple[bool, str | None]:
        selected, chosen = self.ask("begin", name)
        return selected, chosen

    def measure(self, request: Request) -> Record:
        from perfsuite.gpu.query import has_gpu
        from perfsuite.timing import measuring

        if has_gpu():
            choices = self.ask("choices", request.name, measuring.device_key(request))
            request = dataclasses.replace(request, choices=choices)
        record, device = measuring.measure(request, lambda taken: self.ask("needs_more", taken))
        self.observe()
        self.ask("keep", record, device)
        return record

    def give_up(self, why: str) -> None:
        self.ask("give_up", why)


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    orders: ScriptOrders = connection.recv()
    cases = _RemoteCases(connection, orders)
    crash_log = os.open(orders.crash_log, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(crash_log, all_threads=False)
    faulthandler.register(STACK_SIGNAL, crash_log, all_threads=True)
    if orders.observer:
        cases.observe = importlib.import_module(orders.observer).observe_script()
    interception.install()
    seeding.seed_generators()
    for module, function in seeding.SEEDERS.items():
        interception.after_import(module, operator.methodcaller(function, 0))
    process = os.getpid()
    with interception.adopting(cases), ExitStack() as patches:
        if orders.alone:
            interception.after_import(
                "triton", lambda it: patches.enter_context(compiled_together(it))
            )
        end = _run(orders)
    if os.getpid() == process:  # and not a fork of the script's
        cases.observe()
        cases.ask("end", end)


def _run(orders: ScriptOrders) -> ScriptEnd:
    path, sources = Path(orders.path), Sources(Path(orders.root))
    sys.argv = [orders.path, *orders.arguments]
    try:
        if sources[path].imports_relatively:  # as `python -m` runs it
            top = next(up for up in path.parents[1:] if not (up / "__init__.py").exists())
            sys.path.insert(0, str(top))
            name = ".".join(path.relative_to(top).with_suffix("").parts)
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, str(path.resolve().parent))
            runpy.run_path(orders.path, run_name="__main__")
    except SystemExit as error:
        if error.code not in (0, None):
            how = "with status" if isinstance(error.code, int) else "saying:"
            return ScriptEnd(f"exited {how} {error.code}\n{_stack(error)}")
        if any(_left_timings(error, sources)):
            return ScriptEnd(f"exited early, with timings still to come\n{_stack(error)}")
    except (pytest.skip.Exception, unittest.SkipTest) as error:
        return ScriptEnd(skip=str(error))
    except InputError as error:
        return ScriptEnd(bad_input=str(error))
    except BaseException as error:
        said = "".join(traceback.format_exception_only(error)).rstrip()
        said = f"SyntaxError: {error}" if isinstance(error, SyntaxError) else said
        return ScriptEnd(f"raised {said}\n{_stack(error)}")
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
    return ScriptEnd()


def _stack(error: BaseException) -> str:
    frames = (
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(_OURS)
    )
    return "".join(traceback.StackSummary.extract(frames).format()).rstrip()


def _left_timings(error: SystemExit, sources: Sources) -> Iterator[bool]:
    """Tell, for each function that the exit left, whether the rest of it leads to a timer."""
    step = error.__traceback__
    while step:
        code = step.tb_frame.f_code
        path = syntax.path_to_instruction(code, step.tb_lasti)
        rest: list[ast.AST] = [node for node in path if isinstance(node, ast.For | ast.While)]
        for node, inner in itertools.pairwise(path):
            for block in (getattr(node, field, None) for field in ("body", "orelse")):
                if isinstance(block, list) and inner in block:
                    rest += block[block.index(inner) + 1 :]
        statements = (one for one in rest if not isinstance(one, ast.FunctionDef | ast.ClassDef))
        yield bool(rest and sources[Path(code.co_filename)].timers(statements))
        step = step.tb_next
