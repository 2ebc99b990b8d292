"""Makes a record of compiled code from a launcher, from CUDA C++ or from a built file."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import triton
from msgspec.structs import replace

from perfsuite.codegen.launches import compile_launcher
from perfsuite.errors import FileError, InputError
from perfsuite.gpu import binary, cuda_source, nvrtc
from perfsuite.gpu.compilation import Unit
from perfsuite.gpu.inputs import describe
from perfsuite.hardware.targets import TARGETS
from perfsuite.model.records import CodeRecord

Source = str | os.PathLike[str]


def of_launcher(
    blank: CodeRecord,
    fn: Callable[..., object],
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    launched_on: Sequence[int] = (),
) -> CodeRecord:
    record = replace(blank, inputs=describe(args, kwargs, placed=False))
    try:
        compiled = compile_launcher(fn, args, kwargs, TARGETS[blank.device], launched_on)
    except (cuda_source.CompileError, binary.UnreadableBinaryError) as error:
        return replace(record, fault=str(error))
    kernels, ruled_out, used_triton, operators = compiled
    if not kernels:
        fault = "the launcher launched no Triton kernel, and torch's own are not compiled here"
        return replace(record, fault=fault)
    capability = TARGETS[blank.device].capability
    tool = (
        ("triton", triton.__version__) if used_triton else ("nvrtc", nvrtc.version_for(capability))
    )
    record = replace(record, kernels=kernels, ruled_out=ruled_out, operators=operators)
    return _compiled_by(record, *tool)


def of_source(
    blank: CodeRecord,
    source: Source,
    include_dirs: tuple[Path, ...] = (),
    defines: tuple[str, ...] = (),
) -> CodeRecord:
    """`source` is the text itself, or the path of a file."""
    capability = TARGETS[blank.device].capability
    is_text = isinstance(source, str) and ("{" in source or not source.endswith((".cu", ".cuh")))
    path = Path("source.cu" if is_text else source)
    unit = Unit(str(source) if is_text else _read_source(path), path, include_dirs, defines)
    try:
        cubin = cuda_source.compile_unit(unit, capability)
        kernels = tuple(binary.read_cubin(cubin.data, capability))
    except (cuda_source.CompileError, binary.UnreadableBinaryError) as error:
        return replace(blank, fault=str(error))
    if not kernels:
        return replace(blank, fault="the source defines no kernel; instantiate a template one")
    if cubin.tool == "nvcc":
        kernels = tuple(replace(one, name=_without_file_hash(one.name)) for one in kernels)
    return _compiled_by(replace(blank, kernels=kernels), cubin.tool, cubin.version)


def of_built_file(blank: CodeRecord, path: Path, target: str | None) -> list[CodeRecord]:
    """Return one record for each architecture in the file, or for `target` alone.

    One that the disassembler cannot decode has a fault, and no kernels.
    """
    if not path.is_file():
        raise FileError(f"Cannot inspect {path}: there is no such file.")
    try:
        cubins = binary.extract_cubins(path)
    except binary.UnreadableBinaryError as error:
        raise FileError(f"Cannot inspect {path}: {error}.") from None
    records = []
    for capability in sorted({one for one, _ in cubins if target in (None, f"sm_{one}")}):
        record = replace(blank, device=f"sm_{capability}", compiler="prebuilt")
        own = (binary.read_cubin(data, one) for one, data in cubins if one == capability)
        try:
            if kernels := tuple(chain.from_iterable(own)):
                records.append(replace(record, kernels=kernels))
        except binary.UnreadableBinaryError as error:
            records.append(replace(record, fault=str(error)))
    if not records:
        which = f"machine code for {target}" if target else "machine code for a GPU"
        raise InputError(f"{path} holds no kernel's {which}.")
    if all(record.fault for record in records):
        raise FileError(f"Cannot inspect {path}: {records[0].fault}.")
    return records


def _without_file_hash(name: str) -> str:
    """nvcc names an anonymous namespace after the path that it compiles, which is temporary."""
    found = re.search(r"(\d+)_GLOBAL__N__", name)
    if found is None:
        return name
    return f"{name[: found.start()]}12_GLOBAL__N_1{name[found.end(1) + int(found[1]) :]}"


def _read_source(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if wide else "utf-8-sig", "replace")


def _compiled_by(record: CodeRecord, tool: str, version: str) -> CodeRecord:
    minor = ".".join(version.split(".")[:2])
    return replace(record, compiler=f"{tool} {minor}", versions={tool: version})
