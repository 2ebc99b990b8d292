"""Where a call's time went: which kernels, launched from where."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import astuple, replace

from perfsuite.judge.kernels import Names, units
from perfsuite.judge.matching import pair_most_alike
from perfsuite.model.breakdown import (
    RESOLUTION_US,
    has_kernel_rounds,
    kernel_times_us,
    launch_counts,
    origins_by_kernel,
)
from perfsuite.model.code import Code
from perfsuite.model.reasons import Cause
from perfsuite.model.records import Record
from perfsuite.model.steps import Origin

_MAX_NAMED = 3
_MIN_OF_FIRST = 0.25  # a further kernel is named from this share of the first one's change
_MIN_OF_CALL = 0.005  # a smaller gain in some kernel may be noise
_LINE = re.compile(r":(\d+)$")
_SYNC_COPY = "Memcpy DtoH"

_Place = tuple[str | None, str]  # an operator, and a source without its line number


class TimeByKernel:
    """Both sides' kernels. A side that lacks their times has none to name."""

    def __init__(self, old: Sequence[Record], new: Sequence[Record]) -> None:
        old, new = ([one for one in side if _has_times(one)] or side for side in (old, new))
        self._old, self._new = old[-1], new[-1]
        self._old_us, self._new_us = kernel_times_us(old), kernel_times_us(new)
        self._old_counts, self._new_counts = launch_counts(self._old), launch_counts(self._new)
        self._old_origins, self._new_origins = map(origins_by_kernel, (self._old, self._new))
        several = max(len(self._old_counts), len(self._new_counts)) > 1
        # The name of a call's only kernel says nothing new, unless its origin is known.
        self._telling = bool(self._old_us and self._new_us and (several or self._new_origins))
        self._kept, self._rearranged = units([self._old, self._new])

    def growth_us(self, names: Iterable[str]) -> float:
        return sum(self._time_us(name)[1] - self._time_us(name)[0] for name in names)

    def of_slower_call(self, growth_us: float) -> list[Cause]:
        """Name the kernels that grew most."""
        grown = [*((name,) for name in self._kept), self._rearranged]
        grown.sort(key=lambda names: -self.growth_us(names))
        least_us = max(_MIN_OF_FIRST * self.growth_us(grown[0]), RESOLUTION_US)
        # Only the device timer's time is all in kernels.
        if self._new.method.timer != "device":
            least_us = max(least_us, growth_us / 2)
        return self.of_kernels(names for names in grown if self.growth_us(names) >= least_us)

    def of_added_launches(self, *, syncs: bool) -> list[Cause]:
        """Name the kernel that is launched more often. For a sync, that is its copy."""
        more = self._new_counts - self._old_counts
        copies = tuple(name for name in more if syncs and name.startswith(_SYNC_COPY))
        added = self._new_counts.total() > self._old_counts.total()
        return self.of_kernels([copies or self._rearranged] if copies or added else [])

    def of_kernels(self, grown: Iterable[Names]) -> list[Cause]:
        if not self._telling:
            return []
        leading = [name for names in grown if (name := self._leading(names))][:_MAX_NAMED]
        if not leading:
            return []
        shrunk = min(self._old_counts, key=lambda name: self.growth_us([name]))
        gave_back = -self.growth_us([shrunk]) > max(
            _MIN_OF_FIRST * abs(self.growth_us(leading[:1])),
            _MIN_OF_CALL * sum(self._old_us.values()),
        )
        return [self._cause(name) for name in dict.fromkeys(leading + [shrunk] * gave_back)]

    def _time_us(self, name: str) -> tuple[float, float]:
        return (
            self._old_us.get(name, 0) if name in self._old_counts else 0,
            self._new_us.get(name, 0) if name in self._new_counts else 0,
        )

    def _leading(self, names: Names) -> str | None:
        """Pick the kernel that grew most, less what others lost at its origins, as to a rename."""
        at_place = self._growth_by_place(names)

        def net_growth_us(name: str) -> float:
            own = self._growth_by_place([name])
            lost_us = sum(us - max(min(at_place[at], us), 0) for at, us in own.items() if us > 0)
            return self.growth_us([name]) - lost_us

        launched = (name for name in names if name in self._new_counts)
        return max(launched, key=net_growth_us, default=None)

    def _growth_by_place(self, names: Collection[str]) -> dict[_Place, float]:
        growth_us: dict[_Place, float] = defaultdict(float)
        for sign, origins in ((1, self._new_origins), (-1, self._old_origins)):
            for origin in (one for name in names for one in origins.get(name, ())):
                growth_us[_place(origin)] += sign * origin.time_us
        return growth_us

    def _origin(self, name: str) -> Origin | None:
        """Return the origin whose time grew most, or the longest of a kernel that is gone."""
        was, now = self._old_origins.get(name, []), self._new_origins.get(name, [])
        if not now:
            return max(was, key=lambda one: one.time_us, default=None)
        growth_us = self._growth_by_place([name])
        place = max(map(_place, now), key=growth_us.__getitem__)
        was, now = ([one for one in side if _place(one) == place] for side in (was, now))
        pairs, _, added = pair_most_alike(was, now, _distance)
        grown = [(one.time_us, one) for one in added]
        grown += [(after.time_us - before.time_us, after) for before, after in pairs]
        return max(grown, key=lambda one: one[0])[1]

    def _cause(self, name: str) -> Cause:
        origin = self._origin(name)
        counts = {"old_count": self._old_counts[name], "new_count": self._new_counts[name]}
        if (changed := _binary_changed(self._old, self._new, name)) is not None:
            counts["binary_changed"] = int(changed)
        source, op = (origin.source, origin.op) if origin else (None, None)
        return Cause(
            "kernel_time", *self._time_us(name), source or "", name, counts=counts, op=op or ""
        )


def blamed_first(causes: Iterable[Cause], blamed: Iterable[Cause]) -> list[Cause]:
    """Put what changed in the kernels where the time went before all else that changed."""
    names = [cause.kernel for cause in blamed if cause.kind == "kernel_time"]
    return sorted(causes, key=lambda cause: [*names, cause.kernel].index(cause.kernel))


def _has_times(record: Record) -> bool:
    return has_kernel_rounds(record) or bool(record.facts.origins)


def _place(origin: Origin) -> _Place:
    """An edit above a line moves it."""
    return origin.op, _LINE.sub("", origin.source or "")


def _distance(was: Origin, now: Origin) -> tuple[int, int]:
    """Lines of one place are alike by their time, to within a fifth, and then by their number."""
    times = [math.log(max(one.time_us, RESOLUTION_US)) for one in (was, now)]
    lines = [
        int(found[1]) if (found := _LINE.search(one.source or "")) else 0 for one in (was, now)
    ]
    return int(5 * abs(times[1] - times[0])), abs(lines[1] - lines[0])


def _alike(old: Code, new: Code) -> bool:
    """Compare the facts of the binary that both sides know."""
    was, now = (astuple(replace(one, config="", launch=None)) for one in (old, new))
    return all(a == b or None in (a, b) for a, b in zip(was, now, strict=True))


def _binary_changed(old: Record, new: Record, name: str) -> bool | None:
    """Return None where it cannot be read, unless its registers give a change away."""
    was, now = ([one for one in side.facts.kernels if one.name == name] for side in (old, new))
    if not (was and now):
        return None
    before, after = ([one.code for one in side if one.code] for side in (was, now))
    if (len(before), len(after)) == (len(was), len(now)):
        pairs = ((before, after), (after, before))
        return not all(any(_alike(a, b) for b in those) for these, those in pairs for a in these)
    registers = [{one.registers for one in side} for side in (was, now)]
    return True if registers[0] != registers[1] and all(map(all, registers)) else None
