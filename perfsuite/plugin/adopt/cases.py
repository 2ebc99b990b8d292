"""The adopted cases of one test or script: their final names, and what became of each."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from perfsuite.model.records import Record
from perfsuite.plugin.adopt.protocol import CaseName
from perfsuite.plugin.judging import TestJudge
from perfsuite.timing.request import Request

_ALIKE = (
    "cannot be told apart from another call, so their order pairs them with their baselines: "
    "assign their results to different names"
)


@dataclass
class _Call:
    given: CaseName
    name: str | None = None
    is_alike: bool = False
    selected: bool = True
    record: Record | None = None
    why_not: str | None = None


class AdoptedCases:
    def __init__(self, judge: TestJudge, selects: Callable[[str], bool] | None = None) -> None:
        self._judge, self._selects = judge, selects
        self.module, self.test = judge.module, judge.test
        self._calls: list[_Call] = []
        self._by_first_form: dict[str | None, list[_Call]] = defaultdict(list)

    @property
    def asked(self) -> int:
        return len(self._calls)

    @property
    def selected(self) -> int:
        return sum(call.selected for call in self._calls)

    @property
    def measured(self) -> int:
        return sum(call.record is not None for call in self._calls)

    @property
    def first_reason(self) -> str | None:
        return next(filter(None, (call.why_not for call in self._calls)), None)

    def begin(self, name: CaseName) -> tuple[bool, str | None]:
        self._calls.append(call := _Call(name))
        self._by_first_form[name.forms[0]].append(call)
        self._name(self._by_first_form[name.forms[0]])
        call.selected = self._selects is None or self._selects(f"{call.name} {name.keywords}")
        if call.selected:
            self._judge.announce(call.name)
        return call.selected, call.name

    def measure(self, request: Request) -> Record:
        __tracebackhide__ = True
        self.keep(record := self._judge.time(request))
        return record

    def keep(self, record: Record) -> None:
        self._calls[-1].record = record

    def give_up(self, why: str) -> None:
        self._calls[-1].why_not = why

    def hand_over(self) -> None:
        """Give the judge every case, now that no later call can change a name."""
        for call in self._calls:
            if call.record:
                notes = (*call.record.notes, *[_ALIKE] * call.is_alike)
                self._judge.add(replace(call.record, name=call.name, notes=notes))
            else:
                self._judge.leave_out(call.name, call.why_not)
        self._judge.note_vanished()

    def _name(self, namesakes: list[_Call]) -> None:
        sharing = Counter(form for call in namesakes for form in enumerate(call.given.forms))
        seen: Counter[str | None] = Counter()
        for call in namesakes:
            forms = call.given.forms
            counts = [sharing[form] for form in enumerate(forms)]
            first = counts.index(counts[-1])
            # A shorter form may be on record for another of these calls.
            distinct = [one for one in forms[first:] if one not in forms[:first]]
            distinct = distinct or [f"{forms[first]} (plain)"]
            # A longer form that is on record stays, also when its namesakes leave the sweep.
            name = next(filter(self._judge.is_on_record, reversed(distinct)), distinct[0])
            seen[name] += 1
            call.name = name if seen[name] == 1 else f"{name} ({seen[name]})"
            call.is_alike = counts[-1] > 1
