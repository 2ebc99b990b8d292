"""Why a case got its verdict, and what changed beside its time. `report/` words both."""

from typing import Literal

import msgspec

from perfsuite.schema import Plain, Positive

ReasonCode = Literal[
    # invalid
    "fault",
    "nothing_timed",
    "under_floor",
    # new
    "no_baseline",
    "not_comparable",
    "only_in_new",
    "maybe_renamed",
    "other_models",
    # same
    "unchanged",
    "same_measurement",
    "slow_machine",
    "busy_host",
    "unproven",
    "other_choice",
    "code_unchanged",
    # changed
    "changed_code",
    # faster
    "faster",
    "better_code",
    # slower
    "slower",
    "slower_kernel",
    "slower_host",
    "added_cost",
    "under_min_share",
    "missed_speedup",
    "worse_code",
    "cannot_launch",
    "no_fp8_units",
    # inconclusive
    "disturbed",
    "timer_fallback",
    "one_round",
    "too_noisy",
    "machine_may_explain",
    "machine_may_hide",
    "choice_may_explain",
    "coarser_output",
    "plainer_inputs",
    "near_min_share",
    "near_speedup",
    "old_invalid",
    "old_disturbed",
    "old_busy_host",
    "old_timer_fallback",
    # A run file of format 1 has a sentence and no code.
    "unknown",
]

CauseKind = Literal[
    # The call.
    "method",
    "inputs",
    "input_values",
    "kernel_time",
    "host_time",
    "host_time_other_cpu",
    "python_calls",
    "choice",
    "baseline_choice",
    "output_dtypes",
    "syncs",
    "launches",
    "peak_memory",
    "kernel",
    "setting",
    "block",
    "grid",
    "counter",
    # Its compiled code.
    "compile_error",
    "spills",
    "shared_memory",
    "occupancy",
    "lost_family",
    "gained_family",
    "family_count",
    "fp8_widened",
    "loads",
    "stores",
    "loop_waits",
    "waits",
    "registers",
    "threads",
    "stack",
    "instructions",
    "fp64",
    "atomics",
    "copies_in_flight",
    "bytes_in_flight",
    "configurations",
    "operator",
    # The machine and the software around it.
    "device",
    "gpu",
    "control",
    "clock",
    "version",
    "procedure",
    # The shapes around a cliff.
    "peak",
    "pit",
    # What did not change.
    "nothing",
    "only_driver",
    "only_versions",
    # As for a reason.
    "unknown",
]
ALL_ELSE_EQUAL = ("nothing", "only_driver", "only_versions")

BY_QUIET_ROUNDS = ("busy_host", "old_busy_host")
SLOWER_TIMES = ("slower", "slower_kernel", "slower_host")
# What came of timing the autotuner's choice in the baseline again.
ChoiceFinding = Literal["as_fast", "slower", "unclear", "withdrawn", "failed"]

# An unclear difference is material, but may as well be a gain as a loss.
Effect = Literal["worse", "better", "unclear"]
Value = int | float | str | None

_OF_SHARE, _OF_SPEEDUP = ("share", "min_share", "time_us"), ("factor", "time_us", "other_us")
_FIGURES = {
    "under_min_share": _OF_SHARE,
    "near_min_share": _OF_SHARE,
    "missed_speedup": _OF_SPEEDUP,
    "near_speedup": _OF_SPEEDUP,
    **dict.fromkeys(BY_QUIET_ROUNDS, ("time_us", "other_us")),
}
_NUMERIC = ("syncs", "peak_memory", "counter", "spills", "shared_memory", "occupancy", "clock")
TIMES_OF_PARTS = ("kernel_time", "host_time", "host_time_other_cpu")


class Reason(Plain, frozen=True):
    code: ReasonCode
    subject: str = ""  # what it is about, such as a control, a fault or another case
    figures: dict[str, Positive] = msgspec.field(default_factory=dict)
    names: dict[str, str] = msgspec.field(default_factory=dict)
    text: str = ""  # the wording that a run file of format 1 stored

    def __post_init__(self) -> None:
        if not self.text and (missing := set(_FIGURES.get(self.code, ())) - self.figures.keys()):
            raise ValueError(f"The reason {self.code} lacks {', '.join(sorted(missing))}")


class Cause(Plain, frozen=True):
    """One difference between the two sides."""

    kind: CauseKind
    old: Value = None
    new: Value = None
    name: str = ""  # which one of its kind, such as a setting, a control or a library
    kernel: str = ""  # where the call has several
    effect: Effect | None = None  # where it decides the verdict
    counts: dict[str, int] = msgspec.field(default_factory=dict)  # further figures
    from_compile_case: bool = False
    text: str = ""  # as for a reason
    op: str = ""  # the operator that launched the kernel

    def __post_init__(self) -> None:
        numbers = all(isinstance(value, int | float) for value in (self.old, self.new))
        if self.kind in (*_NUMERIC, *TIMES_OF_PARTS, "control", "bytes_in_flight") and not numbers:
            raise ValueError(f"The cause {self.kind} needs an old and a new number")
