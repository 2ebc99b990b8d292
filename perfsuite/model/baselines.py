"""What a case is compared with."""

from itertools import chain, repeat
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from perfsuite.model.breakdown import has_kernel_rounds
from perfsuite.model.code import Code, Operators
from perfsuite.model.kernel_table import KernelRow, table_of, unpacked
from perfsuite.model.records import (
    CodeRecord,
    ControlTime,
    Facts,
    GpuState,
    Method,
    Record,
    Round,
    Share,
    Subject,
)
from perfsuite.schema import Count, Microseconds, Plain, Positive


class Observation(Plain, frozen=True):
    """A case's rounds on one physical GPU."""

    rounds_us: Annotated[tuple[Microseconds, ...], msgspec.Meta(min_length=2)]
    clock_mhz: Positive | None = None
    versions: dict[str, str] = msgspec.field(default_factory=dict)
    controls_us: dict[str, ControlTime] = msgspec.field(default_factory=dict)
    link_shares: dict[str, Share] = msgspec.field(default_factory=dict)
    procedure: Count = 1  # the version of the timing procedure that made it
    # Each GPU has its own table, since a library may run other kernels on it. The baseline's
    # facts then list none.
    kernels: tuple[KernelRow, ...] = ()
    host_us: tuple[Microseconds, ...] = ()
    cpu: str | None = None  # the model's key, and its control beside the host times
    cpu_control_us: ControlTime | None = None
    accepted: bool = False  # set only in files: see `store.entries`


class Baseline(Plain, frozen=True):
    """The accepted behaviour of one case on one device model."""

    method: Method
    inputs: str
    cards: Annotated[dict[str, Observation], msgspec.Meta(min_length=1)]
    facts: Facts = Facts()
    shipped: bool = False  # recorded on the project's machine, not the user's


class CodeBaseline(Plain, frozen=True):
    """The accepted code of one case on one target, for each minor version of its compiler."""

    inputs: str
    compilers: Annotated[dict[str, tuple[Code, ...]], msgspec.Meta(min_length=1)]
    shipped: bool = False
    # By compiler too, since each comes with its own torch. One that is missing is unknown.
    operators: dict[str, Operators] = msgspec.field(default_factory=dict)


def is_adopted(baseline: Baseline | CodeBaseline) -> bool:
    return isinstance(baseline, Baseline) and baseline.facts.adopted


def with_compiler(old: CodeBaseline | None, record: CodeRecord, *, shipped: bool) -> CodeBaseline:
    """Set one compiler's entry. The others stay, for the runs that use those versions."""
    if not old or (old.inputs, old.shipped) != (record.inputs, shipped):
        old = CodeBaseline(record.inputs, {}, shipped)
    operators = old.operators | {record.compiler: record.operators}
    known = {compiler: calls for compiler, calls in operators.items() if calls is not None}
    return CodeBaseline(
        old.inputs, old.compilers | {record.compiler: record.kernels}, shipped, known
    )


def code_records_from(baseline: CodeBaseline, **subject: Any) -> dict[str, CodeRecord]:
    """Return each compiler's entry as a record, given its module, test, name and device."""
    return {
        compiler: CodeRecord(
            **subject,
            inputs=baseline.inputs,
            compiler=compiler,
            kernels=kernels,
            operators=baseline.operators.get(compiler),
        )
        for compiler, kernels in sorted(baseline.compilers.items())
    }


def baseline_from(record: Record, *, shipped: bool = False) -> Baseline:
    seen = Observation(
        tuple(record.times_us),
        record.clock_mhz,
        record.versions,
        record.controls_us,
        record.link_shares,
        record.procedure,
        table_of(record) if len(record.facts.kernel_names) > 1 else (),
        tuple(float(f"{time_us:.3g}") for time_us in record.host_rounds_us),
        record.cpu if record.host_rounds_us else None,
        record.cpu_control_us,
    )
    facts = replace(record.facts, kernels=(), origins=()) if seen.kernels else record.facts
    return Baseline(record.method, record.inputs, {record.card: seen}, facts, shipped)


def record_from(baseline: Baseline, card: str, **subject: Any) -> Record:
    """Return one GPU's observation as a record, given its module, test, name and device."""
    seen = baseline.cards[card]
    state = GpuState(seen.clock_mhz, controls_us=seen.controls_us)
    facts = baseline.facts
    kernels_us: list[tuple[float, ...]] = []
    if seen.kernels:
        kernels, origins, kernels_us = unpacked(seen.kernels)
        facts = replace(facts, kernels=kernels, origins=origins)
    # Figures that were added later come from another number of rounds.
    rounds = zip(
        seen.rounds_us,
        chain(kernels_us, repeat(())),
        chain(seen.host_us, repeat(None)),
        strict=False,
    )
    control_us = seen.cpu_control_us
    return Record(
        **subject,
        card=card,
        method=baseline.method,
        inputs=baseline.inputs,
        facts=facts,
        versions=seen.versions,
        link_shares=seen.link_shares,
        procedure=seen.procedure,
        cpu=seen.cpu,
        rounds=tuple(
            Round(time_us, state=state, kernels_us=each, host_us=host_us, cpu_control_us=control_us)
            for time_us, each, host_us in rounds
        ),
    )


def records_for(baseline: Baseline, case: Subject) -> list[Record]:
    """Return the baseline of `case` as the judge takes it: one process on each GPU."""
    subject = {name: getattr(case, name) for name in ("module", "test", "name", "device")}
    return [record_from(baseline, card, **subject) for card in sorted(baseline.cards)]


def with_card(old: Baseline | None, new: Baseline) -> Baseline:
    """Add an unchanged case's new GPU to `old`. A user's GPUs never join shipped ones."""
    if old and (old.method, old.inputs, old.shipped) == (new.method, new.inputs, new.shipped):
        known = {card: _completed(seen, new.cards.get(card)) for card, seen in old.cards.items()}
        facts = _completed_facts(old.facts, new.facts) if known != old.cards else old.facts
        return replace(old, cards=_with_own_kernels(new, old.facts) | known, facts=facts)
    return new


def lacks_figures(old: Record, new: Record) -> bool:
    """Tell whether `new` has kernels' or host times that `old` has nothing to compare with."""
    of_kernels = has_kernel_rounds(new) and not has_kernel_rounds(old)
    of_host = bool(new.host_rounds_us) and not (old.host_rounds_us and old.cpu == new.cpu)
    return (of_kernels and len(new.facts.kernel_names) > 1) or of_host


def _with_own_kernels(baseline: Baseline, facts: Facts) -> dict[str, Observation]:
    """Return its observations, for use beside facts that may be of another kernel."""
    if baseline.facts.kernel_names == facts.kernel_names:
        return baseline.cards
    blank = {"module": "", "test": "", "name": None, "device": ""}
    return {
        card: replace(seen, kernels=seen.kernels or table_of(record_from(baseline, card, **blank)))
        for card, seen in baseline.cards.items()
    }


def _completed(old: Observation, new: Observation | None) -> Observation:
    """Add the figures that it lacks. The call's own times stay, so that no slowdown creeps in."""
    if new is None:
        return old
    if new.host_us and (old.cpu, bool(old.host_us)) != (new.cpu, True):
        old = replace(old, host_us=new.host_us, cpu=new.cpu, cpu_control_us=new.cpu_control_us)
    return replace(old, kernels=old.kernels or new.kernels)


def _completed_facts(old: Facts, new: Facts) -> Facts:
    return replace(
        old,
        output_dtypes=old.output_dtypes or new.output_dtypes,
        python_calls=old.python_calls or new.python_calls,
        origins=old.origins or (new.origins if old.kernel_names == new.kernel_names else ()),
        input_values=old.input_values or new.input_values,
        choices=old.choices or new.choices,
    )
