"""The facts of one compiled kernel."""

from typing import Annotated

import msgspec

from perfsuite.errors import InputError
from perfsuite.schema import Count, Plain

# Where a family needs a hardware feature, it has that feature's name.
FAMILIES = ("cp_async", "tma", "mma_sync", "wgmma", "tcgen05", "fp8", "fp4")
TENSOR_COLUMNS = 512  # in an SM that has tensor memory

Widths = dict[Annotated[int, msgspec.Meta(gt=0)], Annotated[int, msgspec.Meta(gt=0)]]
Operators = dict[str, Count]  # how often a launcher calls each of torch's, such as "aten::mm"


class Launch(Plain, frozen=True):
    """How a launcher runs one kernel."""

    count: Count
    blocks: Count  # in all of those launches
    sm_count: Annotated[int, msgspec.Meta(gt=0)]  # the target's
    settings: dict[str, str] = msgspec.field(default_factory=dict)  # warps, stages and constexprs

    @property
    def grid(self) -> int:
        """The blocks of the average launch."""
        return -(-self.blocks // max(self.count, 1))


class Code(Plain, frozen=True, kw_only=True):
    """One kernel, compiled for one target. Counts are of instructions in the binary."""

    name: str
    config: str = ""  # the autotuner's, if it has one
    threads: Count
    registers: Count
    spill_bytes: Count = 0
    stack_bytes: Count = 0  # spills, and local arrays such as that of `sin`
    shared_bytes: Count = 0
    shared_limit: Count
    blocks_per_sm: Count
    occupancy: float
    limited_by: str
    instructions: Count
    families: dict[str, Count] = msgspec.field(default_factory=dict)
    # Global accesses, by their width in bytes. cp.async counts as a load, and TMA has no width.
    loads: Widths = msgspec.field(default_factory=dict)
    stores: Widths = msgspec.field(default_factory=dict)
    wgmma_waits: Count = 0
    wgmma_loop_waits: Count = 0  # those in a loop that wait for every product in flight
    fp8_widened: bool = False  # it multiplies FP8 on 16-bit units, although the target has FP8 ones
    tensor_columns: Count = 0  # of tensor memory
    # None is unknown, and is not compared. Format 1 has none of these.
    fp64: Count | None = None  # arithmetic and conversions
    atomics: Widths | None = None  # on global memory
    copies_in_flight: bool | None = None  # across the steps of a loop, if it has cp.async or TMA
    launch: Launch | None = None

    @property
    def label(self) -> str:
        return f"{self.name}[{self.config}]" if self.config else self.name

    @property
    def can_launch(self) -> bool:
        return self.blocks_per_sm > 0 and self.tensor_columns <= TENSOR_COLUMNS

    @property
    def load_width(self) -> int:
        return max(self.loads, default=0)

    @property
    def store_width(self) -> int:
        return max(self.stores, default=0)

    def uses(self, family: str) -> bool:
        """Tell whether it has an instruction of a family, such as "wgmma" or "cp.async"."""
        name = str(family).lower().replace(".", "_").removesuffix("_mma")
        if name not in FAMILIES:
            raise InputError(
                f"Unknown instruction family {family!r}: choose from {', '.join(FAMILIES)}."
            )
        return bool(self.families.get(name))
