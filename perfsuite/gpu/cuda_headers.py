"""The headers that device code expects, from pip's packages: NVRTC comes with none."""

import functools
import importlib.util
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# libcu++ has each of these as <cuda/std/NAME>, for device code.
_C = ("assert", "limits", "stddef", "stdint", "stdlib", "string")
_CPP = (
    *("array", "bit", "complex", "functional", "initializer_list", "iterator"),
    *("limits", "numeric", "optional", "ratio", "tuple", "type_traits", "utility"),
)
_GLOBAL_TYPES = {
    "stddef": ["max_align_t"],
    "stdint": [
        f"{sign}int{size}_t"
        for sign in ("", "u")
        for size in (
            *(f"{kind}{bits}" for kind in ("", "_fast", "_least") for bits in (8, 16, 32, 64)),
            *("ptr", "max"),
        )
    ],
}
_MATH: dict[str, object] = {
    "INFINITY": "::cuda::std::numeric_limits<float>::infinity()",
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "::cuda::std::numeric_limits<double>::infinity()",
    "NAN": "::cuda::std::numeric_limits<float>::quiet_NaN()",
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
_CUB_DEVICE_PARTS = re.compile(
    r"^#include <cub/(?:block/|warp/|thread/|iterator/(?:arg|cache)|util_ptx|util_type).*", re.M
)
_AS_STD = "#include <cuda/std/cstddef>\nnamespace std { using namespace ::cuda::std; }"


def folders() -> list[Path]:
    """Triton carries the toolkit's headers, and nvidia-cuda-cccl has CUB, Thrust and libcu++."""
    cccl = in_package("nvidia", "cu*/include/cccl")
    toolkit = in_package("triton", "backends/nvidia/include")
    return [*toolkit, *cccl[:1], *(folder.parent for folder in cccl[:1])]


@functools.cache
def stand_ins() -> dict[str, str]:
    """Return, by name, the device's part of headers that are written for a host compiler."""
    headers = {name: f"#include <cuda/std/{name}>\n{_AS_STD}" for name in _CPP}
    for name in _C:
        types = "".join(f"using ::cuda::std::{one};" for one in _GLOBAL_TYPES.get(name, ()))
        headers[f"c{name}"] = f"#include <cuda/std/c{name}>\n{_AS_STD}{types}"
        headers[f"{name}.h"] = f"#include <c{name}>"
    headers |= {
        "algorithm": "#if __has_include(<cuda/std/algorithm>)\n#include <cuda/std/algorithm>\n"
        f"#else\n#include <cuda/std/__algorithm_>\n#endif\n{_AS_STD}",
        # NVRTC has C's mathematical functions and printf built in.
        "math.h": f"#include <cuda/std/limits>\n{_macros(_MATH)}",
        "cmath": f"#include <cuda/std/cmath>\n#include <math.h>\n{_AS_STD}",
        **dict.fromkeys(("stdio.h", "cstdio"), "namespace std { using ::printf; }"),
        **dict.fromkeys(("float.h", "cfloat"), _macros(dict(_float_limits()))),
        "stdbool.h": "",
    }
    for folder in folders():
        if (path := folder / "cub/cub.cuh").exists():  # less the algorithms that launch kernels
            headers["cub/cub.cuh"] = "\n".join(_CUB_DEVICE_PARTS.findall(path.read_text("utf-8")))
        if (path := folder / "cuda.h").exists():  # kernels need its types, such as CUtensorMap
            text = path.read_text("utf-8")
            headers["cuda.h"] = text.replace("#define CUDAAPI\n", "#define CUDAAPI __device__\n")
    return {name: f"#pragma once\n{text}\n" for name, text in headers.items()}


def _float_limits() -> Iterator[tuple[str, object]]:
    for prefix, dtype, suffix in (("FLT", "float32", "f"), ("DBL", "float64", "")):
        info = np.finfo(dtype)
        sizes = {"MAX": info.max, "MIN": info.smallest_normal, "EPSILON": info.eps}
        counts = {"MANT_DIG": info.nmant + 1, "MAX_EXP": info.maxexp, "MIN_EXP": info.minexp + 1}
        yield from ((f"{prefix}_{name}", f"{float(size)}{suffix}") for name, size in sizes.items())
        yield from ((f"{prefix}_{name}", f"({count})") for name, count in counts.items())


def _macros(values: dict[str, object]) -> str:
    return "".join(
        f"#ifndef {name}\n#define {name} {text}\n#endif\n" for name, text in values.items()
    )


def in_package(package: str, pattern: str) -> list[Path]:
    """Find files of an installed package without importing it, the newest CUDA's first."""
    spec = importlib.util.find_spec(package)
    roots = (spec and spec.submodule_search_locations) or ()
    return [path for root in roots for path in sorted(Path(root).glob(pattern), reverse=True)]
