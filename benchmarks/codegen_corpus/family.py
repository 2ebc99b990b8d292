"""A family is one computation. Its variants differ in a setting or in an edit of the source.

An edit is a branch on the constexpr `EDIT`, so it compiles as if the source had been changed.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

Settings = dict[str, Any]
_CHUNKS = 8


class Family(NamedTuple):
    name: str
    shapes: Callable[[int], list[tuple[int, ...]]]  # the output's, then each input's, by a divisor
    reference: Callable[..., torch.Tensor]
    launch: Callable[..., object]  # takes the output, the inputs and the settings
    bases: list[Settings]
    values: dict[str, list[Any]]  # each is tried in each base
    edits: str
    dtype: torch.dtype = torch.float16
    batched: int = 1  # how many inputs share the output's first dimension

    def variants(self) -> Iterator[Settings]:
        seen = []
        for base in self.bases:
            others = [{name: one} for name, values in self.values.items() for one in values]
            for change in ({}, *others, *({"EDIT": edit} for edit in self.edits.split())):
                if (settings := {**base, "EDIT": "", **change}) not in seen:
                    seen.append(settings)
                    yield settings

    def inputs(self, device: str, divisor: int = 1) -> list[torch.Tensor]:
        torch.manual_seed(0)
        return [torch.randn(s, dtype=self.dtype, device=device) for s in self.shapes(divisor)[1:]]

    def run(self, inputs: list[torch.Tensor], settings: Settings, divisor: int = 1) -> torch.Tensor:
        """Launch a variant. The edits that any launcher can undergo are made here."""
        edit, first = settings["EDIT"], inputs[0]
        zeroed = edit == "zeroed" or "atomic" in edit
        out = (first.new_zeros if zeroed else first.new_empty)(self.shapes(divisor)[0])
        if edit == "copy":
            inputs = [first.clone(), *inputs[1:]]
        elif edit == "upcast":
            inputs = [first.float(), *inputs[1:]]
        elif edit == "small_op":
            inputs = [*inputs[:-1], inputs[-1] * 1]
        if edit == "chunks":
            batched = (tensor.chunk(_CHUNKS) for tensor in (out, *inputs[: self.batched]))
            for part in zip(*batched, strict=True):
                self.launch(*part, *inputs[self.batched :], **settings)
        else:
            for _ in range(2 if edit == "twice" else 1):
                self.launch(out, *inputs, **settings)
        return out


@triton.jit
def start_of(row, stride, EDIT: tl.constexpr):
    if EDIT == "int64":
        row = row.to(tl.int64)
    start = row * stride
    if EDIT == "unaligned":
        start += tl.program_id(2)  # 0, but the compiler no longer knows the alignment
    return start


@triton.jit
def read(pointers, inside, EDIT: tl.constexpr):
    if EDIT == "masked":
        values = tl.load(pointers, inside, other=0.0)
    elif EDIT == "evict_first":
        values = tl.load(pointers, eviction_policy="evict_first")
    else:
        values = tl.load(pointers)
    return values


@triton.jit
def widen(values, EDIT: tl.constexpr):
    return values.to(tl.float64 if EDIT == "fp64" else tl.float32)


@triton.jit
def write(pointers, values, EDIT: tl.constexpr):
    if EDIT == "clamped":
        values = tl.minimum(tl.maximum(values, -60000.0), 60000.0)
    values = values.to(tl.float32).to(pointers.dtype.element_ty)
    if EDIT == "atomic":
        tl.atomic_add(pointers, values)
    elif EDIT == "relaxed_atomic":
        tl.atomic_add(pointers, values, sem="relaxed")
    elif EDIT == "streaming":
        tl.store(pointers, values, cache_modifier=".cs")
    else:
        tl.store(pointers, values)
