"""Lets the autotuners of a timed test compile on every core."""

import sys
from collections.abc import Generator

import pytest

from perfsuite.plugin import markers


class Tuning:
    """Register it only where no other worker could be timing."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if "triton.runtime.autotuner" not in sys.modules or not markers.is_timed(item):
            return (yield)
        from perfsuite.codegen.tuner_configs import compiled_together

        with compiled_together(sys.modules["triton"]):
            return (yield)
