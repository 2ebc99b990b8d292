"""What to search and for how long, checked before anything runs."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from perfsuite.model.validation import require
from perfsuite.units import is_finite_number

# Under this, the two times that some kernels take by their addresses would pass for a cliff.
_MIN_FACTOR = 1.1


@dataclass(frozen=True)
class SearchRequest:
    shapes: object  # checked where Hypothesis is imported
    build: Callable[..., object]
    reference: Callable[..., object] | None
    seconds: float
    factor: float
    seed: int
    caller: FrameType  # for the names that a printed case may use

    def __post_init__(self) -> None:
        seconds, factor, reference = self.seconds, self.factor, self.reference
        require(callable(self.build), "build", "a function of measure and a shape", self.build)
        require(reference is None or callable(reference), "reference", "callable", reference)
        require(is_finite_number(seconds) and seconds > 0, "seconds", "a positive number", seconds)
        enough = is_finite_number(factor) and factor >= _MIN_FACTOR
        require(enough, "factor", f"a number, {_MIN_FACTOR} or more", factor)
        require(type(self.seed) is int, "seed", "a whole number", self.seed)
