"""Makes a record of compiled code from a launcher, from CUDA C++ or from a built file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import triton
from msgspec.structs import replace

from perfsuite.codegen.launches import compile_launcher
from perfsuite.core.errors import FileError, InputError
from perfsuite.core.records import CodeRecord
from perfsuite.core.targets import TARGETS
from perfsuite.gpu import binary, cuda_source
from perfsuite.gpu.inputs import describe

Source = str | os.PathLike[str]


def of_launcher(
    blank: CodeRecord,
    fn: Callable[..., object],
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
) -> CodeRecord:
    record = replace(blank, inputs=describe(args, kwargs, placed=False))
    try:
        kernels, ruled_out, used_triton = compile_launcher(fn, args, kwargs, TARGETS[blank.device])
    except (cuda_source.CompileError, binary.UnreadableBinaryError) as error:
        return replace(record, fault=str(error))
    if not kernels:
        fault = "the launcher launched no Triton kernel, and torch's own are not compiled here"
        return replace(record, fault=fault)
    tool = ("triton", triton.__version__) if used_triton else ("nvrtc", cuda_source.nvrtc_version())
    return _compiled_by(replace(record, kernels=kernels, ruled_out=ruled_out), *tool)


def of_source(blank: CodeRecord, source: Source) -> CodeRecord:
    """`source` is the text itself, or the path of a file."""
    capability = TARGETS[blank.device].capability
    is_text = isinstance(source, str) and ("{" in source or not source.endswith((".cu", ".cuh")))
    try:
        if is_text:
            cubin = cuda_source.compile_text(str(source), Path("source.cu"), capability)
        else:
            cubin = cuda_source.compile_text(_read_source(Path(source)), Path(source), capability)
        kernels = tuple(binary.read_cubin(cubin, capability))
    except (cuda_source.CompileError, binary.UnreadableBinaryError) as error:
        return replace(blank, fault=str(error))
    if not kernels:
        return replace(blank, fault="the source defines no kernel; instantiate a template one")
    return _compiled_by(replace(blank, kernels=kernels), "nvrtc", cuda_source.nvrtc_version())


def of_built_file(blank: CodeRecord, path: Path, target: str | None) -> list[CodeRecord]:
    """Return one record for each architecture in the file, or for `target` alone."""
    if not path.is_file():
        raise FileError(f"Cannot inspect {path}: there is no such file.")
    records: dict[str, CodeRecord] = {}
    try:
        cubins = binary.extract_cubins(path)
        for capability, cubin in sorted(cubins, key=lambda pair: pair[0]):
            name = f"sm_{capability}"
            if target in (None, name) and (kernels := binary.read_cubin(cubin, capability)):
                so_far = records.get(name, replace(blank, device=name, compiler="prebuilt"))
                records[name] = replace(so_far, kernels=(*so_far.kernels, *kernels))
    except binary.UnreadableBinaryError as error:
        raise FileError(f"Cannot inspect {path}: {error}.") from None
    if not records:
        which = f"machine code for {target}" if target else "machine code for a GPU"
        raise InputError(f"{path} holds no kernel's {which}.")
    return list(records.values())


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
