"""Five recorded measurements of a Llama's training step on an H100, and made-up changes to them."""

import functools
import lzma
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfsuite.model.records import Kernel, Record
from perfsuite.model.steps import Origin

NORM = "_rms_norm_backward_kernel"
GEMM = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT"


@functools.cache
def steps():
    path = Path(__file__).parents[1] / "data" / "llama_step.json.xz"
    return msgspec.json.decode(lzma.decompress(path.read_bytes()), type=list[Record])


def named(record, *words):
    (name,) = (one for one in record.facts.kernel_names if all(word in one for word in words))
    return name


def _retimed(record, at, change):
    def retimed(one):
        times = list(one.kernels_us)
        was, times[at] = times[at], change(times[at])
        return replace(one, time_us=one.time_us + times[at] - was, kernels_us=tuple(times))

    return replace(record, rounds=tuple(map(retimed, record.rounds)))


def with_facts(record, **fields):
    return replace(record, facts=replace(record.facts, **fields))


def scaled(record, name, factor):
    at = record.facts.kernel_names.index(name)
    origins = (
        replace(one, time_us=one.time_us * factor) if one.kernel == at else one
        for one in record.facts.origins
    )
    return with_facts(_retimed(record, at, lambda us: us * factor), origins=tuple(origins))


def launching(record, name, count, time_us, op=None, source=None):
    """Add launches of a kernel, which may be a new one."""
    facts = record.facts
    if name not in facts.kernel_names:
        rounds = (replace(one, kernels_us=(*one.kernels_us, 0)) for one in record.rounds)
        record = replace(record, rounds=tuple(rounds))
    facts = replace(facts, kernels=(*facts.kernels, Kernel(name, count)))
    at = facts.kernel_names.index(name)
    origins = (*facts.origins, Origin(at, count, time_us, op, source))
    facts = replace(facts, launches=facts.launches + count, origins=origins)
    return replace(_retimed(record, at, lambda us: us + time_us), facts=facts)


def without(record, name):
    facts, at = record.facts, record.facts.kernel_names.index(name)
    rounds = (
        replace(one, kernels_us=one.kernels_us[:at] + one.kernels_us[at + 1 :])
        for one in _retimed(record, at, lambda us: 0).rounds
    )
    origins = (
        replace(one, kernel=one.kernel - (one.kernel > at))
        for one in facts.origins
        if one.kernel != at
    )
    return with_facts(
        replace(record, rounds=tuple(rounds)),
        kernels=tuple(one for one in facts.kernels if one.name != name),
        launches=facts.launches - sum(one.count for one in facts.kernels if one.name == name),
        origins=tuple(origins),
    )


def renamed(record, name, to):
    kernels = (replace(one, name=to) if one.name == name else one for one in record.facts.kernels)
    return with_facts(record, kernels=tuple(kernels))


def with_lines_moved(record, by):
    def moved(source):
        place, _, line = source.rpartition(":")
        return f"{place}:{int(line) + by}"

    origins = (replace(one, source=moved(one.source)) for one in record.facts.origins)
    return with_facts(record, origins=tuple(origins))


def on_host(record, factor, control=1):
    rounds = (
        replace(one, host_us=one.host_us * factor, cpu_control_us=one.cpu_control_us * control)
        for one in record.rounds
    )
    return replace(record, rounds=tuple(rounds))
