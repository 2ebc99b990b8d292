"""The wording of a cause."""

from collections.abc import Callable
from typing import Any

from perfsuite.model.counters import short_count, whole_percent
from perfsuite.model.reasons import Cause
from perfsuite.model.verdicts import Judgement
from perfsuite.report import step_causes
from perfsuite.units import byte_size, figure, percent

_Show = Callable[[Any], str]
_FIXED = {
    "nothing": "nothing else that is recorded changed",
    "only_driver": "only the driver differs",
    "only_versions": "only the versions differ",
    "peak": "the shapes on both sides of the fast one are slow, which suggests alignment",
    "pit": "the shapes on both sides of the slow one are fast",
}
# For "<label> <old> → <new>", by kind or by a counter's name. Any other is its own label.
_LABELS: dict[str, tuple[str, _Show]] = {
    "inputs": ("inputs", "({})".format),
    "output_dtypes": ("output dtype", str),
    "syncs": ("host syncs", str),
    "python_calls": ("Python calls", str),
    "peak_memory": ("peak memory", byte_size),
    "spills": ("spills", byte_size),
    "shared_memory": ("shared memory", byte_size),
    "occupancy": ("occupancy", percent),
    "loads": ("global loads", str),
    "stores": ("global stores", str),
    "loop_waits": ("full WGMMA waits in a loop", str),
    "waits": ("WGMMA waits", str),
    "bytes_in_flight": ("loads in flight on the GPU, at most", byte_size),
    "fp64": ("fp64 instructions", str),
    "atomics": ("global atomics", str),
    "stack": ("stack bytes", str),
    "gpu": ("GPU", str),
    "clock": ("clock", "{:.0f}".format),
    "procedure": ("perfsuite's timing procedure", str),
}
_COUNTERS: dict[str, tuple[str, _Show]] = {
    "dram_bytes": ("DRAM traffic", byte_size),
    "l2_bytes": ("L2 traffic", byte_size),
    "local_bytes": ("local-memory traffic", byte_size),
    "bank_conflicts": ("bank conflicts", short_count),
    "bytes_per_sector": ("bytes a sector", figure),
    "l2_hit_rate": ("L2 hit rate", whole_percent),
    "l1_hit_rate": ("L1 hit rate", whole_percent),
    "occupancy": ("achieved occupancy", whole_percent),
}


def cause_texts(judgement: Judgement) -> list[str]:
    return list(map(cause_text, judgement.causes))


def cause_text(cause: Cause) -> str:
    if cause.kind in step_causes.KINDS:
        return step_causes.text(cause)
    where = f" in {cause.kernel}" if cause.kernel else ""
    source = ", by its compile case" if cause.from_compile_case else ""
    return (cause.text or _FIXED.get(cause.kind) or _change(cause)) + where + source


def control_text(name: str, ratio: float) -> str:
    return f"the {name} control is {percent(abs(ratio - 1))} {'slower' if ratio > 1 else 'faster'}"


def _change(cause: Cause) -> str:
    old: Any = cause.old
    new: Any = cause.new
    match cause.kind:
        case "control":
            return control_text(cause.name, new)
        case "kernel" if old is None or new is None:
            return f"kernel {old} gone" if new is None else f"kernel {new} added"
        case "syncs" if new > old:
            return f"new host sync: {old} → {new}"
        case "compile_error":
            return f"{cause.name} no longer compiles: {new}"
        case "fp8_widened":
            return f"FP8 {'runs' if new else 'no longer runs'} on 16-bit instructions"
        case "copies_in_flight":
            return f"the pipeline {'now' if new else 'no longer'} keeps copies in flight"
        case "configurations":
            sides = (old and f"lost {old}", new and f"gained {new}")
            return f"the autotuner of {cause.name} {' and '.join(filter(None, sides))}"
        case "operator":
            return f"calls of torch's {cause.name} {old} → {new}"
        case "lost_family" | "gained_family":
            return f"{cause.kind.removesuffix('_family')} {cause.name} ({old} → {new} instructions)"
        case "family_count":
            return f"{cause.name} instructions {old} → {new}"
    labels, key = (_COUNTERS, cause.name) if cause.kind == "counter" else (_LABELS, cause.kind)
    label, show = labels.get(key, (cause.name or cause.kind, str))
    if show is byte_size and show(old) == show(new):
        show = "{:,.0f} B".format
    return f"{label} {show(old)} → {show(new)}{_suffix(cause)}"


def _suffix(cause: Cause) -> str:
    counts = cause.counts
    if cause.kind == "clock":
        return " MHz"
    if cause.kind == "occupancy":
        blocks = f"{counts.get('old_blocks')} → {counts.get('new_blocks')}"
        return f" (blocks per SM {blocks}, limited by {cause.name})"
    return f", past the limit of {byte_size(counts['limit'])}" if "limit" in counts else ""
