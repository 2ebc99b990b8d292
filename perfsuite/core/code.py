"""The facts of one compiled kernel."""

from typing import Annotated

import msgspec

from perfsuite.core.errors import InputError
from perfsuite.core.plain import Count, Plain

# Where a family needs a hardware feature, it has that feature's name.
FAMILIES = ("cp_async", "tma", "mma_sync", "wgmma", "tcgen05", "fp8", "fp4")

Widths = dict[Annotated[int, msgspec.Meta(gt=0)], Annotated[int, msgspec.Meta(gt=0)]]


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

    @property
    def label(self) -> str:
        return f"{self.name}[{self.config}]" if self.config else self.name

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
