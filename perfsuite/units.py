"""Reading and writing quantities the way people do."""

import math
from collections.abc import Sequence
from numbers import Real

from perfsuite.errors import InputError

_MAX_NAMES = 3


def parse_tolerance(value: object) -> float:
    """Return "2%" or 0.02 as a fraction. A bare 2 is refused: it could mean 2% or 200%."""
    fraction = math.nan
    if isinstance(value, str | Real) and not isinstance(value, bool):
        text = str(value).strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = math.nan
        if text.endswith("%"):
            fraction = number / 100
        elif number < 1:
            fraction = number
    if not 0 < fraction < math.inf:
        raise InputError(
            f"The tolerance {value!r} is not a positive percentage such as '2%' "
            "or a fraction under 1 such as 0.02."
        )
    return fraction


def is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def figure(value: float) -> str:
    """Write at least three significant digits, and never an exponent."""
    if value == 0:
        return "0"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def microseconds(time_us: float) -> str:
    return f"{figure(time_us)} µs"


def percent(fraction: float) -> str:
    return f"{fraction * 100:.1f}".removesuffix(".0") + "%"


def byte_size(count: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= 10 * size:
            return f"{figure(count / size)} {unit}"
    return f"{count:.0f} B"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count} {noun}{'' if count == 1 else plural}"


def first_few(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
