"""What a test tells the controller. It rides on the test's report, so it crosses xdist too."""

from typing import Literal

import msgspec
import pytest

from perfsuite.hardware.devices import Device
from perfsuite.model.searches import Search
from perfsuite.model.verdicts import Case
from perfsuite.schema import Plain

_ATTRIBUTE = "perfsuite_message"

# "author": a `skip` marker in the source, or -k. "hook": one that a conftest or plugin added.
# "target": its cases are for another target than the process's.
SkippedBy = Literal["author", "hook", "condition", "target"]


class Message(Plain, frozen=True):
    test: str
    uses_fixture: bool = False  # `perf` or `codegen`, or it is adopted
    times: bool = False  # it uses `perf`, or it is adopted
    cases: tuple[Case, ...] = ()
    # Why each adopted timing that its benchmark went past has no record, by its id.
    unmeasured: dict[str, str] = msgspec.field(default_factory=dict)
    searches: tuple[Search, ...] = ()
    devices: tuple[Device, ...] = ()
    lacked_gpu: bool = False
    error: str | None = None
    by_verdict: bool = False  # what the test raised is the message of its cases' verdicts
    by_search: bool = False  # or of what its search found
    raised: bool = False  # an error of the test's own, which xfail may hide from the report
    skipped_by: SkippedBy = "condition"
    sharing_fixture: tuple[str, ...] = ()  # the node ids that used a fixture whose teardown failed


def attach(report: pytest.TestReport | pytest.CollectReport, message: Message) -> None:
    setattr(report, _ATTRIBUTE, msgspec.to_builtins(message))


def detach(report: pytest.TestReport | pytest.CollectReport) -> Message | None:
    fields = getattr(report, _ATTRIBUTE, None)
    return None if fields is None else msgspec.convert(fields, Message)
