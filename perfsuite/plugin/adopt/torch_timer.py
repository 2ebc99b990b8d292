"""Adopts `torch.utils.benchmark.Timer`.

It uses the Timer's private attributes. tests/harness/test_private_apis.py guards that.
"""

import functools
import inspect
import sys
import timeit
import types
from collections.abc import Callable
from typing import Any

from perfsuite.plugin.adopt import interception
from perfsuite.plugin.adopt.triton_timers import labels_of_point

_METHODS = ("timeit", "blocked_autorange", "adaptive_autorange")


def replace_in(module: Any) -> None:
    for name in _METHODS:
        setattr(module.Timer, name, _adopted(getattr(module.Timer, name)))


def _adopted(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def method(timer: Any, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        caller = sys._getframe(1)
        if not interception.applies(caller):
            return original(timer, *args, **kwargs)
        given = inspect.signature(original).bind(timer, *args, **kwargs)
        given.apply_defaults()
        measured = _measure(caller, timer, original.__name__, given.arguments)
        return measured or original(timer, *args, **kwargs)

    return method


def _measure(caller: types.FrameType, timer: Any, method: str, given: dict[str, Any]) -> object:
    __tracebackhide__ = True
    from torch.utils.benchmark.utils.common import Measurement, set_torch_threads

    from perfsuite.plugin.adopt import adopter, naming, timed_code

    task = timer._task_spec
    texts = [str(text) for text in (task.sub_label, task.description, task.env) if text]
    # The count of threads is often the machine's own.
    details = (method, f"threads={task.num_threads}")
    title = task.label and str(task.label)
    labels = labels_of_point(naming.Labels(title, texts, details=details))
    if not isinstance(timer._timer, timeit.Timer):
        name = adopter.name_for(caller, timer, task.stmt, labels)
        adopter.leave(name, "perfsuite cannot time a Timer's C++")
        return None
    inner: Any = vars(timer._timer)["inner"]
    namespace = dict(inner.__globals__)
    with set_torch_threads(task.num_threads):
        exec(task.setup, namespace)
        code = timed_code.TimedCode()
        name = adopter.name_for(caller, timer, code.of_statement(task.stmt, namespace), labels)
        # As a function, so that its tensors are found through its globals and restored.
        statement = types.FunctionType(compile(task.stmt, "<Timer>", "exec"), namespace)
        times = adopter.adopt(name, adopter.Timing(statement, code.held))
    if number := given.get("number"):
        return Measurement(number, [times.seconds * number], task)
    for seconds in times.samples_s if given.get("callback") else ():
        given["callback"](1, seconds)
    return Measurement(1, times.samples_s, task)
