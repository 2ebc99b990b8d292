"""Compiles the kernels of a file that also has host code, with the CUDA toolkit's nvcc."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from perfsuite.gpu.compilation import CompileError, Cubin, OldCompilerError, Unit, first_error
from perfsuite.gpu.cuda_headers import in_package

_OPTIONS = (
    "--cubin",
    "--expt-relaxed-constexpr",  # as torch builds an extension
    "--extended-lambda",
    "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",  # a CPU build of torch lacks that header
)


def find() -> str | None:
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    folders = (*(f"{home}/bin" for home in homes), *os.get_exec_path())
    folders += tuple(map(str, in_package("nvidia", "cu*/bin")))
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def compile_unit(nvcc: str, unit: Unit, capability: int) -> Cubin:
    release = re.search(r"release (\d+\.\d+)", _run(nvcc, "--version").stdout)
    version = release[1] if release else "unknown"
    if release and f"sm_{capability}" not in _run(nvcc, "--list-gpu-code").stdout.split():
        raise OldCompilerError(
            f"nvcc {version} cannot compile for sm_{capability}, so install a newer CUDA toolkit"
        )
    of_torch = in_package("torch", "include") + in_package(
        "torch", "include/torch/csrc/api/include"
    )
    folders = (*unit.folders, *of_torch, Path(sysconfig.get_path("include")))
    with tempfile.TemporaryDirectory(prefix="perfsuite-") as scratch:
        # nvcc builds shell commands from its arguments, and splits them at commas. So the user's
        # folders go in as links with plain names, and the macros in the text.
        for index, folder in enumerate(folders):
            Path(scratch, str(index)).symlink_to(folder.absolute())
        macros = "".join(
            "#define {} {}\n".format(*(*define.split("=", 1), "1")) for define in unit.defines
        )
        Path(scratch, "unit.cu").write_text(f"{macros}#line 1\n{unit.text}", "utf-8")
        options = (*unit.options(capability), *_OPTIONS, *(f"-I{n}" for n in range(len(folders))))
        done = _run(nvcc, *options, "unit.cu", "-o", "unit.cubin", folder=scratch)
        if done.returncode:
            said = first_error(done.stdout).replace("unit.cu", unit.path.name, 1)
            raise CompileError(re.sub(r"^\d+/", "", said))
        return Cubin(Path(scratch, "unit.cubin").read_bytes(), "nvcc", version)


def _run(*command: str, folder: str | None = None) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
