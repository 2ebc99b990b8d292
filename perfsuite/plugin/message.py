"""What a test tells the controller. It rides on the test's report, so it crosses xdist too."""

import msgspec
import pytest

from perfsuite.core.devices import Device
from perfsuite.core.gate import Case
from perfsuite.core.plain import Plain

_ATTRIBUTE = "perfsuite_message"


class Message(Plain, frozen=True):
    test: str
    uses_fixture: bool  # `perf` or `codegen`
    cases: tuple[Case, ...]
    devices: tuple[Device, ...]
    lacked_gpu: bool
    error: str | None


def attach(report: pytest.TestReport, message: Message) -> None:
    setattr(report, _ATTRIBUTE, msgspec.to_builtins(message))


def detach(report: pytest.TestReport) -> Message | None:
    fields = getattr(report, _ATTRIBUTE, None)
    return None if fields is None else msgspec.convert(fields, Message)
