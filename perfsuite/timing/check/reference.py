"""What `expect=` accepts, as an output or as a callable."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from perfsuite.errors import InputError
from perfsuite.hardware.work import Work
from perfsuite.timing import arrays, memory
from perfsuite.timing.check import outputs
from perfsuite.timing.check.compare import DEFAULT_RTOL, TF32_RTOL, Tolerance, compare

HALF_RTOL = DEFAULT_RTOL[torch.bfloat16]
_RTOL_OF_WORK = {"fp16": DEFAULT_RTOL[torch.float16], "bf16": HALF_RTOL}
_QUANTISED_WORK = ("fp8", "fp4", "int8")


class Reference:
    """The right output. Make one before the first call, which may overwrite it."""

    def __init__(self, expect: object) -> None:
        self._given = outputs.unpack(expect)
        self.values = outputs.copied(self._given)

    def is_passed_through(self, at: str, output: torch.Tensor) -> bool:
        """Tell whether the reference has this very memory in the same place."""
        given = dict(outputs.tensors(self._given)).get(at)
        return (
            given is not None and memory.has_plain_storage(given) and memory.overlap(given, output)
        )

    def already_in(self, held: Iterable[object]) -> list[object]:
        """Find an array that holds each tensor of the answer, or none if any is missing."""
        views = [(array, view) for array in held if (view := arrays.writable(array)) is not None]
        found = []
        for _, wanted in outputs.tensors(self.values):
            holder = next((array for array, view in views if _holds(view, wanted)), None)
            if holder is None:
                return []
            found.append(holder)
        return found

    @property
    def is_all_zeros(self) -> bool:
        found = [tensor for _, tensor in outputs.tensors(self.values) if tensor.numel()]
        return bool(found) and not any(_has_nonzero(tensor) for tensor in found)


def _holds(view: torch.Tensor, wanted: torch.Tensor) -> bool:
    return view.shape == wanted.shape and compare(view, wanted, Tolerance()) is None


def _has_nonzero(tensor: torch.Tensor) -> bool:
    return bool((arrays.bits(tensor) if tensor.itemsize == 1 else tensor).any())


def tolerance_for(rtol: float | None, work: Work | None, inputs: Iterable[Any]) -> Tolerance:
    """An output may be as coarse as the coarsest input, or as the declared arithmetic."""
    unit = work.dtype if work else None
    names = {str(array.dtype).removeprefix("torch.") for array in inputs}
    dtypes = [one for name in names if isinstance(one := getattr(torch, name, None), torch.dtype)]
    allowed = [DEFAULT_RTOL[dtype] for dtype in dtypes if dtype in DEFAULT_RTOL]
    of_inputs = min(max(allowed, default=0), HALF_RTOL)
    # Quantised values have no float precision of their own, and are widened to 16 bits.
    packed = any(dtype.itemsize == 1 and dtype != torch.bool for dtype in dtypes)
    autocasts = any(map(torch.is_autocast_enabled, ("cuda", "cpu")))
    if packed or not allowed or unit in _QUANTISED_WORK or autocasts:
        allowed.append(HALF_RTOL)
    allowed += [_RTOL_OF_WORK.get(str(unit), 0)]
    return Tolerance(rtol, TF32_RTOL if unit == "tf32" else 0, max(allowed), of_inputs)


def objection(check: Callable[[object], object], result: object) -> str | None:
    try:
        verdict = check(result)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # pytest.fail raises no ordinary Exception
        detail = " ".join(str(error).split())[:300]
        return f"its output check raised {type(error).__name__}" + (f": {detail}" if detail else "")
    return None if _approves(verdict) else "its output check returned False"


def _approves(verdict: Any) -> bool:
    """A check like `torch.allclose` raises nothing, and must not pass for that reason."""
    if verdict is None or isinstance(verdict, bool):
        return verdict is not False
    if isinstance(verdict, list | tuple):
        return all(map(_approves, verdict))
    if hasattr(verdict, "all") and "bool" in str(getattr(verdict, "dtype", "")):
        return bool(verdict.all())
    raise InputError(
        f"A callable expect= must raise or return a boolean, not {type(verdict).__name__}."
    )
