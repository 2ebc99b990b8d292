"""What a baseline keeps of a step's kernels and of its host time."""

from llama import GEMM, NORM, launching, on_host, renamed, scaled, steps, with_facts, without
from msgspec.structs import replace

from perfsuite.compare.sides import pooled
from perfsuite.judge import gate
from perfsuite.model.baselines import records_for
from perfsuite.model.breakdown import kernel_rounds_us, kernel_times_us
from perfsuite.model.runs import Run
from perfsuite.report.rows import json_report
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import read_run, write_run

OLD, NEW = steps()[:2]


def stored(folder):
    return BaselineFolder(folder).entries(OLD.device, OLD.module).get(OLD.id)


def run(folder, record, *update):
    case = gate.decide(record, stored(folder), gate.Policy(update=frozenset(update)))
    BaselineFolder(folder).record([case] if case.recorded else [])
    return case


def test_a_step_takes_about_a_line_a_kernel_and_keeps_every_round(tmp_path):
    run(tmp_path, OLD, "new")
    text = BaselineFolder(tmp_path).path(OLD.device, OLD.module).read_text()
    assert len(text.splitlines()) < len(OLD.facts.kernel_names) + 45
    assert len(text.encode()) / OLD.facts.launches * 100 < 4000
    (read,) = records_for(stored(tmp_path), OLD)
    assert kernel_rounds_us(read)[NORM] == kernel_rounds_us(OLD)[NORM]
    assert read.facts.kernel_names == OLD.facts.kernel_names
    assert (read.cpu, read.cpu_control_us) == (OLD.cpu, OLD.cpu_control_us)
    assert abs(read.host_us / OLD.host_us - 1) < 0.005


def test_an_added_gpu_keeps_its_own_kernels(tmp_path):
    def other(step):
        moved = launching(without(step, GEMM), "nvjet_other", 28, 3154)
        return replace(moved, card="0123456789ab")

    run(tmp_path, OLD, "new")
    assert run(tmp_path, other(NEW), "new").recorded
    assert run(tmp_path, other(OLD)).judgement.causes == ()
    assert run(tmp_path, NEW).judgement.causes == ()
    found = run(tmp_path, scaled(other(OLD), "nvjet_other", 1.1)).judgement
    assert (found.code, found.causes[0].kernel) == ("slower_kernel", "nvjet_other")


def test_an_older_baseline_gains_the_figures_and_no_slowdown(tmp_path):
    rounds = (replace(one, kernels_us=(), host_us=None) for one in OLD.rounds)
    run(tmp_path, with_facts(replace(OLD, rounds=tuple(rounds)), origins=()), "new")
    assert run(tmp_path, on_host(scaled(NEW, NORM, 1.25), 3)).judgement.code == "unchanged"
    assert not run(tmp_path, scaled(NEW, GEMM, 1.25), "new").recorded
    assert run(tmp_path, replace(NEW, rounds=NEW.rounds[:5]), "new").recorded
    assert stored(tmp_path).cards[OLD.card].rounds_us == tuple(OLD.times_us)
    assert not run(tmp_path, OLD, "new").recorded
    assert run(tmp_path, scaled(OLD, NORM, 1.25)).judgement.code == "slower_kernel"
    assert run(tmp_path, on_host(OLD, 3)).judgement.code == "slower_host"


def test_a_run_file_alone_gives_the_same_report(tmp_path):
    run(tmp_path, OLD, "new")
    made = Run((run(tmp_path, on_host(launching(NEW, "extra", 1, 300), 3)),))
    write_run(tmp_path / "run.json", made)
    assert json_report(read_run(tmp_path / "run.json")) == json_report(made)


def test_processes_that_ran_other_kernels_are_not_pooled_by_position():
    other = launching(without(OLD, GEMM), GEMM, 28, 3154)
    cases = [gate.decide(one, None, gate.Policy()) for one in (other, renamed(OLD, NORM, "x"), NEW)]
    times_us, own_us = kernel_times_us([pooled(cases).record]), kernel_times_us([NEW])
    assert all(abs(times_us[name] - us) < 0.01 * us + 0.5 for name, us in own_us.items())
