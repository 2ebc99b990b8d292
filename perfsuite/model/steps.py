"""What is known of the parts of a call: its kernels' origins, its inputs, its autotuners."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from perfsuite.schema import Count, Microseconds, Plain

Setting = int | float | str | bool | None
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Duration = Annotated[float, msgspec.Meta(ge=0, le=1e12)]  # in µs


class Origin(Plain, frozen=True, array_like=True):
    """The launches of one kernel from one place, in one profiled call."""

    kernel: Count  # an index into `Facts.kernel_names`
    count: Count
    time_us: Duration
    op: str | None = None  # such as "aten::mm"
    source: str | None = None  # such as "LlamaRMSNorm, model.py:88"


class InputValues(Plain, frozen=True):
    """Coarse statistics of one input. A GPU draws less power on zeros, and so runs faster."""

    zeros: Fraction = 0
    not_finite: Fraction = 0
    constant: bool = False


class Choice(Plain, frozen=True):
    """The configuration that an autotuner launched a kernel with."""

    tuner: Literal["triton", "inductor"]
    kernel: str = ""  # the name of a Triton function
    settings: dict[str, Setting] = msgspec.field(default_factory=dict)


def changed_choices(old: Mapping[str, Choice], new: Mapping[str, Choice]) -> dict[str, Choice]:
    """Return the old choices under the labels at which `new` has another."""
    return {label: choice for label, choice in old.items() if new.get(label, choice) != choice}


class BaselineChoice(Plain, frozen=True):
    """The same call, timed again with the choices that Triton's autotuners made in its baseline."""

    rounds_us: tuple[Microseconds, ...] = ()
    kernels_us: tuple[tuple[Duration, ...], ...] = ()  # for each round, as in `Round`
    withdrawn: tuple[str, ...] = ()  # the labels of the choices that are no longer on offer
    error: str | None = None  # why they could not be timed
    choices: dict[str, Choice] = msgspec.field(default_factory=dict)  # those that were timed
