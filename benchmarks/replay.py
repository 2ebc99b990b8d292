"""False alarms and caught slowdowns, by replaying recorded runs through the judge.

python -m benchmarks.replay [--tuning]

Some runs stand as the baseline and another as the check, so whatever differs between processes or
GPUs is kept. The check's rounds are drawn with replacement for as long as the judge asks for more,
and a slowdown is planted by scaling them. A run fails as under --perf-strict.

The judge's constants were chosen on the H100 runs that started before HELD_OUT_FROM, which
--tuning replays. Otherwise every check is a later run, or one on an H200. The constants for a
new GPU were adjusted on those too, as docs/results.md says.
"""

import functools
import itertools
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.recorded_rounds import FOLDER, SUITE_FOLDER, RecordedRun, runs_in
from perfsuite.judge import sampling
from perfsuite.judge.timing import judge, tolerance_of
from perfsuite.model.records import Record
from perfsuite.model.verdicts import Judgement

HELD_OUT_FROM = "20261229090000"
H100, H200 = "h100-80gb-hbm3", "h200"
REPLAYS, PLANTED = 900, 3000  # whole runs; single cases
SHORTEST_US = 20  # of the cases in which a slowdown is planted


class Pair(NamedTuple):
    baseline: Sequence[RecordedRun]  # one for each GPU
    check: RecordedRun


class Scenario(NamedTuple):
    name: str
    pairs: Sequence[Pair]
    slowdowns: tuple[float, ...]


class Tally(NamedTuple):
    share: float
    slower_share: float  # of the runs with a case that is `slower`, and not only `inconclusive`
    cases: Counter[str]  # how often each failed


class Planted(NamedTuple):
    record: Record
    caught: bool


def scenarios(*, tuning: bool = False) -> dict[str, Scenario]:
    suite = runs_in(SUITE_FOLDER / H100)
    checks = [run for run in suite if (run.started < HELD_OUT_FROM) == tuning]
    known = checks if tuning else suite
    recorded = {gpu: _recording(gpu, known) for gpu in dict.fromkeys(run.gpu for run in known)}
    by_gpu = {gpu: [run for run in checks if run.gpu == gpu] for gpu in recorded}

    def on_others(count: int) -> list[Pair]:
        """Give each GPU as many checks as any other, however many runs it has."""
        most = max(map(len, by_gpu.values()))
        return [
            Pair(baseline, check)
            for gpu, runs in by_gpu.items()
            for check in itertools.islice(itertools.cycle(runs), most)
            for baseline in itertools.combinations(
                (run for run in recorded.values() if run.gpu != gpu), count
            )
        ]

    updated = [
        Pair([recorded[run.gpu]], run)
        for run in checks
        if run is not recorded[run.gpu] and _is_update(recorded[run.gpu])
    ]
    part = runs_in(FOLDER / (H100 if tuning else H200))
    model = "H100" if tuning else "H200"
    h200 = _permuted(runs_in(SUITE_FOLDER / H200), same=False)
    found = {
        "same": Scenario("The same H100", updated, (0.03, 0.05)),
        "accepted": Scenario(
            "The same H100, any run as the baseline", _permuted(checks, same=True), (0.03, 0.05)
        ),
        "one": Scenario("A new H100, one recorded", on_others(1), (0.05, 0.06, 0.1)),
        "three": Scenario("A new H100, three recorded", on_others(3), (0.05, 0.06, 0.1)),
        "part same": Scenario(
            f"The same {model}, no `work=`", _permuted(part, same=True), (0.03, 0.05)
        ),
        "part one": Scenario(
            f"A new {model}, one recorded, no `work=`",
            _permuted(part, same=False),
            (0.05, 0.06, 0.1),
        ),
    }
    new_h200 = Scenario("A new H200, one recorded", h200, (0.05, 0.06, 0.1))
    return found if tuning else found | {"h200": new_h200}


def _is_update(run: RecordedRun) -> bool:
    """An update takes more rounds of every case than an ordinary run does."""
    return all(len(one.rounds) >= sampling.ROUNDS_TO_CONFIRM for one in run.cases.values())


def _recording(gpu: str, runs: Sequence[RecordedRun]) -> RecordedRun:
    return max((run for run in runs if run.gpu == gpu), key=_is_update)


def _permuted(runs: Sequence[RecordedRun], *, same: bool) -> list[Pair]:
    pairs = itertools.permutations(runs, 2)
    return [Pair([old], new) for old, new in pairs if (old.gpu == new.gpu) == same]


def measure(old: Sequence[Record], source: Record, scale: float, draw: random.Random) -> Judgement:
    record, tolerance = replace(source, rounds=()), tolerance_of(source, None)
    while True:
        drawn = draw.choices(source.rounds, k=sampling.ROUNDS_PER_BATCH)
        scaled = (replace(one, time_us=one.time_us * scale) for one in drawn)
        record = replace(record, rounds=(*record.rounds, *scaled))
        judgement = judge(old, [record])
        if len(record.rounds) >= sampling.MAX_ROUNDS or not sampling.needs_more_rounds(
            record, judgement, tolerance, recording=False
        ):
            return judgement


def _cases(pair: Pair) -> Iterator[tuple[list[Record], Record]]:
    for name, source in pair.check.cases.items():
        old = [run.cases[name] for run in pair.baseline if name in run.cases]
        # The gate never compares the times of two models of CPU.
        if old := [one for one in old if one.device == source.device]:
            yield old, source


def _passes(judgement: Judgement) -> bool:
    return judgement.verdict in ("same", "faster")


def _may_fail(old: Sequence[Record], source: Record) -> bool:
    """A quiet case that passes with every round at its slowest passes with any draw."""
    slowest = max(source.rounds, key=lambda one: one.time_us)
    quiet = slowest.time_us < min(source.times_us) * (1 + tolerance_of(source, None))
    return not (quiet and _passes(judge(old, [replace(source, rounds=(slowest,) * 2)])))


def _takes_a_slowdown(record: Record) -> bool:
    default = record.method.timer == "device" and not record.tolerance
    return default and record.time_us > SHORTEST_US


def false_alarms(pairs: Sequence[Pair], count: int = REPLAYS) -> Tally:
    """Replay unchanged runs. `count` is rounded up, so that all pairs count alike."""
    draw, doubtful, failed, slower = random.Random(0), {}, [], 0
    for pair in list(pairs) * -(-count // len(pairs)):
        key = tuple(map(id, (*pair.baseline, pair.check)))
        if key not in doubtful:
            doubtful[key] = [case for case in _cases(pair) if _may_fail(*case)]
        judged = {new.id: measure(old, new, 1, draw) for old, new in doubtful[key]}
        failed.append([case for case, one in judged.items() if not _passes(one)])
        slower += any(one.verdict == "slower" for one in judged.values())
    runs = len(failed)
    return Tally(sum(map(bool, failed)) / runs, slower / runs, Counter(itertools.chain(*failed)))


def planted(pairs: Sequence[Pair], slowdown: float, count: int = PLANTED) -> list[Planted]:
    """Plant a slowdown in `count` cases, each of a pair drawn at random."""
    draw, found = random.Random(0), []
    while len(found) < count:
        baseline, check = draw.choice(pairs)
        name = draw.choice(list(check.cases))
        for old, source in _cases(Pair(baseline, check._replace(cases={name: check.cases[name]}))):
            if _takes_a_slowdown(source):
                judgement = measure(old, replace(source, min_share=None), 1 + slowdown, draw)
                found.append(Planted(source, judgement.verdict == "slower"))
    return found


def caught(found: Sequence[Planted]) -> float:
    return sum(one.caught for one in found) / len(found)


def main(*, tuning: bool) -> None:
    say = functools.partial(print, flush=True)
    for name, pairs, slowdowns in scenarios(tuning=tuning).values():
        failing = false_alarms(pairs)
        say(f"{name}: {failing.share:.1%} of unchanged runs fail")
        say(f"  {failing.slower_share:.1%} of the runs have a case that is slower")
        for case, count in failing.cases.most_common(5):
            say(f"  {count} {case}")
        for slowdown in slowdowns:
            say(f"  {caught(planted(pairs, slowdown)):.1%} of {slowdown:.0%} slowdowns are caught")


if __name__ == "__main__":
    main(tuning="--tuning" in sys.argv)
