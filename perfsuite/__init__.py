"""Performance regression tests for GPU kernels.

The names in `__all__` are the public Python interface. Every subpackage is private.

PYTEST_DONT_REWRITE, since the `perfsuite` command imports this before it starts pytest.
"""

from perfsuite.hardware.devices import Device as _Device
from perfsuite.hardware.work import Work

__all__ = ["Work", "current_device"]
__version__ = "0.1.0"

# The package is the plugin, so `-p perfsuite` and `-p no:perfsuite` work, installed or not.
pytest_plugins = ["perfsuite.plugin.hooks"]


def current_device() -> _Device:
    """Describe the GPU that torch would use. With none, the result is false and has no features."""
    from perfsuite.gpu import query  # imports torch, which loading the plugin must not

    return query.current_device()
