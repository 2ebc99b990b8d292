"""The hardware counters of a run: one row a case, then what each means."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from perfsuite.hardware.work import Work
from perfsuite.model.counters import short_count, whole_percent
from perfsuite.model.records import Record
from perfsuite.model.runs import Run
from perfsuite.report.counters_meaning import meaning
from perfsuite.report.lines import Line, joined
from perfsuite.report.tables import aligned
from perfsuite.units import byte_size, figure, first_few

_HEADINGS = (
    *("case", "kernels", "compulsory", "re-read", "DRAM", "via L2", "L1 hit", "L2 hit"),
    *("B/sector", "conflicts", "local", "occupancy"),
)


def counters_report(run: Run, left_out: Mapping[str, str], missed: Mapping[str, str]) -> list[Line]:
    """`left_out` and `missed` say why a case has no counters: by its nature, or by a fault."""
    return joined(*counter_sections(run), [*_without(left_out, None), *_without(missed, "yellow")])


def counter_sections(run: Run) -> Iterator[list[Line]]:
    records = [record for record in run.timings if record.facts.counters]
    if not records:
        return
    yield list(map(Line, aligned([_HEADINGS, *map(_cells, records)], left=("case",))))
    cache_bytes = max((device.l2_bytes for device in run.devices), default=0)
    yield [
        Line(text)
        for record in records
        for text in (record.id, *(f"  {said}" for said in meaning(record, cache_bytes)))
    ]


def _cells(record: Record) -> tuple[str, ...]:
    def shown(value: float | None, show: Callable[[float], str]) -> str:
        return "-" if value is None else show(value)

    counters, work = record.facts.counters, record.work or Work()
    assert counters is not None
    return (
        record.id,
        str(counters.kernels),
        shown(work.bytes or None, byte_size),
        shown(work.l2_bytes or None, byte_size),
        shown(counters.dram_bytes, byte_size),
        shown(counters.l2_bytes, byte_size),
        shown(counters.l1_hit_rate, whole_percent),
        shown(counters.l2_hit_rate, whole_percent),
        shown(counters.bytes_per_sector, figure),
        shown(counters.bank_conflicts, short_count),
        shown(counters.local_bytes, byte_size),
        shown(counters.occupancy, whole_percent),
    )


def _without(reasons: Mapping[str, str], colour: str | None) -> Iterator[Line]:
    by_reason = defaultdict(list)
    for case_id, reason in reasons.items():
        by_reason[reason].append(case_id)
    for reason, ids in by_reason.items():
        yield Line(f"No counters for {first_few(ids)}: {reason.removesuffix('.')}.", colour)
