"""Matrices whose rows TMA can address, and a copy for those whose rows it cannot.

The copy is part of the timed call. An output's rows then have gaps, where cuBLAS's are dense.
"""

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


def fills_words(columns: int, dtype: torch.dtype) -> bool:
    """Tell whether dense rows of that many values would suit TMA."""
    return columns * dtype.itemsize % _WORD_BYTES == 0


def empty_aligned(like: Tensor, rows: int, columns: int, *, dtype: torch.dtype) -> Tensor:
    """The rows have gaps between them only if TMA could not address dense ones."""
    if fills_words(columns, dtype):
        return like.new_empty(rows, columns, dtype=dtype)
    return _empty_lines(like, rows, columns, dtype)[:, :columns]


def _empty_lines(like: Tensor, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    line = _LINE_BYTES // dtype.itemsize
    return like.new_empty(rows, triton.cdiv(columns, line) * line, dtype=dtype)


@triton.jit
def _copy_block(index, source, target, rows, columns, row_stride, column_stride, padded):  # type: ignore[no-untyped-def]
    across = tl.cdiv(padded, _COLUMNS)
    row = (index // across * _ROWS + tl.arange(0, _ROWS))[:, None]
    column = (index % across * _COLUMNS + tl.arange(0, _COLUMNS))[None, :]
    offsets = row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    # L2 is to keep the copy, which the product reads next, and not the source.
    present = (row < rows) & (column < columns)
    block = tl.load(source + offsets, mask=present, other=0.0, eviction_policy="evict_first")
    inside = (row < rows) & (column < padded)
    tl.store(target + row.to(tl.int64) * padded + column, block, mask=inside)


@triton.jit(do_not_specialize=["a_rows", "a_columns", "b_rows", "b_columns", "a_blocks"])
def _copy_to_lines(  # type: ignore[no-untyped-def]
    a, a_lines, a_rows, a_columns, a_row, a_column, a_padded,
    b, b_lines, b_rows, b_columns, b_row, b_column, b_padded, a_blocks,
):  # fmt: skip
    index = tl.program_id(0)
    if index < a_blocks:
        _copy_block(index, a, a_lines, a_rows, a_columns, a_row, a_column, a_padded)
    else:
        _copy_block(index - a_blocks, b, b_lines, b_rows, b_columns, b_row, b_column, b_padded)


def realigned(a: Tensor, b: Tensor, b_boundary: int = _WORD_BYTES) -> tuple[Tensor, Tensor]:
    """Return each matrix as it is if TMA can address its rows, or else a copy.

    A copy is wider: zeros fill its rows to whole lines. One launch makes both.
    """
    a_lines, b_lines = (
        x if suits_tma(x, boundary) else _empty_lines(x, len(x), x.shape[1], x.dtype)
        for x, boundary in ((a, _WORD_BYTES), (b, b_boundary))
    )
    a_blocks, b_blocks = _blocks_to_copy(a, a_lines), _blocks_to_copy(b, b_lines)
    if a_blocks or b_blocks:
        _copy_to_lines[(a_blocks + b_blocks,)](
            a, a_lines, *a.shape, *a.stride(), a_lines.shape[1],
            b, b_lines, *b.shape, *b.stride(), b_lines.shape[1], a_blocks,
        )  # fmt: skip
    return a_lines, b_lines


def _blocks_to_copy(x: Tensor, lines: Tensor) -> int:
    blocks: int = triton.cdiv(len(lines), _ROWS.value) * triton.cdiv(lines.shape[1], _COLUMNS.value)
    return 0 if lines is x else blocks
