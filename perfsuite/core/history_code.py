"""The changes in one case's compiled code. It has no noise, so one night is enough."""

from collections.abc import Iterator, Sequence

from perfsuite.core.baselines import with_compiler
from perfsuite.core.code_verdicts import judge_code, nearest_compiler
from perfsuite.core.history_log import Change, Kind, Night
from perfsuite.core.records import CodeRecord
from perfsuite.core.verdicts import Judgement


def code_changes(nights: Sequence[Night]) -> Iterator[Change]:
    # By compiler, since a CI matrix may run several each night.
    previous: dict[str, Night] = {}
    anchors: dict[str, Night] = {}  # where the code last changed materially
    newest = {_record(night).compiler: night for night in nights}
    for night in nights:
        compiler = _record(night).compiler
        nearest = nearest_compiler(compiler, list(previous) or [compiler])
        before, anchor = previous.get(nearest, night), anchors.get(nearest, night)
        previous[compiler], anchors[compiler] = night, anchor
        if _record(before).kernels == _record(night).kernels:
            continue
        for old in (before, anchor):
            judgement = _judge(old, night)
            if judgement.verdict == "same":
                continue
            anchors[compiler] = night
            kind: Kind = "step" if old is before else "creep"
            change = Change(kind, judgement, old.run, night.run, night.run)
            # A compiler that has left the runs has handed over to the newest.
            now = newest[compiler] if newest[compiler] in nights[-len(newest) :] else nights[-1]
            if judgement.verdict == "slower" and _judge(old, now).verdict != "slower":
                change = change._replace(state="recovered")
            elif judgement.verdict == "slower" and now.on_baseline:
                change = change._replace(state="accepted")
            yield change
            break


def _record(night: Night) -> CodeRecord:
    assert isinstance(night.record, CodeRecord)
    return night.record


def _judge(old: Night, new: Night) -> Judgement:
    return judge_code(_record(new), with_compiler(None, _record(old), shipped=False))
