"""What a test tells the controller. It rides on the test's report, so it crosses xdist too."""

import msgspec
import pytest

from perfsuite.core.devices import Device
from perfsuite.core.gate import Case
from perfsuite.core.plain import Plain
from perfsuite.core.searches import Search

_ATTRIBUTE = "perfsuite_message"


class Message(Plain, frozen=True):
    test: str
    uses_fixture: bool = False  # `perf` or `codegen`
    cases: tuple[Case, ...] = ()
    searches: tuple[Search, ...] = ()
    devices: tuple[Device, ...] = ()
    lacked_gpu: bool = False
    error: str | None = None
    by_verdict: bool = False  # what the test raised is the message of its cases' verdicts


def attach(report: pytest.TestReport | pytest.CollectReport, message: Message) -> None:
    setattr(report, _ATTRIBUTE, msgspec.to_builtins(message))


def detach(report: pytest.TestReport | pytest.CollectReport) -> Message | None:
    fields = getattr(report, _ATTRIBUTE, None)
    return None if fields is None else msgspec.convert(fields, Message)
