"""The changes in one case's compiled code. It has no noise, so one run is enough."""

from collections.abc import Iterator, Sequence

from perfsuite.history.log import Change, DataPoint, Kind
from perfsuite.judge.code_verdicts import judge_code, nearest_compiler
from perfsuite.model.baselines import with_compiler
from perfsuite.model.records import CodeRecord
from perfsuite.model.verdicts import Judgement


def code_changes(points: Sequence[DataPoint]) -> Iterator[Change]:
    # By compiler, since a CI matrix may run several each point.
    previous: dict[str, DataPoint] = {}
    anchors: dict[str, DataPoint] = {}  # where the code last became slower or faster
    newest = {_record(point).compiler: point for point in points}
    for point in points:
        compiler = _record(point).compiler
        nearest = nearest_compiler(compiler, list(previous) or [compiler])
        before, anchor = previous.get(nearest, point), anchors.get(nearest, point)
        previous[compiler], anchors[compiler] = point, anchor
        was, now_is = _record(before), _record(point)
        if (was.kernels, was.operators) == (now_is.kernels, now_is.operators):
            continue
        for old in (before, anchor):
            judgement = _judge(old, point)
            if judgement.verdict in ("same", "changed"):
                continue
            anchors[compiler] = point
            kind: Kind = "step" if old is before else "creep"
            change = Change(
                kind, judgement, old.run, point.run, point.run, (old.run,), (point.run,)
            )
            # A compiler that has left the runs has handed over to the newest.
            now = newest[compiler] if newest[compiler] in points[-len(newest) :] else points[-1]
            if judgement.verdict == "slower" and _judge(old, now).verdict != "slower":
                change = change._replace(state="recovered")
            elif judgement.verdict == "slower" and now.on_baseline:
                change = change._replace(state="accepted")
            yield change
            break
        else:
            # The anchor stays, since steps that each prove nothing may add up to a slowdown.
            if (judgement := _judge(before, point)).verdict == "changed":
                runs = before.run, point.run, point.run, (before.run,), (point.run,)
                yield Change("step", judgement, *runs)


def _record(point: DataPoint) -> CodeRecord:
    assert isinstance(point.record, CodeRecord)
    return point.record


def _judge(old: DataPoint, new: DataPoint) -> Judgement:
    return judge_code(_record(new), with_compiler(None, _record(old), shipped=False))
