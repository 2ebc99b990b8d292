"""What the plugin needs of pytest-xdist that it has no public interface for."""

import copy
import subprocess
from types import SimpleNamespace
from typing import Any

import pytest

_EXIT_S = 10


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


def start_worker_like(node: Any, **settings: object) -> None:
    """The settings are in its `gateway.spec`, and in that of any worker that replaces it."""
    spec = copy.copy(node.gateway.spec)
    vars(spec).update(settings)
    like = SimpleNamespace(gateway=SimpleNamespace(spec=spec))
    _session(node.config)._clone_node(like)


def finished_normally(node: Any) -> bool:
    return hasattr(node, "workeroutput")


def end_process(node: Any) -> None:
    """xdist would keep it, with its memory, until the run ends."""
    node.ensure_teardown()


def wait_for_process(node: Any) -> None:
    process = node.gateway._io.popen
    try:
        process.wait(_EXIT_S)
    except subprocess.TimeoutExpired:
        process.kill()


def _session(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("dsession")
