"""Reads the facts of compiled kernels, with the disassembler that comes with Triton."""

import functools
import hashlib
import re
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from perfsuite.gpu import sass
from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.occupancy import occupancy
from perfsuite.model.code import Code

# For a kernel that states no launch bounds, and whose launch is not seen.
ASSUMED_THREADS = 256

_MAX_SETTING = 40
_ELF_RELOCATABLE = b"\x01\x00"
_RESOURCES = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+|UNKNOWN) SHARED:(\d+)")
_BOUNDS = re.compile(r"EIATTR_(?:MAX_THREADS|REQNTID)\s+Format:.*\s+Value:\s*(\w+) (\w+) (\w+)")
_ENTRY = re.compile(r"\.other\s+([^,\s]+),.*STO_CUDA_ENTRY")
_DOT = re.compile(r"tt\.dot(?:_scaled)? .*")
_FP8_TENSOR = r"tensor<[\dx]+f8E\w+[^>]*>"
_FP8_DOT = re.compile(rf"tt\.dot(_scaled)? .* : {_FP8_TENSOR}[^*]*\* {_FP8_TENSOR}")


class UnreadableBinaryError(Exception):
    """The tools cannot decode it, as when it is for an architecture newer than they are."""


def triton_code(compiled: Any, capability: int) -> Code:
    """Describe one of Triton's `CompiledKernel`s."""
    metadata = compiled.metadata
    kernels = read_cubin(compiled.asm["cubin"], capability)
    code = next(kernel for kernel in kernels if kernel.name == metadata.name)
    dots = [bool(_FP8_DOT.match(dot)) for dot in _DOT.findall(compiled.asm.get("ttir", ""))]
    products = sum(code.families.get(family, 0) for family in ("mma_sync", "wgmma", "tcgen05"))
    in_fp8 = code.families.get("fp8", 0)
    widened = (
        "fp8" in architecture(capability).features
        and any(dots)
        and (not in_fp8 or (all(dots) and in_fp8 < products))
    )
    # Triton's shared memory is dynamic, so the binary does not hold its size.
    launched = as_launched(code, capability, 32 * metadata.num_warps, metadata.shared)
    columns = getattr(metadata, "tmem_size", None) or 0
    return replace(launched, fp8_widened=widened, tensor_columns=columns)


def triton_settings(compiled: Any) -> dict[str, str]:
    """List what a `CompiledKernel` was compiled with: its warps, stages and plain constexprs."""
    source, metadata = compiled.src, compiled.metadata
    settings = {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages}
    for parameter in source.fn.params:
        if parameter.is_constexpr:
            value = source.constants.get((parameter.num,))
            settings[parameter.name] = getattr(value, "value", value)
    return {
        name: str(value)[:_MAX_SETTING]
        for name, value in settings.items()
        if isinstance(value, int | float | str)
    }


def as_launched(code: Code, capability: int, threads: int, dynamic_bytes: int = 0) -> Code:
    shared_bytes = code.shared_bytes + dynamic_bytes
    limits = architecture(capability).limits
    resident = occupancy(limits, threads, code.registers, shared_bytes)
    return replace(
        code,
        threads=threads,
        shared_bytes=shared_bytes,
        blocks_per_sm=resident.blocks,
        occupancy=round(resident.fraction, 4),
        limited_by=resident.limited_by,
    )


def read_cubin(cubin: bytes, capability: int) -> list[Code]:
    """Describe each kernel of a cubin. Disassembly is slow, so the result is kept on disk."""
    from triton import knobs

    digest = hashlib.sha256(_reader_digest() + cubin).hexdigest()
    cached = Path(knobs.cache.dir, "perfsuite", f"{digest}.json")
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=list[Code])
    kernels = _disassemble(cubin, capability)
    with suppress(OSError):  # a cache that cannot be written only costs time
        cached.parent.mkdir(parents=True, exist_ok=True)
        draft = cached.with_name(uuid.uuid4().hex)
        draft.write_bytes(msgspec.json.encode(kernels))
        draft.replace(cached)
    return kernels


def extract_cubins(path: Path) -> list[tuple[int, bytes]]:
    """Return each cubin in a cubin, fatbin, object, library or program, with its capability."""
    with tempfile.TemporaryDirectory(prefix="perfsuite-") as folder:
        _tool("cuobjdump", "--extract-elf", "all", path.absolute(), folder=folder)
        return [
            (int(found[1]), file.read_bytes())
            for file in sorted(Path(folder).iterdir())
            if (found := re.search(r"sm_(\d+)[a-z]?\.cubin$", file.name))
        ]


def _disassemble(cubin: bytes, capability: int) -> list[Code]:
    with tempfile.NamedTemporaryFile(prefix="perfsuite-", suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        resources = _RESOURCES.findall(_tool("cuobjdump", "--dump-resource-usage", file.name))
        if not resources:
            return []
        bounds = _launch_bounds(_tool("cuobjdump", "--dump-elf", file.name))
        disassembly = _tool("nvdisasm", "--print-code", "--no-dataflow", file.name)
    listings, entries = sass.parse(disassembly), set(_ENTRY.findall(disassembly))
    limits = architecture(capability).limits
    # From sm_90 on, a linked kernel's static size includes what the system reserves.
    linked = cubin[16:18] != _ELF_RELOCATABLE
    reserve = limits.reserved_shared_bytes if capability >= 90 and linked else 0
    kernels = []
    for name, registers, stack, shared in sorted(resources):
        listing = listings.get(name)
        if listing is None or not listing.instructions:
            raise UnreadableBinaryError(f"nvdisasm shows no code for {name}")
        if name not in entries:  # a device function, compiled apart
            continue
        waits, loop_waits = listing.wgmma_waits()
        code = Code(
            name=name,
            threads=0,
            registers=int(registers),
            spill_bytes=listing.spill_bytes(),
            stack_bytes=int(stack) if stack.isdigit() else 0,  # recursion makes it unknown
            shared_bytes=max(int(shared) - reserve, 0),
            shared_limit=limits.block_shared_bytes,
            blocks_per_sm=0,
            occupancy=0,
            limited_by="",
            instructions=len(listing.instructions),
            families=listing.families(),
            loads=listing.widths("LDG", "LDGSTS"),
            stores=listing.widths("STG"),
            wgmma_waits=waits,
            wgmma_loop_waits=loop_waits,
            fp64=listing.fp64(),
            atomics=listing.widths("ATOMG", "REDG", "RED", "ATOM"),
            copies_in_flight=listing.copies_in_flight(),
        )
        kernels.append(as_launched(code, capability, bounds.get(name, ASSUMED_THREADS)))
    return kernels


def _launch_bounds(dump: str) -> dict[str, int]:
    bounds = {}
    for section in re.split(r"^(?=\.\S+\s*$)", dump, flags=re.MULTILINE):
        if section.startswith(".nv.info.") and (found := _BOUNDS.search(section)):
            x, y, z = (int(size, 16) for size in found.groups())
            bounds[section.split()[0].removeprefix(".nv.info.")] = x * y * z
    return bounds


def _tool(name: str, *arguments: str | Path, folder: str | None = None) -> str:
    from triton import knobs

    command = [getattr(knobs.nvidia, name).path, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UnreadableBinaryError(" ".join(done.stderr.split()) or f"{name} failed")
    return done.stdout


@functools.cache
def _reader_digest() -> bytes:
    """Identify the code that turns a cubin into facts, so that a change to it drops the cache."""
    package = Path(__file__).parents[1]
    names = ("gpu/binary", "gpu/sass", "hardware/architectures", "hardware/occupancy", "model/code")
    return hashlib.sha256(
        b"".join((package / f"{name}.py").read_bytes() for name in names)
    ).digest()
