"""A call's kernels as a baseline keeps them: a row for each name, with detail where it matters."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from perfsuite.model.breakdown import (
    MIN_KERNEL_SHARE,
    kernel_rounds_us,
    launch_counts,
    origins_by_kernel,
    typical_us,
)
from perfsuite.model.code import Code
from perfsuite.model.records import Kernel, Record
from perfsuite.model.steps import Duration, Origin
from perfsuite.schema import Count, Plain

# A kernel under this share must double before it is judged, which its typical time is enough for.
_MIN_DETAILED_SHARE = MIN_KERNEL_SHARE / 2


class Launches(Plain, frozen=True, array_like=True):
    """A `Kernel` without its name."""

    count: Count
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: Count | None = None
    shared_bytes: Count | None = None
    code: Code | None = None
    settings: dict[str, str] = msgspec.field(default_factory=dict)


class KernelRow(Plain, frozen=True, array_like=True):
    name: str
    count: Count
    rounds_us: tuple[Duration, ...] = ()  # one typical time, if it is small or was only profiled
    origins: tuple[tuple[Count, Duration, str | None, str | None], ...] = ()  # as in `Origin`
    launches: tuple[Launches, ...] = ()


class Unpacked(NamedTuple):
    kernels: tuple[Kernel, ...]
    origins: tuple[Origin, ...]
    rounds_us: list[tuple[float, ...]]  # each as in `Round.kernels_us`


def table_of(record: Record) -> tuple[KernelRow, ...]:
    """Return no rows if its kernels' times are unknown."""
    counts, rounds_us = launch_counts(record), kernel_rounds_us(record)
    if not rounds_us:
        return ()
    origins = origins_by_kernel(record)
    least_us = _MIN_DETAILED_SHARE * sum(map(typical_us, rounds_us.values()))

    def row(name: str) -> KernelRow:
        times_us = rounds_us.get(name, [0])
        if typical_us(times_us) < least_us:
            return KernelRow(name, counts[name], (float(f"{typical_us(times_us):.3g}"),))
        sources = ((one.count, one.time_us, one.op, one.source) for one in origins.get(name, ()))
        variants = (one for one in record.facts.kernels if one.name == name)
        launches = (Launches(*msgspec.structs.astuple(one)[1:]) for one in variants)
        return KernelRow(name, counts[name], tuple(times_us), tuple(sources), tuple(launches))

    return tuple(map(row, counts))


def unpacked(table: Sequence[KernelRow]) -> Unpacked:
    # Rows and rounds are matched by name, so a name that a file repeats counts once.
    rows = list({row.name: row for row in table}.values())
    kernels = tuple(
        Kernel(row.name, *msgspec.structs.astuple(one))
        for row in rows
        for one in row.launches or (Launches(row.count),)
    )
    origins = tuple(Origin(index, *one) for index, row in enumerate(rows) for one in row.origins)
    series = [row.rounds_us or (0,) for row in rows]
    rounds = range(max(map(len, series)))
    return Unpacked(kernels, origins, [tuple(us[at % len(us)] for us in series) for at in rounds])
