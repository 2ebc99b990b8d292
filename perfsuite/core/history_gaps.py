"""The cases that the newest runs did not judge."""

from collections.abc import Sequence
from typing import NamedTuple

from perfsuite.core.history_log import Night, Stamp, Summary
from perfsuite.core.mishaps import possible_tests
from perfsuite.core.sides import Key

SEVERAL_NIGHTS = 3
# A case that no run has even mentioned for this long was removed on purpose.
_NIGHTS_TO_RETIRE = 14


class Gap(NamedTuple):
    """The newest nights, in which a case was not judged."""

    nights: int
    why: str
    last_judged: Stamp | None
    retired: bool


def gap_of(key: Key, nights: Sequence[Night], runs: dict[Stamp, Summary]) -> Gap | None:
    last = next((night.run for night in reversed(nights) if not night.unjudged), None)
    reasons = {n.run: n.unjudged for n in nights if n.unjudged and (not last or n.run > last)}
    days = set()
    for stamp in reversed(runs):
        if stamp == last or stamp < nights[0].run:
            break
        days.add(stamp.started.date())
        summary = runs[stamp]
        mishap = next(filter(None, map(summary.mishaps.get, possible_tests(key.id))), None)
        # Another model's runner skips what that model lacks, which says nothing of this one.
        if (
            mishap
            and stamp not in reasons
            and (key.device in summary.devices or summary.lacked_gpu)
        ):
            what = "failed" if mishap.outcome == "failed" else "was skipped"
            reasons[stamp] = f"its test {what}: {mishap.reason}"
    # A night may have a file from each of several runners, and most of those lack the case.
    count = max(len(reasons), len(days - {last.started.date()} if last else days))
    if not count:
        return None
    heard = max(reasons, default=nights[-1].run)
    silence = sum(day > heard.started.date() for day in days)
    why = reasons[heard] if heard in reasons and silence < SEVERAL_NIGHTS else "no run has it"
    return Gap(count, why, last, silence > _NIGHTS_TO_RETIRE)
