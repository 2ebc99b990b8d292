"""What changed beside the time."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from perfsuite.judge.code_evidence import ranked_differences
from perfsuite.judge.matching import pair_most_alike
from perfsuite.model.arithmetic import Arithmetic
from perfsuite.model.counters import counter_changes
from perfsuite.model.reasons import Cause, CauseKind, Value
from perfsuite.model.records import Facts, Kernel, Record
from perfsuite.model.steps import InputValues
from perfsuite.units import first_few

# The least changes that are named: a healthy machine moves by less.
_CLOCK_CHANGE, _CONTROL_CHANGE, _CPU_CHANGE = 0.05, 0.03, 0.1
_MEMORY_CHANGE, _MEMORY_SLACK_BYTES = 0.1, 2**20
_VALUES_CHANGE = 0.15  # of an input's values, whose shares are rounded to tenths
_MANTISSA_BITS = {
    "float64": 52,
    "complex128": 52,
    "float32": 23,
    "complex64": 23,
    "float16": 10,
    "complex32": 10,
    "bfloat16": 7,
}


class Causes(NamedTuple):
    """The differences from the old side, the most telling first."""

    call: list[Cause]
    machine: list[Cause]
    versions: list[Cause]

    def listed(self) -> tuple[Cause, ...]:
        return *self.call, *self.machine, *self.versions

    def of_change(self) -> tuple[Cause, ...]:
        """List them for a changed time, when what did not change matters too."""
        others = [cause for cause in self.machine if cause.kind in ("device", "procedure")]
        if self.versions and not (self.call or others):
            driver = all(cause.name == "driver" for cause in self.versions)
            return *self.listed(), Cause("only_driver" if driver else "only_versions")
        return self.listed() or (Cause("nothing"),)


def key_changes(old: Record, new: Record) -> list[Cause]:
    """List the differences that keep two times from being compared."""
    was, now = asdict(old.method), asdict(new.method)
    method = [Cause("method", str(was[k]), str(now[k]), k) for k in was if was[k] != now[k]]
    return method + _change("inputs", old.inputs, new.inputs)


def call_changes(old_record: Record, new_record: Record) -> list[Cause]:
    old, new = old_record.facts, new_record.facts
    found = [
        *value_changes(old, new),
        *_dtype_change(old, new),
        *_change("syncs", old.syncs, new.syncs),
        *_change("launches", old.launches, new.launches),
        *_kernel_changes(old.kernels, new.kernels),
    ]
    if _memory_grew(old, new) or _memory_grew(new, old):
        found += _change("peak_memory", old.peak_memory_bytes, new.peak_memory_bytes)
    if old.counters and new.counters:
        found += counter_changes(old.counters, new.counters)
    return [cause for place, cause in enumerate(found) if cause not in found[:place]]


def machine_changes(
    old: Record,
    new: Record,
    control_ratios: dict[str, float],
    clocks_mhz: tuple[float, float] | None,
    figures: Arithmetic,
) -> list[Cause]:
    """A control is named if it moved the same way as the case, or may hide a slowdown."""
    estimate = figures.difference.estimate
    hiding = figures.slower_above < min(estimate, figures.threshold)
    found = _change("device", old.device, new.device)
    for name, ratio in control_ratios.items():
        moved = abs(ratio - 1) > (_CPU_CHANGE if name == "CPU" else _CONTROL_CHANGE)
        if moved and (math.log(ratio) * estimate > 0 or hiding):
            found.append(Cause("control", 1, ratio, name))
    if clocks_mhz and abs(clocks_mhz[1] / clocks_mhz[0] - 1) > _CLOCK_CHANGE:
        found.append(Cause("clock", *clocks_mhz))
    return found + _change("procedure", old.procedure, new.procedure)


def version_changes(old: Record, new: Record) -> list[Cause]:
    return [
        cause
        for name, version in sorted(new.versions.items())
        for cause in _change("version", old.versions.get(name), version, name=name)
    ]


def added_costs(old: Facts, new: Facts, *, faster: bool) -> list[Cause]:
    """List what a call now costs that the time of its kernels does not show.

    More launches are allowed when they made it faster, as splitting a reduction can.
    """
    found: list[Cause] = []
    if _grew(old.syncs, new.syncs):
        found += _change("syncs", old.syncs, new.syncs)
    if _grew(old.launches, new.launches) and not faster:
        found += _change("launches", old.launches, new.launches)
    if _memory_grew(old, new):
        found += _change("peak_memory", old.peak_memory_bytes, new.peak_memory_bytes)
    return [replace(cause, effect="worse") for cause in found]


def coarser_output(old: Facts, new: Facts) -> list[Cause]:
    """Name the change of dtypes, if some output now keeps fewer digits."""
    before, after = ([*map(_mantissa_bits, one.output_dtypes)] for one in (old, new))
    if before and after and len(before) != len(after):  # outputs cannot be paired
        before, after = [min(before)], [min(after)]
    coarser = any(now < was for was, now in zip(before, after, strict=False))
    return [replace(cause, effect="worse") for cause in _dtype_change(old, new) if coarser]


def python_call_changes(old: Facts, new: Facts) -> list[Cause]:
    return _change("python_calls", old.python_calls, new.python_calls)


def value_changes(old: Facts, new: Facts) -> list[Cause]:
    """Name the inputs that became zeros, constant or not finite, or stopped being so."""
    return [
        Cause("input_values", _described(was), _described(now), name)
        for name, now in new.input_values.items()
        if (was := old.input_values.get(name)) and (_is_plainer(was, now) or _is_plainer(now, was))
    ]


def plainer_inputs(old: Facts, new: Facts) -> list[Cause]:
    """List the changes of the inputs' values on which a GPU draws less power, and runs faster."""
    return [
        replace(cause, effect="worse")
        for cause in value_changes(old, new)
        if _is_plainer(old.input_values[cause.name], new.input_values[cause.name])
    ]


def _is_plainer(old: InputValues, new: InputValues) -> bool:
    more = max(new.zeros - old.zeros, new.not_finite - old.not_finite)
    return more > _VALUES_CHANGE or new.constant > old.constant


def _described(values: InputValues) -> str:
    if max(values.zeros, values.not_finite) <= _VALUES_CHANGE:
        return "constant" if values.constant else "varied"
    share, what = max((values.zeros, "zeros"), (values.not_finite, "not finite"))
    return f"{share:.0%} {what}"


def _mantissa_bits(dtype: str) -> float:
    stated = re.search(r"_e\d+m(\d+)", dtype)  # as in float8_e4m3fn
    return int(stated[1]) if stated else _MANTISSA_BITS.get(dtype, math.inf)


def _dtype_change(old: Facts, new: Facts) -> list[Cause]:
    was, now = (", ".join(one.output_dtypes) or None for one in (old, new))
    return _change("output_dtypes", was, now)


def _grew(old: float | None, new: float | None) -> bool:
    return old is not None and new is not None and new > old


def _memory_grew(old: Facts, new: Facts) -> bool:
    before = old.peak_memory_bytes
    if before is None:
        return False
    return _grew(before + max(before * _MEMORY_CHANGE, _MEMORY_SLACK_BYTES), new.peak_memory_bytes)


def _change(kind: CauseKind, old: Value, new: Value, **fields: Any) -> list[Cause]:
    return [] if old is None or new is None or old == new else [Cause(kind, old, new, **fields)]


def _kernel_changes(old: tuple[Kernel, ...], new: tuple[Kernel, ...]) -> Iterator[Cause]:
    # This runs after every batch, nearly always on unchanged kernels, and pairing is quadratic.
    if not old or not new or old == new:
        return
    # Of a small kernel, a baseline keeps only the name.
    bare = {one.name for one in (*old, *new) if one == Kernel(one.name, one.count)}
    old, new = (_without_detail(side, bare) for side in (old, new))
    # Specialisations of one kernel share a name.
    pairs, gone, added = pair_most_alike(old, new, _distance)
    if gone or added:
        yield Cause("kernel", _names(gone, beside=new), _names(added, beside=old))
    for was, now in pairs:
        where = now.name if len(new) > 1 else ""
        yield from (replace(cause, kernel=where) for cause in _differences(was, now))


def _without_detail(kernels: tuple[Kernel, ...], names: set[str]) -> tuple[Kernel, ...]:
    bare = dict.fromkeys(one.name for one in kernels if one.name in names)
    return *(one for one in kernels if one.name not in names), *map(Kernel, bare)


def _names(kernels: list[Kernel], beside: tuple[Kernel, ...]) -> str | None:
    known = {kernel.name for kernel in beside}
    names = dict.fromkeys(kernel.name for kernel in kernels)
    return first_few([f"{one} (another variant)" if one in known else one for one in names]) or None


def _distance(was: Kernel, now: Kernel) -> tuple[int] | None:
    return (len(_differences(was, now)),) if was.name == now.name else None


def _differences(was: Kernel, now: Kernel) -> list[Cause]:
    found = [
        cause
        for setting, value in now.settings.items()
        for cause in _change("setting", was.settings.get(setting), value, name=setting)
    ]
    if was.code and now.code:
        found += ranked_differences(was.code, now.code)
    else:
        found += [
            *_change("registers", was.registers, now.registers),
            *_change("shared_memory", was.shared_bytes, now.shared_bytes),
            *_change("block", _dimensions(was.block), _dimensions(now.block)),
        ]
    return found + _change("grid", _dimensions(was.grid), _dimensions(now.grid))


def _dimensions(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))
