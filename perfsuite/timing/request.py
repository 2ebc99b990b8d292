"""What to measure and how, checked before anything runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from perfsuite.errors import InputError
from perfsuite.hardware.roofline import has_roofline
from perfsuite.hardware.work import Work
from perfsuite.model.records import CacheState, Method, TimerName
from perfsuite.model.steps import Choice
from perfsuite.model.validation import check_keywords, check_name, require
from perfsuite.units import is_finite_number

# A kernel can pass the datasheet's rates by a little, but 65 is a percentage by mistake.
_MAX_SHARE = 1.5


@dataclass(frozen=True)
class Request:
    module: str
    test: str
    fn: Callable[..., object]
    method: Method
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = field(default_factory=dict)
    name: str | None = None
    setup: Callable[[], object] | None = None
    expect: Any = None
    rtol: float | None = None
    work: Work | None = None
    min_share: float | None = None
    tolerance: float | None = None
    choices: Mapping[str, Choice] = field(default_factory=dict)  # the autotuners', in its baseline
    # An existing benchmark's call, whose author could choose no timer and pass no arguments.
    adopted: bool = False
    held: tuple[object, ...] = ()  # what it uses in the place of arguments

    def __post_init__(self) -> None:
        method, share = self.method, self.min_share
        require(callable(self.fn), "fn", "the function itself, not its result", self.fn)
        require(self.setup is None or callable(self.setup), "setup", "callable", self.setup)
        check_keywords(self.kwargs)
        check_name(self.name)
        require(self.work is None or isinstance(self.work, Work), "work", "a Work", self.work)
        require(
            self.rtol is None or (is_finite_number(self.rtol) and self.rtol >= 0),
            "rtol",
            "a number, 0 or more",
            self.rtol,
        )
        require(
            share is None or (is_finite_number(share) and 0 <= share <= _MAX_SHARE),
            "min_share",
            "a fraction such as 0.65",
            share,
        )
        for argument, choices in (
            ("timer", get_args(TimerName)),
            ("cache", get_args(CacheState)),
            ("sustained", (True, False)),
            ("move", (True, False)),
        ):
            value = getattr(method, argument)
            valid = isinstance(value, type(choices[0])) and value in choices
            require(valid, argument, " or ".join(map(repr, choices)), value)
        if share and not (self.work and has_roofline(self.work)):
            raise InputError("min_share needs a Work that states bytes, or flops and a dtype.")
        if self.rtol is not None and (self.expect is None or callable(self.expect)):
            raise InputError("rtol needs expect= to be the right output, or it checks nothing.")
