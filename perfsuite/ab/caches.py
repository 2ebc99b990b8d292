"""Keeps each side's compiled kernels from the other, and each process's tuning from the next."""

import shutil
from pathlib import Path

# Triton's host code, which takes a second to build and is kept by all of its text.
_STUBS = ("cuda_utils*.so", "__triton_launcher*.so")
# What autotuners chose as kernels ran.
_CHOICES = ("triton/*/*.autotune.json", "inductor/*/*.best_config", "inductor/*/*.picked_kernel")
# What Inductor timed as it compiled. The choices that it made by these are in its compiled graphs.
# So are the binaries that it picked for a C++ wrapper.
_COMPILE_TIMINGS = ("inductor/cache/*", "inductor/*/*.kernel_perf", "inductor/*/*.cubin")


def cache_variables(folder: Path) -> dict[str, str]:
    """Return the variables that lead a process to its side's folder.

    Triton's key leaves out a constant that a kernel reads as `module.NAME`, so a shared cache
    would hand one side the other's binary.
    """
    return {
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        # A bundle may hold only the configuration that won. The binaries are in Triton's cache.
        "TORCHINDUCTOR_BUNDLE_TRITON_INTO_FX_GRAPH_CACHE": "0",
    }


def prepare_caches(folder: Path) -> None:
    """Ready one side's folder, which lies beside the others', for its next process."""
    for stub in _matching(folder.parent, *(f"*/triton/*/{name}" for name in _STUBS)):
        if not (copy := folder / "triton" / stub.parent.name / stub.name).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(stub, copy)
    # One poor choice, if it were kept, would seem to be confirmed by every later process.
    if _matching(folder, *_COMPILE_TIMINGS):
        shutil.rmtree(folder / "inductor")
        (folder / "inductor").mkdir()
    for choice in _matching(folder, *_CHOICES):
        choice.unlink()


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern)]
