"""What a call must do, whatever its implementation."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from perfsuite.errors import InputError
from perfsuite.units import is_finite_number

# Each spelling of a dtype, by the arithmetic unit whose peak applies to it.
_SPELLINGS = {
    "fp64": ("float64",),
    "fp32": ("float32",),
    "tf32": (),
    "fp16": ("float16",),
    "bf16": ("bfloat16",),
    "fp8": ("float8_e4m3fn", "float8_e5m2"),
    "fp4": ("float4_e2m1fn_x2",),
    "int8": ("uint8",),
}
_UNITS = {name: unit for unit, others in _SPELLINGS.items() for name in (unit, *others)}


@dataclass(frozen=True)
class Work:
    """The arithmetic and traffic of one call, from which its roofline follows.

    `bytes` is the compulsory HBM traffic: each input and output once. A tiled kernel's re-reads
    belong in `l2_bytes`. `dtype` is a torch dtype, "tf32" or "fp4"; float32 means the CUDA cores.
    """

    flops: float = 0
    bytes: float = 0
    dtype: Any = None
    l2_bytes: float = 0
    shared_bytes: float = 0
    host_bytes: float = 0

    def __post_init__(self) -> None:
        for field in ("flops", "bytes", "l2_bytes", "shared_bytes", "host_bytes"):
            amount = getattr(self, field)
            if not is_finite_number(amount) or amount < 0:
                raise InputError(f"Work's {field} must be a number, 0 or more, not {amount!r}.")
            # NumPy's scalars become plain ones, which a run file can hold.
            plain = int(amount) if isinstance(amount, Integral) else float(amount)
            object.__setattr__(self, field, plain)
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _unit_of(self.dtype))


def _unit_of(dtype: object) -> str:
    name = str(dtype)
    unit = _UNITS.get(name.removeprefix("torch."))
    if unit is not None:
        return unit
    if name.startswith("torch."):
        return name  # a real dtype, such as int64, for which no peak is known
    raise InputError(
        f"Work's dtype must be a torch dtype or one of {', '.join(_SPELLINGS)}, not {dtype!r}."
    )
