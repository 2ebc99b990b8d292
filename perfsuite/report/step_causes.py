"""The wording of the causes that lie in a part of a call: a kernel, the host, an autotuner."""

from typing import Any

from perfsuite.model.reasons import Cause
from perfsuite.units import counted, figure, microseconds

KINDS = (
    "kernel_time",
    "host_time",
    "host_time_other_cpu",
    "input_values",
    "choice",
    "baseline_choice",
)
_BINARY = {0: ", its binary unchanged", 1: ", its binary changed"}
_OLD_CHOICE = {
    "as_fast": "is still on offer and no slower than it was",
    "slower": "is itself slower now",
    "unclear": "may be slower now",
    "withdrawn": "is no longer on offer",
    "failed": "no longer runs",
}


def text(cause: Cause) -> str:
    old: Any = cause.old
    new: Any = cause.new
    match cause.kind:
        case "kernel_time":
            return _of_kernel(cause, old, new)
        case "input_values":
            return f"values of {cause.name}: {old} → {new}"
        case "choice":
            return f"an autotuner chose otherwise for {counted(new, 'kernel')}"
        case "baseline_choice":
            ours, theirs = (
                f" ({microseconds(us)})" if isinstance(us, float) else "" for us in (new, old)
            )
            state = _OLD_CHOICE.get(cause.name, cause.name)
            return f"an autotuner chose otherwise{ours}, and the baseline's choice {state}{theirs}"
    where = " on another model of CPU" if cause.kind == "host_time_other_cpu" else ""
    return f"host time {figure(old)} → {microseconds(new)}{where}"


def _of_kernel(cause: Cause, old_us: float, new_us: float) -> str:
    was, now = cause.counts.get("old_count", 0), cause.counts.get("new_count", 0)
    if not (was and now):
        launches = f"×{was or now}, {'new' if now else 'gone'}"
    elif was != now:
        launches = f"×{was} → ×{now}, {figure(old_us)} → {microseconds(new_us)}"
    else:
        launches = f"{figure(old_us / was)} → {microseconds(new_us / now)}"
        launches = f"×{now}, {launches} each" if now > 1 else launches
    change = f"{'+' if new_us >= old_us else '-'}{microseconds(abs(new_us - old_us))}"
    origin = f"{cause.name} ({cause.op})" if cause.name and cause.op else cause.name or cause.op
    binary = _BINARY.get(cause.counts.get("binary_changed", -1), "")
    return f"{change} in {cause.kernel} ({launches}){origin and ', from ' + origin}{binary}"
