"""Keeps each side's compiled kernels from the other, and each process's tuning from the next."""

import shutil
import tempfile
from pathlib import Path

# Triton's host code, which takes a second to build and is kept by all of its text.
_STUBS = ("cuda_utils*.so", "__triton_launcher*.so")


def fresh_caches(folder: Path) -> dict[str, str]:
    """Ready one side's folder, which lies beside the others', and return a process's variables.

    Triton's key leaves out a constant that a kernel reads as `module.NAME`, so a shared cache
    would hand one side the other's binary.
    """
    triton = folder / "triton"
    triton.mkdir(parents=True, exist_ok=True)
    for stub in [one for name in _STUBS for one in folder.parent.glob(f"*/triton/*/{name}")]:
        if not (copy := triton / stub.parent.name / stub.name).exists():
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(stub, copy)
    # One poor choice, if it were kept, would seem to be confirmed by every later process.
    for choice in list(triton.glob("*/*.autotune.json")):
        choice.unlink()
    return {
        "TRITON_CACHE_DIR": str(triton),
        "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(prefix="inductor-", dir=folder),
    }
