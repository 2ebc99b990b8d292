"""Counts what matters in a kernel's machine code, as nvdisasm prints it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+)", re.MULTILINE)
_LABEL = re.compile(r"^([.$\w]+):")
_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]+\*/\s+(@!?\w+\s+)?([A-Z][\w.]*)\s*([^;&?]*)")
_FRAME_SLOT = re.compile(r"\[R1(?:\+(-?0x[0-9a-f]+))?\]")

# By the whole opcode: UTCHMMA is no HMMA, and HFMA2.MMA is no tensor instruction at all.
_FAMILIES = {
    "cp_async": {"LDGSTS"},
    "tma": {"UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP"},
    "mma_sync": {"HMMA", "IMMA", "DMMA", "QMMA", "OMMA"},
    "wgmma": {"HGMMA", "IGMMA", "QGMMA"},
    "tcgen05": {"UTCHMMA", "UTCIMMA", "UTCQMMA", "UTCOMMA"},
    "fp8": {"QMMA", "QGMMA", "UTCQMMA"},
    "fp4": {"OMMA", "UTCOMMA"},
}
_FP64 = {"DADD", "DMUL", "DFMA", "DSETP", "DMNMX"}
_CONVERSIONS = {"F2F", "F2I", "I2F", "FRND"}
_VECTOR = re.compile(r"B?F(16|32)x(\d)")
_WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}


class Instruction(NamedTuple):
    opcode: str
    modifiers: tuple[str, ...]
    operands: str
    predicated: bool

    @property
    def width(self) -> int:
        for part in self.modifiers:
            if part in _WIDTHS:
                return _WIDTHS[part]
            if vector := _VECTOR.fullmatch(part):  # as atomics state it
                return int(vector[1]) // 8 * int(vector[2])
        return 4


class Listing(NamedTuple):
    instructions: list[Instruction]
    labels: dict[str, int]  # the index of the instruction that follows each

    def families(self) -> dict[str, int]:
        opcodes = Counter(one.opcode for one in self.instructions)
        counts = {name: sum(opcodes[op] for op in members) for name, members in _FAMILIES.items()}
        return {name: count for name, count in counts.items() if count}

    def widths(self, *opcodes: str) -> dict[int, int]:
        counts = Counter(one.width for one in self.instructions if one.opcode in opcodes)
        return dict(sorted(counts.items()))

    def fp64(self) -> int:
        return sum(
            one.opcode in _FP64 or (one.opcode in _CONVERSIONS and "F64" in one.modifiers)
            for one in self.instructions
        )

    def copies_in_flight(self) -> bool | None:
        """Tell whether loops load ahead of the step that needs the data. None if none copies."""
        indices = list(enumerate(self.instructions))
        opcodes = {one.opcode for one in self.instructions}
        if not opcodes & {"LDGSTS", "UTMALDG"}:
            return None
        depths = self._loop_depths()
        if waits := [
            (depths[index], not one.operands.strip().endswith("0x0"))
            for index, one in indices
            if one.opcode == "DEPBAR" and depths[index] and "LDGSTS" in opcodes
        ]:
            return max(waits)[1]
        # A wait for TMA does not say what it leaves, but a pipeline is filled before its loop.
        loads = {depths[index] for index, one in indices if one.opcode == "UTMALDG"}
        specialised = "USETMAXREG" in opcodes  # so that some warps do nothing but load
        return specialised or len(loads) > 1 if any(loads) else None

    def spill_bytes(self) -> int:
        """Count the frame's bytes that are both stored and loaded at fixed offsets.

        That is how registers are spilled. A local array, such as the one in `sin`, is indexed.
        """
        return len(self._frame_bytes("STL") & self._frame_bytes("LDL"))

    def wgmma_waits(self) -> tuple[int, int]:
        """Count the waits, and those in a loop that leave no product in flight."""
        waits = {
            index: one.operands.strip().endswith("0x0")
            for index, one in enumerate(self.instructions)
            if one.opcode == "WARPGROUP" and "DEPBAR" in one.modifiers
        }
        depths = self._loop_depths() if waits else []
        return len(waits), sum(full and depths[index] > 0 for index, full in waits.items())

    def _frame_bytes(self, opcode: str) -> set[int]:
        touched: set[int] = set()
        for one in self.instructions:
            if one.opcode == opcode and (slot := _FRAME_SLOT.search(one.operands)):
                start = int(slot[1] or "0", 16)
                touched.update(range(start, start + one.width))
        return touched

    def _loop_depths(self) -> list[int]:
        """Count the loops around each instruction."""
        # A backward branch is not enough to go by: a barrier's retries sit at the kernel's end
        # and jump back into its body. So find the cycles of the control flow.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        size = len(self.instructions) + 1
        depths, edges = [0] * size, list(self._edges())
        while edges:
            sources, targets = zip(*edges, strict=True)
            graph = coo_array(([1] * len(edges), (sources, targets)), shape=(size, size))
            components = connected_components(graph, connection="strong")[1].tolist()
            sizes, heads = Counter(components), dict[int, int]()
            for index, component in enumerate(components):
                depths[index] += sizes[component] > 1
                heads.setdefault(component, index)
            # With no way back to the head of a loop, the cycles that remain are the loops in it.
            edges = [
                (source, target)
                for source, target in edges
                if components[source] == components[target] and target != heads[components[target]]
            ]
        return depths

    def _edges(self) -> Iterator[tuple[int, int]]:
        for index, one in enumerate(self.instructions):
            if one.opcode in ("BRA", "BRX", "BRXU", "JMP"):
                names = re.findall(r"\.L_\w+", one.operands)
                yield from ((index, self.labels[name]) for name in names if name in self.labels)
            # A branch's condition may also be an operand, as in `BRA.U UP0, ...`.
            always = not one.predicated and "," not in one.operands
            if not (always and one.opcode in ("BRA", "JMP", "EXIT", "RET")):
                yield index, index + 1


def parse(disassembly: str) -> dict[str, Listing]:
    """Split nvdisasm's output by function. Each holds the device functions that it calls."""
    _, *parts = _SECTION.split(disassembly)
    return {
        name: _listing(text.splitlines())
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _listing(lines: Sequence[str]) -> Listing:
    listing = Listing([], {})
    for line in lines:
        if found := _INSTRUCTION.match(line):
            opcode, *modifiers = found[2].split(".")
            if opcode != "NOP":  # padding
                instruction = Instruction(opcode, tuple(modifiers), found[3], bool(found[1]))
                listing.instructions.append(instruction)
        elif label := _LABEL.match(line):
            listing.labels[label[1]] = len(listing.instructions)
    return listing
