"""Compares two tensors of floats: as a whole by their norms, and then value by value.

One value may be off by ten times the tolerance, of its own size plus the size of those around it.
The second term allows for cancellation, which leaves a small value with a large one's error.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

_CHUNK, _HOST_CHUNK = 2**24, 2**18  # values; the second stays in a CPU's cache
_LOCAL_FACTOR = 10
_MAX_LOCAL_RTOL = 0.05  # past this, a value that was left at zero would be within the bound
# A row left at zero is judged by its own size, unless that may be the reference's rounding noise:
# under this share of the median row, or in 16 bits.
_NOISE_ROW = 1e-3
_MAX_FINE_RTOL = 0.01  # a coarser call may quantise a small row to zeros
MIN_ROW = 16  # the mean of a shorter row says little
# Values this large, and this many times all others, are masks or outliers. They set no scale.
_MASK_SIZE, _MASK_GAP = 1e3, 100
# A smaller size and gap will do for many negative values that are all about the same.
_FILL_SIZE, _FILL_GAP, _FILL_SPREAD = 100, 20, 0.9


class WrongValue(NamedTuple):
    at: list[int]
    got: float
    wanted: float


class Difference(NamedTuple):
    error: float  # the error's norm over the reference's, without masks; NaN if it is not finite
    wrong: int = 0  # the number of values that are wrong on their own
    first: WrongValue | None = None
    worst: WrongValue | None = None


def difference(
    got: torch.Tensor, wanted: torch.Tensor, rtol: float, slack: torch.Tensor | None = None
) -> Difference:
    """`slack` is a further allowance for each value."""
    if got.dtype == wanted.dtype and got.itemsize > 1 and torch.equal(got, wanted.to(got.device)):
        return Difference(0)
    pair = _Pair(got, wanted, slack, rounds_to_zero=rtol > _MAX_FINE_RTOL)
    error, excess = pair.survey()
    if error > rtol:
        level = min(rtol, _MAX_LOCAL_RTOL)
    else:  # a coarse format spreads errors of its own size evenly, and those are not local
        level = max(min(rtol, _MAX_LOCAL_RTOL), 0 if math.isnan(error) else error)
    bound = _LOCAL_FACTOR * level
    if excess <= bound and rtol:
        return Difference(error)
    return Difference(error, *pair.locate(bound, exactly=not rtol))


class _Pair:
    """Both tensors as matrices, read a few rows at a time."""

    def __init__(
        self,
        got: torch.Tensor,
        wanted: torch.Tensor,
        slack: torch.Tensor | None,
        *,
        rounds_to_zero: bool,
    ) -> None:
        self._rounds_to_zero = rounds_to_zero
        self._shape, self._device = got.shape, got.device
        self._width = got.shape[-1] if got.ndim > 1 and MIN_ROW <= got.shape[-1] <= _CHUNK else 1
        self._got, self._wanted = got.reshape(-1, self._width), wanted.reshape(-1, self._width)
        self._rows = max((_CHUNK if got.is_cuda else _HOST_CHUNK) // self._width, 1)
        self._slack = None if slack is None else slack.reshape(-1, self._width)
        narrow = all(side.is_floating_point() and side.itemsize <= 4 for side in (got, wanted))
        self._dtype = torch.float32 if narrow else torch.float64
        # Under its smallest normal number a dtype has no relative precision, or flushes to zero.
        self._floor = max(_underflow(side.dtype) for side in (got, wanted))
        self._mask_size = self._find_masks()
        self._row_scales, self._column_factors = self._find_scales()

    def _parts(self, matrix: torch.Tensor) -> Iterator[torch.Tensor]:
        for part in matrix.split(self._rows):
            yield part.to(self._device).to(self._dtype)

    def _sizes(self) -> Iterator[torch.Tensor]:
        return (part.abs().nan_to_num_(0, 0) for part in self._parts(self._wanted))

    def _find_masks(self) -> float:
        """Return the size from which a value is a mask, or infinity."""
        least, peak = math.inf, self._largest_up_to(math.inf)
        while peak >= _FILL_SIZE and (edge := self._gap_under(peak)):
            least, peak = edge, self._largest_up_to(edge)
        return least

    def _gap_under(self, peak: float) -> float | None:
        """Return a size that parts the values near the peak from all others, if they lie apart."""
        edge = peak / _MASK_GAP
        if peak >= _MASK_SIZE and 0 < self._largest_up_to(edge) <= edge / 10:
            return edge
        edge = peak * _FILL_SPREAD
        if not 0 < self._largest_up_to(edge) <= peak / _FILL_GAP:
            return None
        filled = sum(int((part < -edge).sum()) for part in self._parts(self._wanted))
        positive = any((part > edge).any() for part in self._parts(self._wanted))
        return edge if filled >= MIN_ROW and not positive else None

    def _largest_up_to(self, edge: float) -> float:
        return max(float(part.masked_fill_(part > edge, 0).max()) for part in self._sizes())

    def _find_scales(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's mean size, at least the median row's, and each column's excess."""
        rows, sums, counts = [], 0.0, 0.0
        for part in self._sizes():
            ordinary = (part < self._mask_size) & (part > 0)
            part *= ordinary
            rows.append(part.sum(1, dtype=torch.float64) / ordinary.sum(1).clamp_(min=1))
            sums = sums + part.sum(0, dtype=torch.float64)  # type: ignore[assignment]
            counts = counts + ordinary.sum(0)  # type: ignore[assignment]
        assert isinstance(sums, torch.Tensor)
        assert isinstance(counts, torch.Tensor)
        mean = sums.sum() / counts.sum().clamp(min=1)
        factors = (sums / counts.clamp(min=1) / mean).nan_to_num_(1).clamp_(min=1)
        if self._width == 1:
            return mean.to(self._dtype).expand(len(self._got), 1), factors.to(self._dtype)
        scales = torch.cat(rows)
        median = scales.where(scales > 0, math.nan).nanmedian().nan_to_num(0)
        least = median
        if not self._rounds_to_zero and self._wanted.itemsize >= 4:
            written = torch.cat([part.any(1) for part in self._parts(self._got)])
            least = median.where(written | (scales < _NOISE_ROW * median), 0)
        return scales.clamp_(min=least)[:, None].to(self._dtype), factors.to(self._dtype)

    def _errors(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Yield the sizes, the errors, and the errors as shares of the size around each."""
        scales = self._row_scales.split(self._rows)
        slacks = None if self._slack is None else self._parts(self._slack)
        for got, wanted, scale in zip(
            self._parts(self._got), self._parts(self._wanted), scales, strict=True
        ):
            # Masks are also written as infinities. Where both sides agree on one, it is no error.
            error = (got - wanted).abs_().masked_fill_(got == wanted, 0)
            size = wanted.abs().nan_to_num_(0, 0)
            allowed = self._floor if slacks is None else self._floor + next(slacks)
            share = (error - allowed).clamp_(min=0)
            share /= torch.addcmul(size, scale, self._column_factors).clamp_(min=self._floor)
            yield size, error, share.nan_to_num_(math.inf, math.inf)

    def survey(self) -> tuple[float, float]:
        """Return the relative error as a whole, and the largest of any one value."""
        error_norm = norm = excess = 0.0
        for size, error, share in self._errors():
            finite = error.isfinite().all()
            if self._mask_size < math.inf:
                masks = size >= self._mask_size
                size.masked_fill_(masks, 0)
                error.masked_fill_(masks, 0)
            norms = [torch.linalg.vector_norm(one, dtype=torch.float64) for one in (error, size)]
            found = torch.stack([*norms, share.max().double(), finite.double()]).tolist()
            error_norm = math.hypot(error_norm, found[0]) if found[3] else math.nan
            norm, excess = math.hypot(norm, found[1]), max(excess, found[2])
            if math.isnan(error_norm):
                return math.nan, math.inf
        return (error_norm / norm if norm else math.inf) if error_norm else 0, excess

    def locate(
        self, bound: float, *, exactly: bool
    ) -> tuple[int, WrongValue | None, WrongValue | None]:
        count, first, worst, most, offset = 0, None, None, -1.0, 0
        for _, error, share in self._errors():
            wrong = (error != 0 if exactly else share > bound).flatten()
            if found := int(wrong.sum()):
                count += found
                first = offset + int(wrong.byte().argmax()) if first is None else first
                largest, index = error.flatten().nan_to_num(math.inf).where(wrong, -1).max(0)
                if float(largest) > most:
                    most, worst = float(largest), offset + int(index)
            offset += len(wrong)
        return count, self._value_at(first), self._value_at(worst)

    def _value_at(self, flat: int | None) -> WrongValue | None:
        if flat is None:
            return None
        at = divmod(flat, self._width)
        return WrongValue(
            index_of(flat, self._shape), self._got[at].item(), self._wanted[at].item()
        )


def index_of(flat: int, shape: torch.Size) -> list[int]:
    index = []
    for size in reversed(shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return index[::-1]


def _underflow(dtype: torch.dtype) -> float:
    if not dtype.is_floating_point:
        return torch.finfo(torch.float64).tiny
    info = torch.finfo(dtype)
    # Only the formats of narrow range keep their subnormal numbers on every GPU.
    return info.tiny * (info.eps if info.tiny > 1e-10 else 1)
