"""Matrices whose rows TMA can address, and a copy for those whose rows it cannot."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# TMA asks only for 16 bytes, but is quickest where a tile's row is one line of the cache.
_WORD_BYTES, _LINE_BYTES = 16, 128
_ROWS, _COLUMNS = tl.constexpr(16), tl.constexpr(128)


def suits_tma(x: Tensor, boundary: int = _WORD_BYTES) -> bool:
    """Tell whether a tensor descriptor can address `x`."""
    offsets = (x.storage_offset(), *x.stride()[:-1])
    return x.stride(-1) == 1 and all(one * x.element_size() % boundary == 0 for one in offsets)


def empty_aligned(like: Tensor, rows: int, columns: int, *, dtype: torch.dtype) -> Tensor:
    """The rows have gaps between them only if TMA could not address dense ones."""
    if columns * dtype.itemsize % _WORD_BYTES == 0:
        return like.new_empty(rows, columns, dtype=dtype)
    return _empty_lines(like, rows, columns, dtype)[:, :columns]


def _empty_lines(like: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    line = _LINE_BYTES // dtype.itemsize
    return like.new_empty(rows, triton.cdiv(columns, line) * line, dtype=dtype)


@triton.jit(do_not_specialize=["rows", "columns"])
def _copy_to_lines(source, target, rows, columns, row_stride, column_stride, padded):  # type: ignore[no-untyped-def]
    across = tl.cdiv(padded, _COLUMNS)
    row = (tl.program_id(0) // across * _ROWS + tl.arange(0, _ROWS))[:, None]
    column = (tl.program_id(0) % across * _COLUMNS + tl.arange(0, _COLUMNS))[None, :]
    offsets = row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    block = tl.load(source + offsets, mask=(row < rows) & (column < columns))
    # The gaps are written too, which lets each store be 16 bytes wide.
    inside = (row < rows) & (column < padded)
    tl.store(target + row.to(tl.int64) * padded + column, block, mask=inside)


def realigned(x: Tensor, boundary: int = _WORD_BYTES) -> Tensor:
    """Return a matrix as it is if its rows are dense and start on such boundaries, or a copy."""
    if suits_tma(x, boundary):
        return x
    rows, columns = x.shape
    lines = _empty_lines(x, rows, columns, x.dtype)
    padded = lines.shape[1]
    programs = triton.cdiv(rows, _ROWS.value) * triton.cdiv(padded, _COLUMNS.value)
    _copy_to_lines[(programs,)](x, lines, rows, columns, *x.stride(), padded)
    return lines[:, :columns]
