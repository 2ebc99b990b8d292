"""What the plugin needs of pytest-xdist that it has no public interface for."""

from typing import Any

import pytest


def is_distributed(config: pytest.Config) -> bool:
    return _session(config) is not None


def stop(config: pytest.Config, reason: str) -> None:
    _session(config).shouldstop = reason


def count_failure(config: pytest.Config) -> None:
    """Count toward --maxfail, as xdist does not for a crash."""
    session = _session(config)
    session.countfailures += 1
    if session.maxfail and session.countfailures >= session.maxfail:
        session.shouldstop = f"stopping after {session.countfailures} failures"


def _session(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("dsession")
