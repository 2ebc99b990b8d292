"""Each kernel of a step is judged, and a slower step says where its time went."""

import random
from itertools import permutations

import pytest
from llama import (
    GEMM,
    NORM,
    launching,
    named,
    renamed,
    scaled,
    steps,
    with_facts,
    with_lines_moved,
    without,
)
from made_up import against, record
from msgspec.structs import replace

from benchmarks.step_faults import FAULTS
from perfsuite.judge import gate
from perfsuite.judge.timing import judge
from perfsuite.model.baselines import baseline_from
from perfsuite.model.records import Facts, Kernel
from perfsuite.model.steps import Origin
from perfsuite.report.causes import cause_texts
from perfsuite.report.explanation import explanations
from perfsuite.report.groups import regression_groups
from perfsuite.report.reasons import sentence
from perfsuite.report.rows import row_for
from perfsuite.report.tables import labelled_verdict

OLD, NEW = steps()[:2]
BASELINE = baseline_from(OLD)
MUL = "vectorized_elementwise_kernel<8, BinaryFunctor<c10::BFloat16, MulFunctor>>"


def slower_norm(step):
    return scaled(step, NORM, 1.6)


def lost_fusion(step):
    step = without(without(step, "_swiglu_forward_kernel"), "_swiglu_backward_kernel")
    line = "MLP, step_faults.py:45"
    step = launching(step, "vectorized_elementwise_kernel<8, silu>", 4, 180, "aten::silu", line)
    step = launching(step, "vectorized_elementwise_kernel<8, dsilu>", 4, 265, "silu_backward", line)
    return launching(step, MUL, 12, 790, "aten::mul", line)


def attention_back_end(step):
    for name in [one for one in step.facts.kernel_names if "cudnn" in one]:
        step = without(step, name)
    line = "LlamaAttention, sdpa_attention.py:158"
    step = launching(step, "pytorch_flash::flash_fwd_kernel", 4, 560, "aten::_flash", line)
    return launching(step, "pytorch_flash::flash_bwd_kernel", 12, 1700, "aten::_flash_bwd", line)


def added_copy(step):
    copy = named(step, "<128, 4", "direct_copy")
    return launching(step, copy, 4, 400, "aten::copy_", "MLP, step_faults.py:41")


def added_item(step):
    line = "MLP, step_faults.py:43"
    step = launching(step, named(step, "DtoH"), 4, 6, "aten::_local_scalar_dense", line)
    return with_facts(scaled(step, GEMM, 1.01), syncs=5)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("stored", [True, False], ids=["baseline", "run"])
def test_each_planted_fault_is_caught_and_named_first(fault, stored):
    new = globals()[fault](NEW)
    found = against(new, BASELINE) if stored else judge([OLD], [new])
    first = cause_texts(found)[0]
    assert (found.verdict, found.accepted_by) == ("slower", "slower")
    assert all(word in first for word in FAULTS[fault])
    assert first in sentence(found)


def test_unchanged_steps_are_the_same_with_nothing_to_name():
    for old, new in permutations(steps(), 2):
        found = against(new, baseline_from(old))
        assert (found.code, found.causes, found.settled) == ("unchanged", (), True)
        assert found.accepted_by is None


def test_the_sentence_gives_the_time_of_a_launch_and_the_state_of_the_binary():
    found = against(scaled(OLD, NORM, 1.25), BASELINE)
    assert found.code == "slower_kernel"
    assert sentence(found).startswith(
        f"has a slower kernel: +116 µs in {NORM} (×9, 51.6 → 64.5 µs each), from LigerRMSNorm, "
        "rms_norm.py:38 (LigerRMSNormFunctionBackward), its binary unchanged; the call takes"
    )
    spilling = (
        replace(one, code=replace(one.code, spill_bytes=64)) if one.name == NORM else one
        for one in OLD.facts.kernels
    )
    found = against(with_facts(scaled(OLD, NORM, 1.25), kernels=tuple(spilling)), BASELINE)
    assert cause_texts(found)[0].endswith("its binary changed")
    better_known = (
        replace(one, code=one.code and replace(one.code, fp64=0)) for one in OLD.facts.kernels
    )
    found = against(with_facts(scaled(OLD, NORM, 1.25), kernels=tuple(better_known)), BASELINE)
    assert cause_texts(found)[0].endswith("its binary unchanged")
    assert "binary" not in cause_texts(against(scaled(NEW, GEMM, 1.1), BASELINE))[0]


@pytest.mark.parametrize("blamed", [NORM, "_rms_norm_forward_kernel"])
def test_what_changed_in_the_slower_kernel_comes_before_what_changed_in_others(blamed):
    spilling = (
        replace(one, code=one.code and replace(one.code, spill_bytes=64))
        for one in OLD.facts.kernels
    )
    found = judge([OLD], [with_facts(scaled(OLD, blamed, 3), kernels=tuple(spilling))])
    where = [cause.kernel for cause in found.causes]
    assert where[:2] == [blamed, blamed]
    assert len(set(where)) > 2


def test_a_gain_that_noise_could_explain_is_not_named():
    found = against(scaled(added_item(OLD), named(OLD, "Memset"), 0.95), BASELINE)
    assert not any("Memset" in text for text in cause_texts(found))


def test_steps_share_a_cause_only_if_the_same_kernel_was_added():
    def groups(*faults):
        cases = (gate.decide(fault(NEW), BASELINE, gate.Policy()) for fault in faults)
        return [group.cause for group in regression_groups(cases)]

    assert groups(lost_fusion, attention_back_end, added_copy) == [None]
    assert groups(added_copy, added_copy) == ["launches 452 → 456"]


def two_kernels(spin_us, seed, rounds=10, gemm_us=2100, count=12):
    draw, made = random.Random(seed), record(rounds=rounds, seed=seed)
    times = [[us * draw.lognormvariate(0, 0.004) for us in (spin_us, gemm_us)] for _ in made.rounds]
    kernels = Kernel("spin_kernel"), Kernel("gemm", count)
    return replace(
        made,
        facts=Facts(launches=count + 1, kernels=kernels),
        rounds=tuple(
            replace(one, time_us=sum(each), kernels_us=tuple(each))
            for one, each in zip(made.rounds, times, strict=True)
        ),
    )


@pytest.mark.parametrize("gemm_us", [2075, 2100, 2125])
def test_a_hundredth_of_a_step_that_is_a_quarter_slower_fails_it(gemm_us):
    found = against(two_kernels(25.6, 1, gemm_us=gemm_us), baseline_from(two_kernels(20.5, 0)))
    assert (found.code, found.causes[0].kernel) == ("slower_kernel", "spin_kernel")


def test_more_rounds_are_taken_before_a_kernel_fails_a_case():
    baseline = baseline_from(two_kernels(25, 0))
    wanted = [
        gate.needs_more_rounds(two_kernels(spin_us, 1, rounds), baseline, gate.Policy())
        for spin_us, rounds in ((25, 5), (31, 5), (31, 10))
    ]
    assert wanted == [False, True, False]


@pytest.mark.parametrize(
    ("old_us", "new_us", "gemm_us"), [(10, 15, 2100), (3, 4.5, 200)], ids=["share", "time"]
)
def test_a_small_kernel_is_not_judged(old_us, new_us, gemm_us):
    old, new = two_kernels(old_us, 0, gemm_us=gemm_us), two_kernels(new_us, 1, gemm_us=gemm_us)
    assert judge([old], [new]).code == "unchanged"


def test_a_small_kernel_that_grew_large_is_judged_by_its_stored_typical_time():
    found = against(scaled(NEW, named(NEW, "sum_and_scatter"), 3), BASELINE)
    assert found.code == "slower_kernel"


def test_a_kernel_has_five_percent_or_its_cases_tolerance():
    verdicts = [
        against(scaled(NEW, NORM, factor), BASELINE, tolerance).verdict
        for factor, tolerance in ((1.04, 0.01), (1.07, None), (1.07, 0.1), (1.13, 0.1))
    ]
    assert verdicts == ["same", "slower", "same", "slower"]


def test_a_new_gpu_and_a_slower_machine_are_allowed_for():
    slower = scaled(NEW, NORM, 1.07)
    case = gate.decide(replace(slower, card="other"), BASELINE, gate.Policy())
    assert labelled_verdict(case, False) == "same (unproven: 1 slower kernel)"
    assert against(replace(scaled(NEW, NORM, 1.2), card="other"), BASELINE).verdict == "slower"
    controls_us = NEW.controls_us | {"memory": NEW.controls_us["memory"] * 1.07}
    rounds = (
        replace(one, state=replace(one.state, controls_us=controls_us)) for one in slower.rounds
    )
    assert against(replace(slower, rounds=tuple(rounds)), BASELINE).verdict == "same"


def test_the_kernels_share_one_budget_of_false_alarms():
    few = judge([two_kernels(25, 0)], [two_kernels(31, 1)]).kernel_arithmetic
    many = against(slower_norm(NEW), BASELINE).kernel_arithmetic
    assert 3.29 < few.grown[0].figures.z < many.grown[0].figures.z


MOVES = {
    "renamed": lambda step: renamed(step, GEMM, "nvjet_next"),
    "fused into a new kernel": lambda step: launching(
        without(without(step, NORM), "_swiglu_backward_kernel"), "fused", 9, 900
    ),
    "fused into a known kernel": lambda step: scaled(
        without(step, "_swiglu_forward_kernel"), GEMM, 1.08
    ),
    "split otherwise": lambda step: scaled(scaled(step, NORM, 1.5), GEMM, 0.927),
    "overlapped": lambda step: replace(
        step,
        rounds=tuple(
            replace(one, time_us=was.time_us)
            for one, was in zip(scaled(step, GEMM, 1.2).rounds, step.rounds, strict=True)
        ),
    ),
}


@pytest.mark.parametrize("move", MOVES)
def test_time_that_only_moved_is_no_regression(move):
    assert against(MOVES[move](NEW), BASELINE).code == "unchanged"


def test_a_rename_hides_no_slowdown():
    slower = renamed(scaled(NEW, NORM, 1.25), NORM, "norm_v2")
    assert cause_texts(against(slower, BASELINE))[0].startswith("+582 µs in norm_v2 (×9, new)")
    for new in (slower, renamed(scaled(NEW, NORM, 1.25), GEMM, "nvjet_next")):
        assert against(new, BASELINE).code == "slower_kernel"


def test_a_renamed_kernel_is_not_blamed_for_one_that_was_added():
    found = against(added_copy(renamed(NEW, GEMM, "nvjet_next")), BASELINE)
    assert found.verdict == "slower"
    assert "direct_copy" in found.causes[0].kernel


def test_a_new_kernel_inside_a_graph_is_caught_with_no_more_launches():
    new = with_facts(launching(NEW, "extra", 1, 300), launches=NEW.facts.launches)
    assert (against(new, BASELINE).code, against(new, BASELINE).causes[0].kernel) == (
        "slower_kernel",
        "extra",
    )


def test_the_origin_that_grew_is_named_though_its_file_was_edited():
    copy, line = named(NEW, "<128, 4", "direct_copy"), "LlamaAttention, modeling_llama.py:200"
    new = launching(with_lines_moved(NEW, 1), copy, 2, 110, "aten::copy_", line)
    assert against(new, BASELINE).causes[0].name == line


def test_a_call_of_one_kernel_names_its_origin():
    facts = Facts(1, kernels=(Kernel("add"),), origins=(Origin(0, 1, 99, "aten::add", "a.py:3"),))
    found = judge([record(100, facts=facts, noise=0)], [record(110, facts=facts, noise=0)])
    assert sentence(found) == (
        "is 10% slower: +10.0 µs in add (100 → 110 µs), from a.py:3 (aten::add); 110 µs, "
        "baseline 100 µs, tolerance 2%"
    )


def test_the_breakdown_has_each_kernel_beside_its_baseline():
    row = row_for(gate.decide(added_copy(launching(NEW, "extra", 1, 5)), BASELINE, gate.Policy()))
    entries = {one.name: one for one in row.breakdown}
    times = [one["time_us"] for one in row.breakdown]
    assert times == sorted(times, reverse=True)
    assert sum(one.count for one in row.breakdown) == row.launches
    assert entries["extra"].baseline_us is None
    assert entries[NORM] == {
        "name": NORM,
        "count": 9,
        "time_us": pytest.approx(465, abs=2),
        "baseline_us": pytest.approx(464, abs=2),
        "op": "LigerRMSNormFunctionBackward",
        "source": "LigerRMSNorm, rms_norm.py:38",
    }


def test_the_sums_are_explained():
    case = gate.decide(scaled(OLD, NORM, 1.25), BASELINE, gate.Policy())
    text = "\n".join(line.text for line in explanations([case]))
    assert f"kernel         {NORM}" in text
    assert "= +22.31" in text
    assert "CPU control ×1.000" in text
