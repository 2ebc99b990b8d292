"""Whether a process that has collected its tests may live beside another of the same project.

This module is registered as a plugin, so that `ab`'s child plugin can ask without importing it.
"""

import pytest

from perfsuite.gpu.cards import has_context

NAME = "perfsuite-overlap"
_MAX_MEMORY_GIB = 2


def objection(session: pytest.Session) -> str | None:
    """Say how one of them could change the other's results."""
    import resource  # here, since pytest loads this plugin on any system

    if session.testsfailed:
        return "a test could not be collected"
    hooks = session.config.hook
    for ending in (hooks.pytest_sessionfinish, hooks.pytest_unconfigure):
        # It may undo for the other what both did as they started, such as fixing the clocks.
        if any(one.plugin_name.endswith("conftest.py") for one in ending.get_hookimpls()):
            return "a conftest.py acts when the session ends"
    if has_context():
        return "collecting the tests takes GPU memory"
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _MAX_MEMORY_GIB * 2**20:
        return f"collecting the tests takes over {_MAX_MEMORY_GIB} GiB of memory"
    return None
