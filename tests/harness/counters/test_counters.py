"""Reading Nsight Compute's output, adding it up, and saying what it means."""

import csv
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_up import METHOD, against, baseline, record
from msgspec.structs import replace

from perfsuite import Work
from perfsuite.compare.sides import side_of_runs
from perfsuite.counters.call import profile_call
from perfsuite.counters.exchange import labels_in
from perfsuite.counters.metrics import METRICS, add_up
from perfsuite.counters.ncu import read_launches
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.counters import Counters, counter_changes
from perfsuite.model.records import Facts, Kernel
from perfsuite.model.runs import Run
from perfsuite.report.causes import cause_text, cause_texts
from perfsuite.report.counters_meaning import meaning
from perfsuite.timing.request import Request

MIB = 2**20
# Nsight Compute 2025.3's own output, from an H200 that other processes were using too.
RECORDED = Path(__file__).parents[2] / "data/ncu"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"


def test_only_one_call_is_profiled_after_warm_up_and_on_restored_inputs(monkeypatch):
    steps = []

    def noting(step):
        return lambda *_: steps.append(step)

    monkeypatch.setattr("torch.cuda.synchronize", lambda: None)
    profiler = SimpleNamespace(start=noting("start"), stop=noting("stop"))
    monkeypatch.setattr("torch.cuda.profiler", profiler)
    ranges = SimpleNamespace(range_start=steps.append, range_end=noting("end"))
    monkeypatch.setattr("torch.cuda.nvtx", ranges)
    x = torch.ones(1)

    def double(x):
        steps.append(x.item())
        x *= 2

    profile_call(Request("m", "t", double, METHOD, (x,), setup=noting("setup")), "label")
    assert steps == ["setup", 1, "setup", 1, "setup", "label", "start", 1, "stop", "end"]
    assert x.item() == 1


def test_rates_are_weighted_by_what_each_kernel_did():
    def launch(hits, misses, used, sectors, cycles, occupancy):
        return {
            "lts__t_sectors_lookup_hit.sum": hits,
            "lts__t_sectors_lookup_miss.sum": misses,
            "sm__sass_data_bytes_mem_global.sum": used,
            "sm__sass_sectors_mem_global.sum": sectors,
            "sm__cycles_active.sum": cycles,
            OCCUPANCY: occupancy,
        }

    total = add_up([launch(0, 900, 3600, 900, 300, 20), launch(100, 0, 3200, 100, 100, 100)])
    assert (total.l2_hit_rate, total.bytes_per_sector, total.occupancy) == (0.1, 6.8, 0.4)


@given(st.fixed_dictionaries(dict.fromkeys(METRICS, st.integers(0, 100))), st.sampled_from([2, 4]))
def test_repeating_a_kernel_multiplies_its_counts_and_keeps_its_rates(launch, times):
    once, repeated = add_up([launch]), add_up([launch] * times)
    for field in Counters.__struct_fields__:
        value = getattr(once, field)
        assert getattr(repeated, field) == (value * times if isinstance(value, int) else value)


def test_a_metric_that_one_kernel_lacks_is_unknown_and_not_smaller():
    text = """==WARNING== Something, "quoted"
"ID","Kernel Name","dram__bytes.sum","sm__cycles_active.sum"
"","","byte","cycle"
"0","f(int, ""x"")","1,048,576","7"
"1","g","n/a","-1"
"""
    launches = [launch.readings for launch in read_launches(text)]
    assert add_up(launches[:1]).dram_bytes == MIB
    assert add_up(launches) == Counters(kernels=2, sm_cycles=7)
    assert read_launches("==WARNING== No kernels were profiled.\n") == []


def said(work=None, method=METHOD, kernels_timed=(), **counted):
    facts = Facts(kernels=kernels_timed, counters=Counters(**{"kernels": 1} | counted))
    return " ".join(meaning(record(work=work, facts=facts, method=method), 50 * MIB))


def recorded(name):
    return read_launches((RECORDED / f"h200-{name}.csv").read_text())


def explained(work, launches):
    counters = add_up([launch.readings for launch in launches])
    return meaning(record(work=work, facts=Facts(counters=counters)), 60 * MIB)


def test_recorded_kernels_fall_to_their_own_calls():
    """They are the first four cases of ncu/calls.py."""
    calls = {}
    for launch in recorded("calls"):
        assert set(launch.readings) == set(METRICS)
        calls.setdefault(*labels_in(launch.ranges), []).append(launch)
    in_place, three, strided, backward = calls.values()
    near = ["DRAM moved little or nothing beyond the compulsory bytes."]
    assert explained(Work(bytes=512 * MIB), in_place) == near
    assert explained(Work(bytes=768 * MIB), backward) == near
    assert "2.87× the compulsory bytes: its 3" in explained(Work(bytes=512 * MIB), three)[0]
    # It loads 4 bytes of each of 8 sectors for each sector that it stores: 64 bytes in 9.
    assert "use 7.11 bytes of each" in explained(Work(bytes=64 * MIB), strided)[1]


@pytest.mark.parametrize("name", ["calls", "unswizzled", "spill-and-padded-transpose"])
def test_our_rates_agree_with_nsight_computes_own(name):
    _units, *rows = csv.DictReader((RECORDED / f"h200-{name}.csv").read_text().splitlines())
    for row, launch in zip(rows, recorded(name), strict=True):
        ours = add_up([launch.readings])
        theirs = (
            float(row["l1tex__t_sector_hit_rate.pct"]) / 100,
            float(row["lts__t_sector_hit_rate.pct"]) / 100,
            float(row["smsp__sass_average_data_bytes_per_sector_mem_global.ratio"]),
        )
        rates = (ours.l1_hit_rate, ours.l2_hit_rate, ours.bytes_per_sector)
        assert rates == pytest.approx(theirs, abs=0.015)


def test_recorded_waste_is_named_and_stray_conflicts_are_not():
    spill, transpose = recorded("spill-and-padded-transpose")
    assert "went through local memory" in explained(Work(bytes=128 * MIB), [spill])[1]
    assert add_up([transpose.readings]).bank_conflicts > 0
    assert len(explained(Work(bytes=128 * MIB), [transpose])) == 1
    (gemm,) = explained(Work(bytes=1536 * MIB), recorded("unswizzled"))
    assert "42.7× the compulsory bytes: its SMs asked for 124 GiB, and L2 caught 49%" in gemm


PLAIN, TILED = Work(bytes=200 * MIB), Work(bytes=200 * MIB, l2_bytes=2200 * MIB)


@pytest.mark.parametrize(
    ("work", "moved", "others", "expected"),
    [
        (None, 200, {}, "Give it a Work"),
        (PLAIN, 205, {}, "nothing beyond the compulsory bytes."),
        (TILED, 205, {}, "the caches served the tiles' re-reads"),
        (TILED, 700, {}, "3.50× the compulsory bytes: the caches caught 75%"),
        (PLAIN, 600, {"kernels": 3}, "its 3 kernels"),
        (PLAIN, 600, {"bytes_per_sector": 4}, "scattered accesses can explain"),
        (PLAIN, 600, {"local_bytes": 900 * MIB}, "local memory can explain"),
        (PLAIN, 600, {}, "the Work leaves something out"),
        (
            PLAIN,
            200,
            {"bank_conflicts": 31, "shared_accesses": 32, "sm_cycles": 40},
            "Bank conflicts are 97% of",
        ),
        (PLAIN, 160, {}, "only 80% of the compulsory bytes: the rest fits in L2"),
        (PLAIN, 100, {}, "check the Work"),
        (PLAIN, 200, {"occupancy": 0.1, "occupancy_limit": 0.5}, "10% where 50% would fit"),
        (PLAIN, 200, {"method": replace(METHOD, cache="warm")}, "counted with a cold one"),
        (PLAIN, 200, {"kernels_timed": (Kernel("k", 2),)}, "the timed call ran 2"),
        (PLAIN, 200, {"kernels_timed": (Kernel("k"), Kernel("Memset (Device)"))}, "Its copies"),
    ],
)
def test_each_kind_of_difference_has_its_explanation(work, moved, others, expected):
    assert expected in said(work, dram_bytes=moved * MIB, **others)


STEADY = Counters(
    kernels=1,
    dram_bytes=500 * MIB,
    l2_hit_rate=0.5,
    bytes_per_sector=32,
    bank_conflicts=20_000,
    shared_accesses=4_000_000,
    local_bytes=0,
    occupancy=0.9,
    sm_cycles=40_000_000,
)


@pytest.mark.parametrize(
    ("change", "causes"),
    [
        ({"dram_bytes": 520 * MIB, "l2_hit_rate": 0.53, "occupancy": 0.85}, []),
        ({"bank_conflicts": 90_000, "local_bytes": 4096, "dram_bytes": None}, []),
        ({"dram_bytes": 2000 * MIB}, ["DRAM traffic 500 MiB → 2000 MiB"]),
        ({"bank_conflicts": 65_000_000}, ["bank conflicts 20.0k → 65.0M"]),
        ({"local_bytes": 64 * MIB}, ["local-memory traffic 0 B → 64.0 MiB"]),
        ({"bytes_per_sector": 4}, ["bytes a sector 32.0 → 4.00"]),
        ({"l2_hit_rate": 0.2}, ["L2 hit rate 50% → 20%"]),
        ({"occupancy": 0.45}, ["achieved occupancy 90% → 45%"]),
    ],
)
def test_only_a_material_change_is_a_cause(change, causes):
    changed = replace(STEADY, **change)
    assert list(map(cause_text, counter_changes(STEADY, changed))) == causes
    assert len(list(counter_changes(changed, STEADY))) == len(causes)


def test_counters_explain_a_verdict_and_never_make_one():
    old, new = Facts(counters=STEADY), Facts(counters=replace(STEADY, occupancy=0.45))
    assert against(record(facts=new), baseline(facts=old)).verdict == "same"
    slower = record(150, facts=new)
    assert cause_texts(against(slower, baseline(facts=old))) == ["achieved occupancy 90% → 45%"]
    assert cause_texts(against(slower, baseline())) == ["nothing else that is recorded changed"]


@pytest.mark.parametrize(("later_kernel", "kept"), [("gemm", STEADY), ("another", None)])
def test_a_later_repeat_of_the_same_kernels_keeps_the_counters(later_kernel, kept):
    repeats = (
        Facts(kernels=(Kernel("gemm"),), counters=STEADY),
        Facts(kernels=(Kernel(later_kernel),)),
    )
    runs = [Run((decide(record(facts=facts), None, Policy()),)) for facts in repeats]
    (cases,) = side_of_runs(runs).cases.values()
    assert cases[-1].record.facts.counters == kept
