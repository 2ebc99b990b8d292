"""Estimates the rest of a run, from its finished tests and from their durations in earlier runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

# Until this much has been measured, a run is taken to go about as fast as the last.
_PRIOR_S = 10.0
_MIN_TESTS = 3


class Duration(NamedTuple):
    seconds: float
    cases: int


@dataclass
class _Mean:
    total: float = 0.0
    count: int = 0

    def add(self, seconds: float) -> None:
        self.total += seconds
        self.count += 1

    @property
    def value(self) -> float:
        return self.total / self.count


class TimeLeft:
    """Keeps sums, so that an estimate does not walk every test."""

    def __init__(self, tests: Iterable[str], earlier: Mapping[str, Duration]) -> None:
        self._earlier, self._waiting = earlier, set(tests)
        self._known_s = 0.0  # of the waiting tests that have run before
        self._unknown: Counter[str] = Counter()  # the others, by function
        self._expected_s = self._measured_s = _PRIOR_S
        self._all = _Mean()
        self._by_function: defaultdict[str, _Mean] = defaultdict(_Mean)
        for test in self._waiting:
            if test in earlier:
                self._known_s += earlier[test].seconds
                self._add(test, earlier[test].seconds)
            else:
                self._unknown[_function(test)] += 1

    def start(self, test: str) -> None:
        if test not in self._waiting:  # a rerun
            return
        self._waiting.remove(test)
        if test in self._earlier:
            self._known_s -= self._earlier[test].seconds
        else:
            self._unknown[_function(test)] -= 1

    def finish(self, test: str, seconds: float) -> None:
        if test in self._earlier:
            self._expected_s += self._earlier[test].seconds
            self._measured_s += seconds
        else:
            self._add(test, seconds)

    def seconds(self, running: Mapping[str, Duration], workers: int) -> float | None:
        """`running` has each test's time so far, and the cases that it has started."""
        rests = [self._rest(test, so_far) for test, so_far in running.items()]
        unknown = [(self._typical(name), count) for name, count in self._unknown.items() if count]
        if any(typical is None for typical, _ in unknown):
            return None
        waiting_s = self._known_s * self._pace + sum((one or 0) * count for one, count in unknown)
        known_rests = [rest for rest in rests if rest is not None]
        # A test of unknown length matters little only while much else is still to come.
        overdue = (one for one, rest in zip(running.values(), rests, strict=True) if rest is None)
        if any(one.seconds >= waiting_s for one in overdue):
            return None
        return max([(waiting_s + sum(known_rests)) / max(workers, 1), *known_rests])

    @property
    def _pace(self) -> float:
        """How much longer tests take than they did, as when a compiler's cache is cold."""
        return self._measured_s / self._expected_s

    def _add(self, test: str, seconds: float) -> None:
        self._all.add(seconds)
        self._by_function[_function(test)].add(seconds)

    def _typical(self, function: str) -> float | None:
        if mean := self._by_function.get(function):
            return mean.value
        return self._all.value if self._all.count >= _MIN_TESTS else None

    def _rest(self, test: str, so_far: Duration) -> float | None:
        earlier = self._earlier.get(test)
        if earlier and 1 < so_far.cases <= earlier.cases:
            share = (so_far.cases - 1) / earlier.cases
            pace = (so_far.seconds + _PRIOR_S) / (earlier.seconds * share + _PRIOR_S)
            return earlier.seconds * (1 - share) * pace
        whole = earlier.seconds * self._pace if earlier else self._typical(_function(test))
        return whole - so_far.seconds if whole and whole > so_far.seconds else None


def _function(test: str) -> str:
    return test.partition("[")[0]
