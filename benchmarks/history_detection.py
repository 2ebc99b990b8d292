"""What `perfsuite history` finds in recorded noise, with and without planted changes.

python -m benchmarks.history_detection [HISTORIES]

Each night takes one recorded run at random, so that whatever differs between processes is kept,
and draws some of its rounds. A change is planted by scaling them. Few GPUs are recorded, so most
rows make theirs up: each has, for each case, an offset as wide as its recorded GPUs differ.
"""

import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from statistics import fmean, stdev

from msgspec.structs import replace

from benchmarks.recorded_rounds import FOLDER, load
from perfsuite.history.changes import History, Trend, history_of
from perfsuite.history.log import Log, RunId
from perfsuite.model.records import Record, Round
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case, Judgement

Cases = dict[str, Record]
Plant = Callable[[int], float]

FIRST_NIGHT = datetime(2026, 1, 1, 3, tzinfo=UTC)
ROUNDS = 5  # the fewest that a run takes
MIN_CARD_SPREAD = 0.005
MIN_RUNS = 6  # to hold a step, in their own order
RECORDED_CARDS = "One of the recorded cards"
RUNNERS: dict[str, Callable[[int, random.Random], int]] = {
    "One card": lambda night, draw: 0,
    "Another card every 25 nights": lambda night, draw: night // 25,
    "One of 4 cards": lambda night, draw: draw.randrange(4),
    "Another card every week": lambda night, draw: night // 7,
    "Another card every night": lambda night, draw: night,
}


class Noise:
    """The runs of a model's most recorded GPU, and how far each case's GPUs differ."""

    def __init__(self, model: str, every: int = 1) -> None:
        cards = [
            list(map(load, sorted(card.iterdir()))) for card in sorted((FOLDER / model).iterdir())
        ]
        self.cards, self.runs = cards, max(cards, key=len)
        in_all = set.intersection(*(set(run) for runs in cards for run in runs))
        self.names = sorted(in_all)[::every]
        self.spreads = {name: _card_spread(name, cards) for name in self.names}

    def nights(self, count: int, runner: str, plant: Plant, seed: int) -> Iterator[Run]:
        draw = random.Random(seed)
        offsets = defaultdict(
            lambda: {name: draw.gauss(0, self.spreads[name]) for name in self.names}
        )
        for night in range(count):
            if real := runner == RECORDED_CARDS:
                card = draw.randrange(len(self.cards))
                source = draw.choice(self.cards[card])
            else:
                source, card = draw.choice(self.runs), RUNNERS[runner](night, draw)
            records = []
            for name in self.names:
                scale = plant(night) * (1 if real else math.exp(offsets[card][name]))
                drawn = draw.sample(source[name].rounds, ROUNDS)
                records.append(replace(_scaled(source[name], drawn, scale), card=f"card{card}"))
            yield _run(night, records)

    def history(self, count: int, runner: str, plant: Plant, seed: int) -> History:
        return _history(self.nights(count, runner, plant, seed))

    def as_recorded(self, plant: Plant) -> History:
        """Take the runs once each, in their own order, with nothing drawn or made up."""
        return _history(
            _run(night, [_scaled(one, one.rounds, plant(night)) for one in run.values()])
            for night, run in enumerate(self.runs)
        )


def _scaled(record: Record, rounds: Sequence[Round], scale: float) -> Record:
    return replace(
        record, rounds=tuple(replace(one, time_us=one.time_us * scale) for one in rounds)
    )


def _run(night: int, records: Sequence[Record]) -> Run:
    cases = tuple(Case(record, Judgement("new"), "passed") for record in records)
    return Run(cases, started=(FIRST_NIGHT + timedelta(days=night)).isoformat())


def _history(runs: Iterable[Run]) -> History:
    log = Log()
    for run in runs:
        log.add(RunId(datetime.fromisoformat(run.started), "", None, False), run)
    return history_of(log)


def _card_spread(name: str, cards: Sequence[Sequence[Cases]]) -> float:
    logs = [[math.log(run[name].time_us) for run in runs] for runs in cards]
    means = list(map(fmean, logs))
    return max(stdev(means) if len(means) > 1 else 0, MIN_CARD_SPREAD)


def step(at: int, size: float = 0.03) -> Plant:
    return lambda night: 1 + size * (night >= at)


def creep(start: int, rate: float = 0.003) -> Plant:
    return lambda night: (1 + rate) ** max(night - start, 0)


def unchanged(night: int) -> float:
    return 1


def night_of(stamp: RunId) -> int:
    return (stamp.started - FIRST_NIGHT).days


def has_step(trend: Trend, at: int) -> bool:
    """Tell whether its one change is a step, and the range that it gives to bisect is right."""
    found = [
        (c.kind, c.judgement.verdict, night_of(c.good) < at <= night_of(c.bad))
        for c in trend.changes
    ]
    return found == [("step", "slower", True)] and trend.verdict == "slower"


def has_creep(trend: Trend) -> bool:
    return [change.kind for change in trend.changes] == ["creep"] and trend.verdict == "slower"


def main(histories: int) -> None:
    seeds = range(1000, 1000 + histories)  # none that the detection was tuned on
    for model in sorted(path.name for path in FOLDER.iterdir()):
        noise = Noise(model)
        print(f"\n{model}: {len(noise.names)} cases; runs by card: {list(map(len, noise.cards))}")
        if len(noise.runs) >= MIN_RUNS:
            middle = len(noise.runs) // 2
            flagged = sum(bool(trend.changes) for trend in noise.as_recorded(unchanged).trends)
            caught = sum(has_step(one, middle) for one in noise.as_recorded(step(middle)).trends)
            print(f"As recorded, {flagged} are flagged. With a 3% step halfway, {caught} have it.")
        print("| Runners | Flagged, 60 unchanged nights | 365 | 3% step | on its night | Creep |")
        print("|---|---|---|---|---|---|")
        for runner in (RECORDED_CARDS, *RUNNERS):

            def trends(count: int, plant: Plant, noise=noise, runner=runner) -> list[Trend]:
                made = (noise.history(count, runner, plant, seed) for seed in seeds)
                return [trend for history in made for trend in history.trends]

            quiet = [trends(count, unchanged) for count in (60, 365)]
            stepped, crept = trends(60, step(40)), trends(60, creep(30))
            found = [trend for trend in stepped if has_step(trend, 40)]
            cells = (
                *(f"{sum(bool(one.changes) for one in each)} of {len(each)}" for each in quiet),
                f"{len(found) / len(stepped):.1%}",
                f"{sum(night_of(one.changes[0].first) == 40 for one in found) / len(stepped):.1%}",
                f"{fmean(map(has_creep, crept)):.1%}",
            )
            print(f"| {runner} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
