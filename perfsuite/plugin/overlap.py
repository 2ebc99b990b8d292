"""Whether a process that has collected its tests may live beside another of the same project.

It is registered as a plugin, so that `ab`'s child plugin can ask without importing it.
"""

import atexit
import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import pytest

from perfsuite.gpu.cards import has_context
from perfsuite.plugin import markers, pytest_private

_MAX_MEMORY_GIB = 2
# Their hooks and fixtures hold nothing that another process could need.
_SELF_CONTAINED = {
    "__channelexec__",  # a worker of xdist's
    *("_pytest", "pytest", "xdist", "perfsuite", "perfsuite_child_plugin", "anyio", "typeguard"),
    *(
        "_hypothesis_pytestplugin",
        "pytest_asyncio",
        "pytest_benchmark",
        "pytest_cov",
        "pytest_html",
    ),
    *("pytest_mock", "pytest_randomly", "pytest_repeat", "pytest_rerunfailures", "pytest_timeout"),
}


class Overlap:
    NAME = "perfsuite-overlap"

    def __init__(self, config: pytest.Config) -> None:
        """Make it before any conftest is loaded."""
        self._exit_handlers: list[str] = []  # the project's modules that have one
        self._watching = ExitStack()
        config.add_cleanup(self._watching.close)
        for owner, name in ((atexit, "register"), (config, "add_cleanup")):
            self._watching.enter_context(
                patch.object(owner, name, self._noting(getattr(owner, name)))
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with self._watching:
            return (yield)

    def objection(self, session: pytest.Session) -> str | None:
        """Say how one of them could change the other's results."""
        import resource  # here, since pytest loads this plugin on any system

        if session.testsfailed:
            return "a test could not be collected"
        endings = (session.config.hook.pytest_sessionfinish, session.config.hook.pytest_unconfigure)
        hooks = (one.function for ending in endings for one in ending.get_hookimpls())
        # It may undo for the other what both did as they started, such as fixing the clocks.
        for module in (*(fn.__module__ for fn in hooks if _is_unknown(fn)), *self._exit_handlers):
            return f"{module} acts when the session ends"
        if has_context():
            return "collecting the tests takes GPU memory"
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _MAX_MEMORY_GIB * 2**20:
            return f"collecting the tests takes over {_MAX_MEMORY_GIB} GiB of memory"
        return None

    def _noting(self, register: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            module = str(caller.f_globals.get("__name__"))
            package = module.partition(".")[0]
            # Libraries such as torch have handlers for their own threads and files.
            installed = "-packages/" in caller.f_code.co_filename
            if not (installed or package in _SELF_CONTAINED or package in sys.stdlib_module_names):
                self._exit_handlers.append(module)
            return register(*args, **kwargs)

        return noting


def compiles_alone(item: pytest.Item) -> bool:
    """Tell whether a test times nothing, and shares nothing with the tests around it."""
    if not (isinstance(item, pytest.Function) and markers.only_compiles(item)):
        return False
    fixtures = [one for one in pytest_private.fixtures_of(item) if _is_unknown(one.func)]
    codes = (
        getattr(fn, "__code__", None) for fn in (item.function, *(one.func for one in fixtures))
    )
    return (
        "benchmark" not in item.fixturenames
        and all(one.scope == "function" for one in fixtures)
        and not any(code and "getfixturevalue" in code.co_names for code in codes)
    )


def _is_unknown(function: object) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] not in _SELF_CONTAINED
