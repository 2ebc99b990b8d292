"""`perfsuite accept`."""

import json
import pkgutil
import shutil
from unittest import mock

import pytest
from click.testing import CliRunner
from made_up import baseline, code, record
from msgspec.structs import replace

from perfsuite.cli import main
from perfsuite.hardware.roofline import Bound
from perfsuite.judge.bounds import judge_speedup
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import CodeRecord
from perfsuite.model.runs import Run, TestProblem
from perfsuite.report.reasons import sentence
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import write_run


def case(time_us=100, **fields):
    return decide(record(time_us, **fields), None, Policy())


def compiled(device="sm_90"):
    subject = {"module": "m", "test": "test_code", "name": None, "device": device, "inputs": ""}
    return decide(CodeRecord(**subject, compiler="triton 3.6", kernels=(code(),)), None, Policy())


@pytest.fixture
def accept(scratch):
    def accept(*cases, options=(), **fields):
        if cases or fields:
            write_run(scratch.run_file, Run(cases, **fields))
        arguments = ["accept", str(scratch.run_file), *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return accept


def test_it_records_what_the_update_would_have(simulated, accept):
    simulated.write('def test_it(perf): perf.measure(time.sleep, 0.002, timer="host")', "t/test_a")
    simulated.run("--perf-update=all")
    updated = simulated.baselines()
    shutil.rmtree(simulated.root / "baselines")
    result = accept()
    assert (result.exit_code, simulated.baselines()) == (0, updated)
    assert "1 case: 1 recorded, 0 refused" in result.output


def test_it_says_when_a_new_baseline_is_noisy(accept):
    assert "noisy:" not in accept(case()).output
    output = accept(case(card="card-b", noise=0.02, rounds=40)).output
    assert "1 recorded" in output
    assert "noisy: its rounds vary enough to hide a small slowdown" in output


@pytest.mark.parametrize("step", ["writing._write_draft", "baselines.remove_drafts"])
def test_it_finishes_an_update_that_could_not_write_its_baselines(simulated, accept, step):
    def fill_the_disk(path, *arguments):
        if "baselines" in path.parts:
            raise OSError(28, "No space left on device")
        write(path, *arguments)

    write = pkgutil.resolve_name(f"perfsuite.store.{step}")
    simulated.write('def test_it(perf): perf.measure(time.sleep, 0.002, timer="host")')
    with mock.patch(f"perfsuite.store.{step}", fill_the_disk):
        said = simulated.run("--perf-update=all").stdout
    said.fnmatch_lines(["*no space left*", "`perfsuite accept` can record them from *.json"])
    assert not simulated.baselines()
    assert accept().exit_code == 0
    simulated.run()
    assert simulated.verdicts == {"test_it": "same"}


def test_a_second_time_changes_nothing(scratch, accept):
    accept(case(), case(name="b"), case(name="c"))
    cases = (case(200), case(50, name="b"), case(name="c", card="card-b"), compiled())
    first = accept(*cases)
    assert (first.exit_code, first.output.count("Recorded ")) == (0, 4)
    before = scratch.baselines()
    second = accept()
    assert (second.exit_code, scratch.baselines()) == (0, before)
    assert "No baseline was changed." in second.output


def test_cases_are_judged_against_todays_baselines(scratch, accept):
    accept(case(200, seed=1))
    before = scratch.baselines()
    slower = decide(record(200), baseline(), Policy())
    failure = TestProblem(
        "m::test_it", "failed", f"m::test_it {sentence(slower.judgement)}", by_verdict=True
    )
    assert accept(slower, problems=(failure,)).exit_code == 0
    assert scratch.baselines() == before


def test_only_the_kinds_asked_for_are_recorded(scratch, accept):
    accept(case())
    result = accept(case(200), case(name="b"), options=["--perf-update=new"])
    assert result.exit_code == 1
    assert "--perf-update=slower records it" in result.output
    entries = BaselineFolder(scratch.root / "baselines").entries("gpu", "m")
    assert [entry.cards for entry in entries.values()] == [baseline(seed=0).cards] * 2


@pytest.mark.parametrize(
    ("refused", "status", "why"),
    [
        (case(fault="wrong output"), 1, "is invalid: wrong output"),
        (case(roofline=Bound(10, "hbm"), min_share=0.5), 1, "under its min_share"),
        (replace(case(), body="raised"), 1, "is from a test that raised"),
        (replace(case(), body="raised", claim=judge_speedup(record(), record(), 2)), 1, "not 2×"),
        (case(disturbance="busy"), 3, "is inconclusive: busy"),
    ],
)
def test_what_an_update_refuses_is_refused_and_the_rest_recorded(
    scratch, accept, refused, status, why
):
    result = accept(refused, case(test="test_good"))
    assert (result.exit_code, why in result.output) == (status, True)
    assert list(BaselineFolder(scratch.root / "baselines").entries("gpu", "m")) == ["m::test_good"]


def test_an_empty_or_interrupted_run_exits_3(accept):
    assert accept(interrupted=False).exit_code == 3
    assert accept(case(), interrupted=True).exit_code == 3


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        *((case(device=name), "its device") for name in ("..", "../x", "a/b", "", "a\0")),
        *((case(module=name), "its module") for name in ("../../x", "a//b", "..\\x", "x" * 300)),
        (case(device="sm_90"), "sm_90 is a compile target"),
        (compiled("gpu"), "gpu is not a compile target"),
        (case(rounds=1), "one round"),
        (case(200, test="test_good"), "twice"),
    ],
)
def test_a_run_that_no_test_could_have_written_changes_nothing(scratch, accept, bad, why):
    before = set(scratch.root.rglob("*"))
    result = accept(case(test="test_good"), bad)
    assert (result.exit_code, result.output.count("\n"), why in result.output) == (2, 1, True)
    assert set(scratch.root.rglob("*")) == before


def test_an_absolute_module_is_refused(scratch, accept):
    assert accept(case(module=str(scratch.root / "outside"))).exit_code == 2
    assert not (scratch.root / "outside.json").exists()


def test_a_run_with_errors_and_a_benchmark_file_are_refused(scratch, accept):
    assert "(Cannot collect it)" in accept(case(), errors=("Cannot collect it.",)).output
    assert accept(case(), errors=("Cannot write that as a shape.",)).exit_code == 2
    scratch.run_file.write_text(json.dumps({"machine_info": {}, "benchmarks": []}))
    result = accept()
    assert (result.exit_code, "pytest-benchmark's" in result.output) == (2, True)
    assert not scratch.baselines()


def test_the_folder_and_tolerance_are_pytests_from_any_directory(scratch, accept, monkeypatch):
    scratch.pytester.makeini("[pytest]\nperf_baselines = kept\nperf_tolerance = 20%")
    scratch.pytester.makeconftest("import only_on_the_runner")
    monkeypatch.chdir(scratch.pytester.mkdir("deep"))
    accept(case())
    assert (scratch.root / "kept/gpu/m.json").exists()
    assert "0 recorded" in accept(case(110)).output
    assert "1 recorded" in accept(options=["--perf-tolerance=2%"]).output
    accept(options=["--perf-baselines=here"])
    assert (scratch.root / "deep/here/gpu/m.json").exists()


def test_a_conftest_is_loaded_when_the_ini_uses_its_option(scratch, accept):
    scratch.pytester.makeini("[pytest]\naddopts = --size=3")
    result = accept(case())
    assert result.output == "Error: pytest cannot start here: unrecognized arguments: --size=3.\n"
    scratch.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--size')")
    assert accept().exit_code == 0


@pytest.mark.parametrize(
    "option", ["--perf-update=most", "--perf-tolerance=x", "--perf-baselines="]
)
def test_a_bad_option_gets_one_sentence(scratch, accept, option):
    result = accept(case(), options=[option])
    assert (result.exit_code, result.output.count("\n"), scratch.baselines()) == (2, 1, {})
